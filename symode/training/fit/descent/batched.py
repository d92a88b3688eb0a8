"""The forward problem for many values of the unknowns at once, each with all its experiments, through the batched path.

A batch has no estimate of its error. It serves to search and to sample, and an optimum that it finds is solved again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import sympy as sp
import torch

from symode.system.records import Array
from symode.training.arrays import Indices, Mask, to_numpy
from symode.training.batch.curves import Curves
from symode.training.batch.equations import Equations, batch_equations
from symode.training.batch.iterations import Newton, Picard
from symode.training.batch.kernel import kernel_for
from symode.training.batch.marching import BatchMarch, TooLarge
from symode.training.batch.tangents import batch_tangents
from symode.training.fit.descent import forward
from symode.training.fit.descent.trajectory import observation_block
from symode.training.fit.problem import FitProblem
from symode.training.ivp.controller import Accuracy

_NODES = 12
# Picard's iteration pays from this many members on. Fewer take Newton's, on longer windows.
_MANY_MEMBERS = 48
_NODES_FOR_FEW = 16
# The most numbers at the points of one evaluation, which bounds the memory.
_MAX_NUMBERS = 2**22


class _Readings(NamedTuple):
    """The predictions that are values of one expression. The arrays have the shape (readings,)."""

    expression: sp.Expr
    rows: Indices
    times: Array


def _readings(problem: FitProblem) -> list[_Readings]:
    observed = problem.observed
    rows: dict[sp.Expr, list[Indices]] = {}
    times: dict[sp.Expr, list[Array]] = {}
    for series, own in zip(observed.series, observed.by_series(np.arange(len(observed))), strict=True):
        for expression, where in ((series.expression, own), (series.scale, observed.scale_rows[own])):
            if expression is not None:
                rows.setdefault(expression, []).append(where)
                times.setdefault(expression, []).append(series.times)
    return [_Readings(key, np.concatenate(rows[key]), np.concatenate(times[key])) for key in rows]


class _Points:
    """Some times, each on the curve of one of the `members`, which must all be present."""

    def __init__(self, curves: Curves, members: Indices, times: Array) -> None:
        self._scheme = curves.kernel.scheme
        # Complex numbers sort by their real part first.
        keys = curves.members + 1j * curves.starts
        order = keys.argsort()
        self._windows = order[keys[order].searchsorted(members + 1j * times, "right") - 1]
        self._half_widths = curves.half_widths[self._windows]
        self._positions = torch.from_numpy((times - curves.starts[self._windows]) / self._half_widths - 1)
        self._integrals = to_numpy(self._scheme.basis.integrals(self._positions)).T * self._half_widths

    def jet(self, curves: Curves, row: int) -> Array:
        """Evaluate one jet of these curves, or of others on the same windows, (points,)."""
        scheme = self._scheme
        if row >= scheme.n_states:
            rates = to_numpy(scheme.basis.rates(self._positions))
            return np.asarray(np.einsum("np,pn->p", curves.jets[row].take(self._windows, 1), rates))
        slopes = curves.jets[scheme.successor[row]].take(self._windows, 1)
        return np.asarray(curves.first[row, self._windows] + np.einsum("np,np->p", slopes, self._integrals))


@dataclass(eq=False)
class Batch:
    """Predicts for *candidates*, which are values of the unknowns. A member is one experiment of one candidate."""

    problem: FitProblem
    equations: Equations
    readings: Sequence[_Readings]
    # The windows that the slowest member of each march has needed, in all.
    work: int = 0

    @classmethod
    def of(cls, problem: FitProblem) -> Self | None:
        """Return None unless the model is a smooth initial-value problem, with data after its start."""
        equations = None if problem.is_term_weight.any() else batch_equations(problem.model)
        if equations is None or problem.observed.times.max() <= problem.model.system.span[0]:
            return None
        return cls(problem, equations, _readings(problem))

    def solve(self, candidates: Array, accuracy: float, window_limit: float = np.inf) -> list[Curves]:
        """March all members of the candidates (candidates, unknowns). One that fails is in none of the results.

        So is one that needs over `window_limit` windows, or far more than the data have rows.
        """
        problem = self.problem
        model_unknowns = problem.slots.shape[1]
        given = np.array([problem.parameters(own, candidates[0]) for own in problem.experiments])
        members = np.tile(given, (len(candidates), 1))
        members[:, :model_unknowns] = candidates[:, problem.slots].reshape(-1, model_unknowns)
        parameters = np.ascontiguousarray(members.T)
        start = self.equations.start(parameters)
        end = float(problem.observed.times.max())
        window_limit = min(window_limit, max(forward.first_window_limit(problem, own) for own in problem.experiments))

        results = []
        left = np.ones(len(members), bool)
        methods = [(Picard, _NODES), (Newton, _NODES)] if len(members) >= _MANY_MEMBERS else [(Newton, _NODES_FOR_FEW)]
        for iteration, nodes in methods:
            if left.any():
                march = BatchMarch(iteration(kernel_for(self.equations, nodes)), parameters, start, end)
                try:
                    results.append(march.run(left, Accuracy(accuracy, 1e-3), problem.budget, window_limit))
                except TooLarge:
                    continue
                left &= ~results[-1].present
                self.work += march.tries
        problem.check_budget()
        return results

    def predictions(self, solved: Sequence[Curves], count: int) -> Array:
        """Return the predictions of `count` candidates, (candidates, predictions), with NaN for failed members."""
        predictions = np.full((count, self.problem.observed.prediction_count), np.nan)
        for curves in solved:
            for expression, where, _, x in self._columns(curves):
                predictions[where] = observation_block(curves.kernel.scheme.lowered, expression)(x)[:, 0]
        return predictions

    def jacobians(self, solved: Sequence[Curves], wanted: Mask) -> Array:
        """Differentiate the predictions of the `wanted` candidates, (candidates, predictions, the model's unknowns)."""
        problem = self.problem
        layout = problem.model.layout
        count = problem.slots.shape[1]
        jacobians = np.zeros((len(wanted), problem.observed.prediction_count, count))
        for whole in solved:
            curves = whole.of(wanted.repeat(len(problem.experiments)))
            tangents = batch_tangents(curves, count)
            for expression, where, points, x in self._columns(curves):
                partials = observation_block(curves.kernel.scheme.lowered, expression).linearise(x)[1][:, 0]
                slopes = partials[:, layout.parameters][:, :count].copy()
                for row in self._jets_in(expression):
                    slopes += partials[:, row, None] * np.column_stack([points.jet(own, row) for own in tangents])
                jacobians[where] = slopes
        return jacobians

    def _jets_in(self, expression: sp.Expr) -> list[int]:
        """List the jets that an observed expression needs. One above the order of the equations may need any."""
        model = self.problem.model
        symbols = expression.free_symbols
        return [row for row, jet in enumerate(model.jets) if jet in symbols or not symbols <= set(model.columns)]

    def _columns(self, curves: Curves) -> Iterator[tuple[sp.Expr, tuple[Indices, Indices], _Points, Array]]:
        """Yield pieces of the readings: the expression, the candidates and rows, the points, and the columns there."""
        problem = self.problem
        layout = problem.model.layout
        present = curves.present.reshape(-1, len(problem.experiments))
        size = _MAX_NUMBERS // (layout.size + _NODES_FOR_FEW)
        for expression, rows, times in self.readings:
            owners = problem.observed.owners[rows]
            all_candidates, all_readings = np.nonzero(present[:, owners])
            for head in range(0, len(all_readings), size):
                candidates = all_candidates[head : head + size]
                readings = all_readings[head : head + size]
                members = candidates * present.shape[1] + owners[readings]
                points = _Points(curves, members, times[readings])
                x = np.zeros((len(members), layout.size))
                x[:, layout.known] = curves.kernel.known_at(times[None, readings], curves.parameters[:, members])[
                    :, 0
                ].T
                for row in self._jets_in(expression):
                    x[:, row] = points.jet(curves, row)
                yield expression, (candidates, rows[readings]), points, x
