"""The forward problem for many values of the unknowns at once, each with all its experiments, through the batched path.

A batch has no estimate of its error. It serves to search and to sample, and an optimum that it finds is solved again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import sympy as sp
import torch

from symode.system.records import Array
from symode.training.arrays import Indices, Mask, to_numpy
from symode.training.batch.curves import Curves
from symode.training.batch.equations import Equations, explicit_equations
from symode.training.batch.iterations import Iteration, Newton, Picard
from symode.training.batch.kernel import kernel_for
from symode.training.batch.marching import BatchMarch, TooLarge
from symode.training.batch.tangents import batch_tangents, start_tangents
from symode.training.fit.descent import forward
from symode.training.fit.descent.legs import Jump, Leg, legs_of
from symode.training.fit.descent.trajectory import observation_block
from symode.training.fit.problem import FitProblem
from symode.training.ivp.controller import Accuracy

_NODES = 12
# Picard's iteration pays from this many members on. Fewer take Newton's, on longer windows.
_MANY_MEMBERS = 48
_NODES_FOR_FEW = 16
# From this local accuracy on, which overstates their error a thousandfold, windows have few nodes to factorise.
_ROUGH_ACCURACY = 1e-3
_ROUGH_NODES = 8
# A window with this many rates costs as much as the calls for one round of windows, or as a step for one candidate.
_RATES_OF_UNIT_EFFORT = 150
# The most points of one evaluation, so that they stay in the cache, and the most numbers at them.
_POINTS = 8192
_MAX_NUMBERS = 2**22


class _Readings(NamedTuple):
    """The values of one expression that the predictions need, each at a time in an experiment."""

    expression: sp.Expr
    # (readings,)
    experiments: Indices
    times: Array
    # The predictions, and the reading that each one is. Replicates share theirs.
    rows: Indices
    of_rows: Indices


def _readings(problem: FitProblem) -> list[_Readings]:
    observed = problem.observed
    rows: dict[sp.Expr, list[Indices]] = {}
    times: dict[sp.Expr, list[Array]] = {}
    for series, own in zip(observed.series, observed.by_series(np.arange(len(observed))), strict=True):
        for expression, where in ((series.expression, own), (series.scale, observed.scale_rows[own])):
            if expression is not None:
                rows.setdefault(expression, []).append(where)
                times.setdefault(expression, []).append(series.times)
    readings = []
    for expression, parts in rows.items():
        own = np.concatenate(parts)
        keys, of_rows = np.unique(observed.owners[own] + 1j * np.concatenate(times[expression]), return_inverse=True)
        readings.append(_Readings(expression, keys.real.astype(np.intp), keys.imag, own, of_rows))
    return readings


class _Locator:
    """Finds the window in which a member's curve has a time. The members must all be present."""

    def __init__(self, curves: Curves) -> None:
        # Complex numbers sort by their real part first.
        keys = curves.members + 1j * curves.starts
        self._order = keys.argsort()
        self._keys = keys[self._order]

    def __call__(self, members: Indices, times: Array) -> Indices:
        return self._order[self._keys.searchsorted(members + 1j * times, "right") - 1]


class _Points:
    """Some times, each in one of the `windows`."""

    def __init__(self, curves: Curves, windows: Indices, times: Array) -> None:
        self._scheme = curves.kernel.scheme
        self._windows = windows
        self._half_widths = curves.half_widths[self._windows]
        self._positions = torch.from_numpy((times - curves.starts[self._windows]) / self._half_widths - 1)
        self._integrals = self._scheme.basis.integrals_at_many(self._positions)

    def jet(self, first: Array, jets: Array, row: int) -> Array:
        """Evaluate one jet of the curves, (points,), or of their tangents, (points, directions)."""
        scheme = self._scheme
        if row >= scheme.n_states:
            rates = to_numpy(scheme.basis.rates(self._positions))
            return np.asarray(np.einsum("np...,pn->p...", jets[row].take(self._windows, 1), rates))
        slopes = jets[scheme.successor[row]].take(self._windows, 1)
        rises = np.einsum("np...,pn->...p", slopes, self._integrals) * self._half_widths
        return np.asarray(first[row].take(self._windows, 0) + rises.T)


class Marched(NamedTuple):
    """One leg of all members."""

    leg: Leg
    # Each jump at its start, with the members that it acts on, and its arguments there.
    jumps: list[tuple[Jump, Indices, Array]]
    # Each member that got through the leg is in one of these.
    curves: list[Curves]


