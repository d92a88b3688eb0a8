"""From a problem and its options to the terms of the loss, the first scales and the untrained network."""

from functools import cached_property

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from symode.compiler.model import Model
from symode.compiler.runtime.columns import known_columns
from symode.compiler.runtime.evaluator import evaluate
from symode.compiler.runtime.start import initial_jets
from symode.networks.custom import Custom
from symode.networks.deep import DeepNetwork, ExactConditions
from symode.networks.mlp import MLP
from symode.options import Options
from symode.system.calculus import partial_derivative
from symode.system.records import Series, jet
from symode.training.mlp.scales import PROBE_COUNT, Scales
from symode.training.mlp.terms import NO_PARAMETERS, Terms

# First-layer slopes, with the span mapped to [-1, 1], are this share of the solution's rate: one neuron then covers
# about half a period.
_SLOPE_SHARE = 0.5
# Flatter than this, neurons disturb what was learnt earlier.
_MIN_SLOPE = 5.0
# A boundary problem is fitted all at once, and a smoother start keeps it out of wrong minima.
_MIN_BOUNDARY_SLOPE = 1.0
# The inner layers start this much larger than torch's default, so that they bend the signal.
_INNER_GAIN = 2.5
# The last starts this much smaller, so that the untrained curve stays near its first value.
_OUTPUT_GAIN = 0.1
# A point at a singular end moves inwards by this share of the span.
_INSET = 1e-6
# An observation this close to an initial value repeats that condition.
_SAME_VALUE = 1e-9


def trains_on_data(options: Options) -> bool:
    """Say whether the user asks for it. The equations fix the solution, and noisy data would pull the curve off it."""
    weighted = options.w_f is not None or options.w_data is not None
    return weighted or bool(options.samples) or options.conditions == "values"


