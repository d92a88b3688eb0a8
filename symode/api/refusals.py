"""Refuses the combinations of statements and options that are sound alone, but that no trainer takes together."""

import sympy as sp

from symode.compiler.analysis.eigenproblem import eigenproblem_of
from symode.compiler.model import Model
from symode.compiler.source_map import source_map_of
from symode.errors import Place, ProblemError
from symode.options import Options
from symode.results.arguments import within
from symode.system.records import System

APPROXIMATED_KERNEL = "a fractional derivative, or an integral term whose kernel has to be approximated,"

_MOST_VARIED = 4
_SWEEP = "or solve the members one by one with `symode sweep`"


def refuse_unsupported(model: Model, options: Options) -> None:
    """Raise ProblemError if no trainer takes this model with these options."""
    system = model.system
    if options.deep and options.samples is not None:
        within(options.samples, system.span, f"the option 'samples': {system.time}")
        if system.parameters or system.unknown_terms:
            raise ProblemError(
                "the option 'samples' needs a value for every constant: it cannot go with fit: or vary:."
            )
    if system.kernels.error and (options.deep or system.unknown_terms):
        other = "a deep network" if options.deep else "an unknown function"
        raise ProblemError(f"{APPROXIMATED_KERNEL} cannot go with {other}.", system.memories[0].place)
    _refuse_fit_options(model, options)
    if options.deep:
        _refuse_deep_kinds(model)
        _refuse_deep_options(model, options)
    if system.varied:
        _refuse_family(system)
    if options.modes:
        _refuse_modes(model)


def _refuse_modes(model: Model) -> None:
    problem = eigenproblem_of(model)
    if problem is None or not problem.is_linear:
        raise ProblemError(
            "the option 'modes' needs a linear eigenvalue problem on a fixed span: one real unknown (fit:) that enters "
            "in a single power, no data and no integral terms, and conditions that zero meets but for one, "
            "which sets the amplitude. Without 'modes', one mode is found from a start and a guess.",
            model.system.unknowns[0].place if model.system.unknowns else None,
        )


def _refuse_fit_options(model: Model, options: Options) -> None:
    system = model.system
    if options.formula and not system.unknown_terms:
        raise ProblemError("the option 'formula' needs an unknown function, as in 'fit: f(y)'.")
    if not options.posterior:
        return
    if system.unknown_terms:
        message = "a posterior cannot be drawn with an unknown function. Put its formula in its place (--formula)."
        raise ProblemError(message, system.unknown_terms[0].place)
    if not (system.unknowns and system.experiments):
        raise ProblemError("the option 'posterior' needs unknowns and data.")
    if model.surplus:
        message = "a posterior cannot be drawn under a surplus condition. Use it to remove an unknown."
        raise ProblemError(message, model.surplus[0].place)


def _refuse_deep_kinds(model: Model) -> None:
    system = model.system
    observed = [series for experiment in system.experiments for series in experiment.series]
    kinds: dict[str, list[Place]] = {
        "an event": [event.place for event in system.events],
        "a delay": [lag.place for lag in system.lags],
        "an unknown (fit:)": [p.place for p in system.unknowns] + [term.place for term in system.unknown_terms],
        "a family (vary:)": [parameter.place for parameter in system.varied],
        "data from several experiments": [parameter.place for parameter in system.settings],
        "censored data": [Place("data") for series in observed if series.censoring is not None],
        "an equation with a jump or a kink": [switch.place for switch in model.switches],
    }
    if source_map_of(system).truncation:
        raise ProblemError("a deep network cannot take an infinite span. Use the default, network = windows.")
    for kind, places in kinds.items():
        if places:
            raise ProblemError(
                f"a deep network is one smooth curve for one problem, and cannot take {kind}. "
                "Use the default, network = windows.",
                places[0],
            )


def _refuse_deep_options(model: Model, options: Options) -> None:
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
    has_data = bool(options.samples) or any(experiment.series for experiment in model.system.experiments)
    if options.w_f == 0 and not options.w_e and (options.w_data == 0 or not has_data):
        raise ProblemError("with w_f = 0 the network learns from data alone, and has none. Add data: or samples.")


def _refuse_family(system: System) -> None:
    varied = system.varied
    if len(varied) > _MOST_VARIED:
        message = f"a family can vary at most {_MOST_VARIED} constants. Give this one a value, {_SWEEP}."
        raise ProblemError(message, varied[_MOST_VARIED].place)
    places = [p.place for p in system.unknowns + system.settings] + [term.place for term in system.unknown_terms]
    if places:
        if system.experiments:
            raise ProblemError(
                "a family (vary:) cannot be fitted to data. Where the data hold several values of a constant, "
                f"write: data: FILE by {varied[0].name}",
                varied[0].place,
            )
        raise ProblemError(f"a family cannot have unknowns. Remove this line, {_SWEEP}.", places[0])
    for event in system.events:
        if symbols := sp.Tuple(event.at or 0, event.every or 0).free_symbols:
            symbol = min(symbols, key=str)
            raise ProblemError(
                f"the time of this event depends on '{symbol}', which is varied, and a family cannot follow a jump "
                f"that moves. Give '{symbol}' a value, {_SWEEP}.",
                event.place,
            )
