"""From a problem and its options to the terms of the loss, the first scales and the untrained network."""

from functools import cached_property

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from symode.compiler.model import Model
from symode.compiler.runtime.columns import known_columns, tabulate
from symode.compiler.runtime.start import initial_jets
from symode.networks.custom import Custom
from symode.networks.deep import DeepNetwork, Pin
from symode.networks.mlp import MLP
from symode.options import Options
from symode.system.records import Series, jet
from symode.training.mlp.scales import PROBES, Scales
from symode.training.mlp.terms import NO_PARAMETERS, Terms

# First-layer slopes, with the span mapped to [-1, 1], are this share of the solution's rate: one neuron then covers
# about half a period. Flatter than the least, neurons disturb what was learnt earlier; steeper than half their number,
# they leave gaps.
_SLOPE_SHARE, _LEAST_SLOPE = 0.5, 5.0
# A boundary problem is fitted all at once, and a smoother start keeps it out of wrong minima.
_BOUNDARY_SLOPE = 1.0
# The inner layers start this much larger than torch's default, so that they bend the signal, and the last this much
# smaller, so that the untrained curve stays near its first value.
_INNER_GAIN, _OUTER_GAIN = 2.5, 0.1
# A point at a singular end moves inwards by this share of the span.
_INSET = 1e-6


def trains_on_data(options: Options) -> bool:
    """Only on request: the equations and conditions fix the solution, and noisy data would pull the curve off it."""
    weighted = options.w_f is not None or options.w_data is not None
    return weighted or bool(options.samples) or options.conditions == "values"