class Setup:
    """What a run starts from. All of it comes from the equations, the conditions and the options."""

    def __init__(self, model: Model, options: Options) -> None:
        """Raises Unsolvable where the conditions give no initial state."""
        self.model = model
        self.options = options
        # A weight for the equations is in the problem's own units, so with one nothing is scaled.
        self.unscaled = options.w_f is not None
        # The value of every jet at the origin; empty for a boundary problem.
        self.initial: dict[sp.Symbol, float] = {}
        if model.origin is not None:
            self.initial = dict(zip(model.jets, initial_jets(model, NO_PARAMETERS).tolist(), strict=True))

    @cached_property
    def probes(self) -> Tensor:
        """Evenly spaced times that avoid the ends."""
        start, end = self.model.system.span
        return start + (end - start) * (torch.arange(PROBE_COUNT, dtype=torch.float64) + 0.5) / PROBE_COUNT

    @cached_property
    def scales(self) -> Scales:
        return Scales.guessed(self.model, self.probes, self._crude_jets(self.probes))

    @cached_property
    def data(self) -> list[Series]:
        """The observations that are trained on."""
        if not trains_on_data(self.options):
            return []
        return [series for experiment in self.model.system.experiments for series in experiment.series]

    @cached_property
    def terms(self) -> Terms:
        model = self.model
        equations = model.equations if self.options.w_f != 0 else ()
        if not self.initial:
            return Terms(model, equations, data=self.data, conditions=model.conditions)
        return Terms(model, equations, self._invariants(), [*self._initial_data(), *self.data], initial=self.initial)

    @cached_property
    def interval(self) -> tuple[float, float]:
        """Where the collocation points lie: as asked, but clear of an end at which a coefficient is singular."""
        start, end = self.options.collocation_span or self.model.system.span
        ends = torch.tensor([start, end], dtype=torch.float64)
        # The offset keeps a jet that is zero from passing for a singular coefficient.
        jets = self._crude_jets(ends) + self.scales.size.min() * _INSET
        columns = dict(zip(self.model.jets, jets.T, strict=True)) | self._known_columns(ends)
        regular_start, regular_end = evaluate(self.model.equations, columns).isfinite().all(1)
        inset = _INSET * (end - start)
        return start if regular_start else start + inset, end if regular_end else end - inset

    def guess_terms(self, count: int) -> Terms:
        """Turn the first guess of a boundary problem into data at about `count` times."""
        times = self.probes[:: PROBE_COUNT // count]
        values = self._crude_jets(times).cpu().numpy().T[self.model.layout.values]
        guesses = zip(self.model.system.variables, values, strict=True)
        return Terms(self.model, data=[Series(name, jet(name), times.cpu().numpy(), row) for name, row in guesses])

    def network(self, generator: torch.Generator) -> DeepNetwork:
        """Make a network with fresh weights. The user's own module keeps those that it came with."""
        chosen = self.options.network
        network = self._mlp(generator) if isinstance(chosen, str) else Custom(chosen)
        if self.options.conditions == "exact":
            network.pin = self._exact_conditions()
        return network

    def _known_columns(self, times: Tensor) -> dict[sp.Symbol, Tensor]:
        return known_columns(self.model.system, times, NO_PARAMETERS)

    def _crude_jets(self, times: Tensor) -> Tensor:
        """Return the jets before training, (n, jets): their initial values, or else the first guess, or else zero."""
        if self.initial:
            return times.new_tensor(list(self.initial.values())).expand(len(times), -1)
        system = self.model.system
        layout = self.model.layout
        guesses = {guess.name: guess.expression for guess in system.guesses}
        expressions = [
            partial_derivative(guesses.get(system.variables[variable], sp.S.Zero), system.time, order)
            for variable, order in zip(layout.variable_of, layout.order_of, strict=True)
        ]
        jets: Tensor = evaluate(expressions, self._known_columns(times))
        return jets.nan_to_num(0.0, 0.0, 0.0)

    def _initial_data(self) -> list[Series]:
        """Turn the initial conditions into observations, less those that are built in, left out, or among the data."""
        origin = np.array([self.model.origin])
        observations = []
        for name, order in zip(self.model.system.variables, self.model.orders, strict=True):
            for derivative in range(self._soft_condition_count(order)):
                symbol = jet(name, derivative)
                if not self._is_among_data(symbol):
                    observations.append(Series(symbol.name, symbol, origin, np.array([self.initial[symbol]])))
        return observations

    def _soft_condition_count(self, order: int) -> int:
        """Count the initial values of a variable of this order that go into the loss."""
        # The value of an algebraic variable is no condition, but picks its branch.
        if order == 0 or self.options.conditions == "values":
            return 1
        return 0 if self.options.conditions == "exact" else order

    def _is_among_data(self, symbol: sp.Symbol) -> bool:
        """Say whether the data hold a jet's initial value."""
        observed = (s.values[s.times == self.model.origin] for s in self.data if s.expression == symbol)
        return any(np.isclose(values, self.initial[symbol], atol=0.0, rtol=_SAME_VALUE).any() for values in observed)

    def _invariants(self) -> list[sp.Expr]:
        """Return each invariant less its initial value, where that is known and the loss is to hold it."""
        if self.options.w_e == 0 or (self.unscaled and self.options.w_e is None):
            return []
        origin = torch.tensor([self.model.origin], dtype=torch.float64)
        columns = self._known_columns(origin)
        columns |= {symbol: torch.full_like(origin, value) for symbol, value in self.initial.items()}
        invariants = [invariant.expression for invariant in self.model.system.invariants]
        known = [expression for expression in invariants if expression.free_symbols <= columns.keys()]
        values = evaluate(known, columns)[0].tolist()
        return [expression - value for expression, value in zip(known, values, strict=True)]

    def _exact_conditions(self) -> ExactConditions:
        layout = self.model.layout
        orders = self.model.orders
        values = np.zeros((max(1, *orders), len(orders)))
        initial_states = [self.initial[state] for state in self.model.states]
        values[layout.order_of[layout.states], layout.variable_of[layout.states]] = initial_states
        tensor = self.probes.new_tensor
        return ExactConditions(
            tensor(self.model.origin), tensor(1 / self.scales.rate), tensor(values), torch.tensor(orders)
        )

    def _mlp(self, generator: torch.Generator) -> MLP:
        """Make an MLP whose first layer resolves the solution's rate all over the span, or a plain one if unscaled."""
        options = self.options
        system = self.model.system
        sizes = [1, *[options.width] * options.depth, len(system.variables)]
        if self.unscaled:
            network = MLP(sizes, options.activation)
            network.randomise(generator)
            return network

        start, end = system.span
        network = MLP(sizes, options.activation, centre=(start + end) / 2, unit=(end - start) / 2)
        network.randomise(generator)
        network.scale.copy_(self.scales.size)
        (slopes, shifts), *inner_layers, (output_matrix, output_bias) = network.layers(network.weights.detach())

        min_slope = _MIN_SLOPE if self.initial else _MIN_BOUNDARY_SLOPE
        slope = max(_SLOPE_SHARE * self.scales.rate * (end - start) / 2, min_slope)
        if options.activation != "sin":
            # Steeper than half their number, step-like neurons leave gaps between them.
            slope = min(slope, options.width / 2)
        # The draws are uniform in [-1, 1]: keep their signs, and spread the sizes a quarter either way.
        slopes.copy_(slope * slopes.sign() * (0.75 + slopes.abs() / 2))
        shifts.copy_(-slopes[0] * torch.linspace(-1, 1, options.width, dtype=torch.float64))
        for matrix, _ in inner_layers:
            matrix.mul_(_INNER_GAIN)
        output_matrix.mul_(_OUTPUT_GAIN)
        first_values = [self.initial.get(jet(name), 0.0) for name in system.variables]
        output_bias.copy_(output_bias.new_tensor(first_values) / self.scales.size)
        return network