@dataclass(eq=False)
class Batch:
    """Predicts for *candidates*, which are values of the unknowns. A member is one experiment of one candidate."""

    problem: FitProblem
    equations: Equations
    legs: Sequence[Leg]
    readings: Sequence[_Readings]
    # The windows that the slowest member of each march has needed, in all.
    work: int = 0
    # What all marches have cost, in units of about a millisecond that do not depend on the machine.
    effort: float = 0.0

    @classmethod
    def of(cls, problem: FitProblem) -> Self | None:
        """Return None unless the model is an initial-value problem with fixed legs, and with data after its start."""
        equations = None if problem.is_term_weight.any() else explicit_equations(problem.model)
        if equations is None or problem.observed.times.max() <= problem.model.system.span[0]:
            return None
        legs = legs_of(problem, equations)
        return None if legs is None else cls(problem, equations, legs, _readings(problem))

    @cached_property
    def moving(self) -> Indices:
        """Which of the model's unknowns the curves depend on. The others occur only in what is observed."""
        system = self.problem.model.system
        changes = [value for event in system.events for value in event.changes.values()]
        symbols = sp.Tuple(*self.equations.rates, *self.equations.start.expressions, *changes).free_symbols
        return np.flatnonzero([unknown.symbol in symbols for unknown in system.unknowns])

    def solve(self, candidates: Array, accuracy: float, window_limit: float = np.inf) -> list[Marched]:
        """March all members of the candidates (candidates, unknowns), leg by leg.

        A member fails if a leg needs over `window_limit` windows, or far more than the data have rows.
        """
        problem = self.problem
        model_unknowns = problem.slots.shape[1]
        given = np.array([problem.parameters(own, candidates[0]) for own in problem.experiments])
        members = np.tile(given, (len(candidates), 1))
        members[:, :model_unknowns] = candidates[:, problem.slots].reshape(-1, model_unknowns)
        parameters = np.ascontiguousarray(members.T)
        window_limit = min(window_limit, max(forward.first_window_limit(problem, own) for own in problem.experiments))

        self.effort += len(candidates)
        results = []
        state = self.equations.start(parameters)
        for leg in self.legs:
            jumps = []
            for jump, experiments in leg.jumps:
                chosen = np.flatnonzero(np.tile(experiments, len(candidates)))
                arguments = np.vstack([state[:, chosen], parameters[:, chosen], np.full(len(chosen), leg.start)])
                state[:, chosen] = jump.after(arguments)
                jumps.append((jump, chosen, arguments))
            with_modes = np.vstack([parameters, np.tile(leg.modes, len(candidates))])
            curves, state = self._march(leg, with_modes, state, accuracy, window_limit)
            results.append(Marched(leg, jumps, curves))
        problem.check_budget()
        return results

    def _march(
        self, leg: Leg, parameters: Array, start: Array, accuracy: float, window_limit: float
    ) -> tuple[list[Curves], Array]:
        """Return the curves of one leg, and the states (states, members) at its end, which are NaN after a failure."""
        left = np.asarray(np.isfinite(start).all(0))
        methods: list[tuple[type[Iteration], int]] = [(Newton, _NODES_FOR_FEW)]
        if accuracy >= _ROUGH_ACCURACY:
            methods = [(Newton, _ROUGH_NODES)]
        elif len(left) >= _MANY_MEMBERS:
            methods = [(Picard, _NODES), (Newton, _NODES)]
        results = []
        state = np.full(start.shape, np.nan)
        for iteration, nodes in methods:
            if left.any():
                kernel = kernel_for(self.equations, nodes)
                march = BatchMarch(iteration(kernel), parameters, start, leg.end, origin=leg.start)
                try:
                    curves = march.run(left, Accuracy(accuracy, 1e-3), self.problem.budget, window_limit)
                except TooLarge:
                    continue
                is_last = curves.ends == leg.end
                state[:, curves.members[is_last]] = curves.jets[kernel.states, -1][:, is_last]
                results.append(curves)
                left &= ~curves.present
                self.work += march.tries
                per_window = (kernel.scheme.n_rates / _RATES_OF_UNIT_EFFORT) ** 2
                self.effort += march.tries + len(curves.starts) * per_window
        return results, state

    def predictions(self, solved: Sequence[Marched], count: int) -> Array:
        """Return the predictions of `count` candidates, (candidates, predictions), with NaN for failed members."""
        values = [np.full((count, len(own.times)), np.nan) for own in self.readings]
        for leg, _, parts in solved:
            for curves in parts:
                for index, where, _, x in self._columns(leg, curves):
                    block = observation_block(curves.kernel.scheme.lowered, self.readings[index].expression)
                    values[index][where] = block(x)[:, 0]
        return self._by_prediction(values)

    def jacobians(self, solved: Sequence[Marched], wanted: Mask, *, curves_move: bool = True) -> Array:
        """Differentiate the predictions of the `wanted` candidates, (candidates, predictions, the model's unknowns).

        Unless the `curves_move`, that is quick, and right only for the unknowns that are not `moving`.
        """
        problem = self.problem
        layout = problem.model.layout
        count = problem.slots.shape[1]
        moving = self.moving if curves_move else self.moving[:0]
        slopes = [np.zeros((len(wanted), len(own.times), count)) for own in self.readings]
        for leg, curves, tangents in self._with_tangents(solved, wanted.repeat(len(problem.experiments)), moving):
            for index, where, points, x in self._columns(leg, curves):
                expression = self.readings[index].expression
                partials = observation_block(curves.kernel.scheme.lowered, expression).linearise(x)[1][:, 0]
                own = partials[:, layout.parameters][:, :count].copy()
                if tangents:
                    own[:, moving] += sum(partials[:, k, None] * points.jet(*tangents, k) for k in self._jets[index])
                slopes[index][where] = own
        return self._by_prediction(slopes)

    def _with_tangents(
        self, solved: Sequence[Marched], members: Mask, moving: Indices
    ) -> Iterator[tuple[Leg, Curves, tuple[Array, Array] | None]]:
        """Yield the curves of these members (members,), with their derivatives by the `moving` unknowns if any."""
        if not solved[0].curves:
            return
        parameters = solved[0].curves[0].parameters[: len(self.equations.start.columns)]
        state = start_tangents(self.equations, parameters, moving)
        for leg, jumps, parts in solved:
            for jump, chosen, arguments in jumps:
                state[:, chosen] = jump.tangents(arguments, state[:, chosen], moving)
            for curves in (whole.of(members) for whole in parts):
                if curves.present.any():
                    yield leg, curves, batch_tangents(curves, state, moving) if len(moving) else None

    def _by_prediction(self, by_reading: Sequence[Array]) -> Array:
        """Join arrays (candidates, readings, ...), one for each expression, into (candidates, predictions, ...)."""
        candidates, _, *others = by_reading[0].shape
        joined = np.empty((candidates, self.problem.observed.prediction_count, *others))
        for readings, values in zip(self.readings, by_reading, strict=True):
            joined[:, readings.rows] = values[:, readings.of_rows]
        return joined

    @cached_property
    def _jets(self) -> list[list[int]]:
        """The jets that each observed expression needs. One above the order of the equations may need any."""
        model = self.problem.model
        return [
            [row for row, jet in enumerate(model.jets) if jet in symbols or not symbols <= set(model.columns)]
            for symbols in (readings.expression.free_symbols for readings in self.readings)
        ]

    @cached_property
    def _groups(self) -> list[list[int]]:
        """The positions of the expressions that are read at the same times, and so share their points."""
        groups: dict[tuple[bytes, bytes], list[int]] = {}
        for index, readings in enumerate(self.readings):
            groups.setdefault((readings.experiments.tobytes(), readings.times.tobytes()), []).append(index)
        return list(groups.values())

    def _columns(self, leg: Leg, curves: Curves) -> Iterator[tuple[int, tuple[Indices, Indices], _Points, Array]]:
        """Yield pieces of a leg's readings: which expression, the candidates and readings, the points, the columns."""
        problem = self.problem
        layout = problem.model.layout
        present = curves.present.reshape(-1, len(problem.experiments))
        size = min(_POINTS, _MAX_NUMBERS // (layout.size + _NODES_FOR_FEW))
        locate = _Locator(curves)
        for group in self._groups:
            _, owners, times, _, _ = self.readings[group[0]]
            rows = sorted({row for index in group for row in self._jets[index]})
            is_inside = (times >= leg.start) & ((times < leg.end) | (leg is self.legs[-1]))
            all_candidates, all_readings = np.nonzero(present[:, owners] & is_inside)
            for head in range(0, len(all_readings), size):
                candidates = all_candidates[head : head + size]
                readings = all_readings[head : head + size]
                members = candidates * present.shape[1] + owners[readings]
                points = _Points(curves, locate(members, times[readings]), times[readings])
                x = np.zeros((layout.size, len(members)))
                known = curves.kernel.known_at(times[None, readings], curves.parameters.take(members, 1))
                x[layout.known] = known[:, 0]
                for row in rows:
                    x[row] = points.jet(curves.first, curves.jets, row)
                for index in group:
                    yield index, (candidates, readings), points, x.T