class Setup:
    """What a run starts from. All of it comes from the equations, the conditions and the options."""

    def __init__(self, model: Model, options: Options) -> None:
        """Raises Unsolvable where the conditions give no initial state."""
        self.model, self.options = model, options
        # A weight for the equations is in the problem's own units, so with one nothing is scaled.
        self.literal = options.w_f is not None
        # The value of every jet at the origin; empty for a boundary problem.
        self.initial: dict[sp.Symbol, float] = {}
        if model.origin is not None:
            self.initial = dict(zip(model.jets, initial_jets(model, NO_PARAMETERS).tolist(), strict=True))

    @cached_property
    def probes(self) -> Tensor:
        """Evenly spaced times that avoid the ends."""
        start, end = self.model.system.span
        return start + (end - start) * (torch.arange(PROBES, dtype=torch.float64) + 0.5) / PROBES

    def _crude(self, times: Tensor) -> Tensor:
        """`model.jets` before training, (n, jets): their initial values, or else the first guess, or else zero."""
        system = self.model.system
        if self.initial:
            return times.new_tensor(list(self.initial.values())).expand(len(times), -1)
        guessed = {
            jet(guess.name, k): guess.expression.diff(system.time, k)
            for guess in system.guesses
            for k in range(max(self.model.orders) + 1)
        }
        expressions = [guessed.get(symbol, sp.S.Zero) for symbol in self.model.jets]
        return tabulate(expressions, known_columns(system, times, NO_PARAMETERS), times).nan_to_num(0.0, 0.0, 0.0)

    @cached_property
    def scales(self) -> Scales:
        return Scales.guessed(self.model, self.probes, self._crude(self.probes))

    def guess_terms(self, count: int) -> Terms:
        """The first guess of a boundary problem, as data at about so many times."""
        times = self.probes[:: PROBES // count]
        values = dict(zip(self.model.jets, self._crude(times).T.cpu().numpy(), strict=True))
        names = self.model.system.variables
        return Terms(self.model, data=[Series(n, jet(n), times.cpu().numpy(), values[jet(n)]) for n in names])

    @cached_property
    def data(self) -> list[Series]:
        experiments = self.model.system.experiments if trains_on_data(self.options) else ()
        return [series for experiment in experiments for series in experiment.series]

    def _initial_data(self) -> list[Series]:
        """The initial conditions as observations, less those that are built in, left out, or among the data."""
        model, origin, style = self.model, self.model.origin, self.options.conditions
        rows = []
        for name, order in zip(model.system.variables, model.orders, strict=True):
            # The value of an algebraic variable is no condition, but picks its branch.
            for k in range({"exact": int(not order), "values": 1}.get(style or "soft", max(order, 1))):
                symbol, value = jet(name, k), self.initial[jet(name, k)]
                seen = (s.values[s.times == origin] for s in self.data if s.expression == symbol)
                if not any(np.isclose(values, value, atol=0.0, rtol=1e-9).any() for values in seen):
                    rows.append(Series(symbol.name, symbol, np.array([origin]), np.array([value])))
        return rows

    def _invariants(self) -> list[sp.Expr]:
        """Each invariant less its initial value, where that is known and the loss is to hold it."""
        if self.options.w_e == 0 or (self.literal and self.options.w_e is None) or not self.initial:
            return []
        system, origin = self.model.system, torch.tensor([self.model.origin], dtype=torch.float64)
        columns = known_columns(system, origin, NO_PARAMETERS) | {
            symbol: torch.full_like(origin, value) for symbol, value in self.initial.items()
        }
        known = [i.expression for i in system.invariants if i.expression.free_symbols <= columns.keys()]
        values = tabulate(known, columns, origin)[0].tolist()
        return [expression - value for expression, value in zip(known, values, strict=True)]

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
        columns = dict(zip(self.model.jets, (self._crude(ends) + self.scales.size.min() * _INSET).T, strict=True))
        columns |= known_columns(self.model.system, ends, NO_PARAMETERS)
        finite = tabulate(self.model.equations, columns, ends).isfinite().all(1)
        inset = _INSET * (end - start)
        return start if finite[0] else start + inset, end if finite[1] else end - inset

    def network(self, generator: torch.Generator) -> DeepNetwork:
        """A network with fresh weights, but for the user's own module, which keeps those it came with."""
        own = not isinstance(self.options.network, str)
        network = Custom(self.options.network) if own else self._mlp(generator)
        if self.options.conditions == "exact":
            names, orders = self.model.system.variables, self.model.orders
            values = [
                [self.initial[jet(name, k)] if k < order else 0.0 for name, order in zip(names, orders, strict=True)]
                for k in range(max(1, *orders))
            ]
            origin, reach, table = map(self.probes.new_tensor, (self.model.origin, 1 / self.scales.rate, values))
            network.pin = Pin(origin, reach, table, torch.tensor(orders))
        return network

    def _mlp(self, generator: torch.Generator) -> MLP:
        options, system, scales = self.options, self.model.system, self.scales
        sizes = [1, *[options.width] * options.depth, len(system.variables)]
        if self.literal:
            network = MLP(sizes, options.activation)
            network.randomise(generator)
            return network

        start, end = system.span
        network = MLP(sizes, options.activation, (start + end) / 2, (end - start) / 2)
        network.randomise(generator)
        network.scale.copy_(scales.size)
        (slopes, shifts), *inner, (last, level) = network.layers(network.weights.detach())
        slope = max(_SLOPE_SHARE * scales.rate * (end - start) / 2, _LEAST_SLOPE if self.initial else _BOUNDARY_SLOPE)
        if options.activation != "sin":
            slope = min(slope, options.width / 2)
        # The draws are uniform in [-1, 1]: keep their signs, and spread the sizes a quarter either way.
        slopes.copy_(slope * slopes.sign() * (0.75 + slopes.abs() / 2))
        shifts.copy_(-slopes[0] * torch.linspace(-1, 1, options.width, dtype=torch.float64))
        for matrix, _ in inner:
            matrix.mul_(_INNER_GAIN)
        last.mul_(_OUTER_GAIN)
        level.copy_(level.new_tensor([self.initial.get(jet(name), 0.0) for name in system.variables]) / scales.size)
        return network
