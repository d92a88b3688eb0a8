"""What a deep network cannot take, refused before any training."""

from itertools import pairwise

import torch

from symode.compiler.model import Model
from symode.errors import Place, ProblemError
from symode.networks.custom import Custom
from symode.options import Options
from symode.training.deep.setup import trains_on_data

# Gauss-Newton holds a (residuals, weights) Jacobian, and Adam the (points, neurons) values of each derivative, several
# times over. This many numbers in either keep a run under about 2 GB.
MOST_ENTRIES = 50_000_000
# The fewest points that training needs for each equation.
FEWEST_POINTS = 64


def refuse_unsupported(model: Model, options: Options) -> None:
    """Raises ProblemError for a kind of problem, or a mix of options, that a deep network cannot be trained on."""
    _refuse_kinds(model)
    _refuse_options(model, options)
    if not isinstance(options.network, str):
        _refuse_module(model, options)
    _refuse_size(model, options)


def _refuse_kinds(model: Model) -> None:
    system = model.system
    kinds: dict[str, list[Place]] = {
        "an event": [event.place for event in system.events],
        "a delay": [lag.place for lag in system.lags],
        "an unknown (fit:)": [p.place for p in system.unknowns] + [term.place for term in system.unknown_terms],
        "a family (vary:)": [parameter.place for parameter in system.varied],
        "data from several experiments": [parameter.place for parameter in system.settings],
        "an equation with a jump or a kink": [switch.place for switch in model.switches],
    }
    for kind, places in kinds.items():
        if places:
            raise ProblemError(
                f"a deep network is one smooth curve for one problem, and cannot take {kind}. "
                "Use the default, network = windows.",
                places[0],
            )


def _refuse_options(model: Model, options: Options) -> None:
    start, end = model.system.span
    first, last = options.collocation_span or (start, end)
    if first < start or last > end:
        raise ProblemError(f"collocation_span [{first:g}, {last:g}] must lie within the span [{start:g}, {end:g}].")
    if model.origin is None and options.conditions in ("exact", "values"):
        raise ProblemError(
            f"conditions = {options.conditions} needs all conditions at one time. For a boundary problem use soft."
        )
    if options.w_e and (model.origin is None or not model.system.invariants):
        raise ProblemError(
            "w_e weighs an invariant against its initial value, and the problem has none. "
            "Add a line such as 'energy: ...' to an initial value problem, or leave w_e out."
        )
    has_data = any(experiment.series for experiment in model.system.experiments)
    if options.w_f == 0 and not options.w_e and (options.w_data == 0 or not has_data):
        raise ProblemError("with w_f = 0 the network learns from data alone, and has none. Add data: or samples.")


def _refuse_module(model: Model, options: Options) -> None:
    module = options.network
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise ProblemError("the module given as network has no trainable parameters.")
    times, wanted = torch.linspace(*model.system.span, 3, dtype=torch.float64), len(model.system.variables)
    try:
        network = Custom(module)
        sweep = network.at(times, max(model.orders))(network.flat_weights())
        (sweep.jacobian if options.optimizer == "gauss-newton" else sweep.gradient)(sweep.jets)
    except (RuntimeError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise ProblemError(
            f"the module given as network must map (n, 1) times to (n, {wanted}) values and be differentiable by "
            f"torch.func, but it raised: {error}"
        ) from error
    if (found := sweep.jets.shape[2]) != wanted:
        names = ", ".join(model.system.variables)
        raise ProblemError(f"the module given as network has {found} output(s), but needs {wanted}: {names}.")


def _refuse_size(model: Model, options: Options) -> None:
    system = model.system
    if isinstance(options.network, str):
        sizes = [1, *[options.width] * options.depth, len(system.variables)]
        weights = sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))
    else:
        weights = sum(parameter.numel() for parameter in options.network.parameters() if parameter.requires_grad)
    points = options.collocation or FEWEST_POINTS
    observed = sum(len(s.times) for e in system.experiments for s in e.series) if trains_on_data(options) else 0
    rows = points * (len(model.equations) + len(system.invariants)) + observed
    if options.optimizer == "gauss-newton" and rows * weights > MOST_ENTRIES:
        raise ProblemError(
            f"Gauss-Newton on {weights:,} weights and {rows:,} residuals is past the limit of {MOST_ENTRIES:,} for "
            "their product. Use a smaller network, fewer points, optimizer = adam, or the default network."
        )
    values = (points + observed) * options.width * options.depth * (max(model.orders) + 1)
    if values > MOST_ENTRIES:
        raise ProblemError(
            f"the layers would hold {values:,} values, past the limit of {MOST_ENTRIES:,}. "
            "Use a smaller network or fewer points."
        )
