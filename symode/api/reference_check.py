"""One trained curve beside one reference solve: how far they differ, and how much the reference itself knows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
import sympy as sp
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from symode.compiler.model import Model
from symode.compiler.runtime.evaluator import Evaluator
from symode.compiler.source_map import stated_expressions
from symode.norm import ErrorNorm
from symode.reference import Reference
from symode.reference.difference import peaks, pointwise_errors
from symode.reference.result import AIM, UNRELATED, DenseOutput
from symode.reference.sliding import weight_rows
from symode.results.arguments import inside
from symode.results.comparison import Comparison
from symode.results.curve import Curve
from symode.results.members import choosers
from symode.system.records import Array, jet

Interval = tuple[float, float]
# For each output, the intervals on which its cells are left empty.
EmptyCells = Mapping[str, Sequence[Sequence[float]]]

# The reference's own error is itself an estimate, so a difference counts only beyond this multiple of it.
MARGIN = 3.0
# Two solves may agree in one cell by chance, so a cell is known only if they agree in so many around it.
_NEIGHBOURS = 15
# The reference has resolved an output if it knows all but this share of its cells.
_UNKNOWN_SHARE = 0.05
_JUMPING = (sp.sign, sp.Heaviside, sp.floor, sp.ceiling, sp.frac, sp.Mod, sp.Piecewise, sp.atan2, sp.atan, sp.acot)


@lru_cache(maxsize=8)
def _comparable_outputs(model: Model) -> tuple[tuple[str, ...], Evaluator]:
    """Name and lower what the user gets besides the solved variables, if the equations give all that it needs.

    That is the outputs and, where a rewrite pass has replaced them, the user's own variables.
    """
    system = model.system
    derived = {name: value for name, value in stated_expressions(system).items() if value != jet(name)}
    derived |= {output.name: output.expression for output in system.outputs}
    columns = set(model.columns)
    names = tuple(name for name, expression in derived.items() if expression.free_symbols <= columns)
    return names, Evaluator([derived[name] for name in names], model.columns)


class ReferenceCheck:
    """The rows of every array are the variables and then the outputs; the columns are `times`."""

    def __init__(self, curve: Curve, reference: Reference, empty_cells: EmptyCells, tol: float) -> None:
        self.curve = curve
        self.reference = reference
        self.empty_cells = empty_cells
        self.tol = tol
        times = curve.times(reference.times)
        self.times = times[inside(times, reference.span)]
        self.n_variables = len(curve.system.variables)
        self.output_names, self.outputs = _comparable_outputs(curve.model)
        # Whether the reference knows the outputs well enough to check them. It is settled with `comparison`.
        self._resolves_outputs = True

    @cached_property
    def comparison(self) -> Comparison:
        """The errors of the curve against the reference. A cell that is empty in either has none."""
        with np.errstate(all="ignore"):
            truth = self._rows(self.reference.fine, self.times)
            for row, name in zip(truth[self.n_variables :], self.output_names, strict=True):
                for low, high in self.empty_cells.get(name, ()):
                    row[(self.times >= low) & (self.times <= high)] = np.nan
            errors = self._errors(truth)
            if not self.reference.is_lone and (errors[self.n_variables :] > self.tol).any():
                truth[self.n_variables :][self._unknown_cells(truth) | self._cells_at_jumps(errors)] = np.nan
                errors = self._errors(truth)
        solved = [f"solved {name}" if name in self.output_names else name for name in self.curve.system.variables]
        names = (*solved, *self.output_names)
        return Comparison(f"SciPy ({self.reference.method})", names, self.times, truth, errors, self._scales(truth))

    @property
    def end_gap(self) -> float:
        """How far apart the two stop, as a share of the time covered."""
        start, end = self.curve.span
        return abs(self.reference.span[1] - end) / (end - start)

    @property
    def difference(self) -> float:
        """The larger of the error in the values and of that in the time of a stop."""
        return max(self.comparison.error, self.end_gap)

    @property
    def agrees(self) -> bool:
        """Whether the reference confirms the whole curve, so that a more careful one could add nothing."""
        return self.difference <= self.tol and self._resolves_outputs

    def confirms_alone(self, estimate: float) -> bool:
        """Say whether a lone solve agrees so well with the curve, whose estimated error is given, as to need no second.

        Two methods that share nothing do not make the same error. If so, the curve now bounds the reference's error.
        """
        accuracy = self.difference + estimate
        if self.difference > AIM * self.tol or accuracy > self.tol:
            return False
        self.reference = replace(self.reference, accuracy=accuracy)
        return True

    @property
    def is_sensitive(self) -> bool:
        """Whether the reference's own solves differ by more than the limits of its solver explain."""
        return bool(self._shows_sensitivity(self._own_errors.max()))

    def confirmed_part(self, claimed: Interval | None) -> Interval | None:
        """Cut an interval down to the part around the origin that would pass this check, were it the whole span."""
        if claimed is None:
            return None
        kept = inside(self.times, claimed)
        if not self._violations(kept).any():
            return claimed
        origin = self.curve.model.origin
        # Only an initial-value problem is right up to where it goes wrong, and one member says nothing of others.
        if origin is None or choosers(self.curve.system):
            return None
        # On a shorter interval the variables may be smaller, and their errors larger beside them.
        while (wrong := self.times[self._violations(kept)]).size:
            kept &= self.times > wrong[wrong <= origin].max(initial=-np.inf)
            kept &= self.times < wrong[wrong >= origin].min(initial=np.inf)
        right = self.times[kept]
        return (float(right[0]), float(right[-1])) if len(right) > 1 else None

    def _violations(self, kept: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Mark those of the `kept` times (n,) at which the error is too large, on the scales of that part."""
        comparison = self.comparison
        with np.errstate(all="ignore"):
            magnified = comparison.scales / self._scales_on(kept)
            errors = np.nan_to_num(comparison.errors * magnified[:, None], nan=0.0).max(axis=0)
            if not (errors[kept] > self.tol).any():
                return np.zeros_like(kept)
            own = np.nan_to_num(self._own_errors * magnified[: self.n_variables, None], nan=0.0).max(axis=0)
        excused = np.where(self._shows_sensitivity(own), self.tol, own)
        least = max(min(self.reference.accuracy, self.tol), self.reference.shared_error)
        return np.asarray(kept & (errors > self.tol + MARGIN * np.maximum(excused, least)))

    def _shows_sensitivity(self, own_errors: Array) -> NDArray[np.bool_]:
        """Say where rounding alone would grow past the tolerance, or the solves have nothing left in common."""
        return (own_errors * self.reference.rounding_share > self.tol) | (own_errors > UNRELATED)

    @cached_property
    def _own_errors(self) -> Array:
        """The difference of the reference's two solves, (variables, n), at its largest since the origin."""
        comparison = self.comparison
        reference = self.reference
        model = self.curve.model
        truth = comparison.truth[: self.n_variables]
        scales = comparison.scales[: self.n_variables]
        with np.errstate(all="ignore"):
            errors = pointwise_errors(model, reference.coarse, reference, self.times, truth, scales, AIM * self.tol)
        errors = np.nan_to_num(errors, nan=np.inf)
        errors[weight_rows(model)] = 0.0
        if model.origin is None:
            return np.broadcast_to(errors.max(axis=1, keepdims=True), errors.shape)
        origin = np.searchsorted(self.times, model.origin)
        before = np.maximum.accumulate(errors[:, :origin][:, ::-1], axis=1)[:, ::-1]
        return np.hstack([before, np.maximum.accumulate(errors[:, origin:], axis=1)])

    def _unknown_cells(self, truth: Array) -> NDArray[np.bool_]:
        """Mark the cells (outputs, n) in which the reference's own solves differ, as they do near a pole or 0/0."""
        values = truth[self.n_variables :]
        gaps = np.abs(self._rows(self.reference.coarse, self.times)[self.n_variables :] - values)
        gaps = np.pad(np.where(np.isfinite(gaps), gaps, np.inf), ((0, 0), (_NEIGHBOURS // 2,) * 2), "edge")
        gaps = sliding_window_view(gaps, _NEIGHBOURS, axis=1).max(2)
        unknown = np.zeros(values.shape, dtype=bool)
        # The cells near a pole set the scale, until they are left out.
        while (more := ~unknown & (gaps > self.tol * peaks(np.where(unknown, 0.0, values))[:, None])).any():
            unknown |= more
        self._resolves_outputs = bool(((unknown & np.isfinite(values)).mean(axis=1) <= _UNKNOWN_SHARE).all())
        return unknown

    def _cells_at_jumps(self, errors: Array) -> NDArray[np.bool_]:
        """Mark the few cells (outputs, n) in which an output such as sign(y) is on the other side of its jump."""
        differing = errors[self.n_variables :] > self.tol
        can_jump = np.array([expression.has(*_JUMPING) for expression in self.outputs.expressions])
        return np.asarray(differing & (can_jump & (differing.mean(axis=1) <= _UNKNOWN_SHARE))[:, None])

    def _errors(self, truth: Array) -> Array:
        def trained(times: Array) -> Array:
            outputs = self.curve.evaluate(self.outputs.expressions, times)
            return np.vstack([self.curve(times), outputs])

        def reference(times: Array) -> Array:
            return self._rows(self.reference.fine, times)

        scales = self._scales(truth)
        errors = pointwise_errors(self.curve.model, trained, reference, self.times, truth, scales, self.tol)
        errors[weight_rows(self.curve.model)] = 0.0
        # An output with no finite value is an empty cell, and claims nothing. A variable must have one.
        output_errors = errors[self.n_variables :]
        output_errors[~np.isfinite(output_errors) | ~np.isfinite(truth[self.n_variables :])] = 0.0
        return np.where(np.isnan(errors), np.inf, errors)

    def _scales(self, truth: Array) -> Array:
        """Find what the errors of each row are relative to, (rows,)."""
        sizes = peaks(truth)
        scales = ErrorNorm().scales(sizes)
        scales[: self.n_variables] = self.reference.norm.scales(sizes[: self.n_variables])
        return scales

    def _scales_on(self, kept: NDArray[np.bool_]) -> Array:
        """Find the scales (rows,) on some of the times (n,). The noise at other times makes no variable zero here."""
        truth = self.comparison.truth[:, kept]
        variables = truth[: self.n_variables]
        sizes = peaks(variables)
        noise = peaks(self._coarse_values[:, kept] - variables)
        scales = self._scales(truth)
        local_scales = ErrorNorm.from_noise(sizes, noise).coarsened().scales(sizes)
        scales[: self.n_variables] = np.minimum(scales[: self.n_variables], local_scales)
        return scales

    @cached_property
    def _coarse_values(self) -> Array:
        """The variables (variables, n) on the coarser of the reference's two solves."""
        return self.reference.coarse(self.times)

    def _rows(self, solve: DenseOutput, times: Array) -> Array:
        """Evaluate the variables and the outputs on one of the reference's solves."""
        if not self.output_names:
            return solve(times)
        model = self.curve.model
        used = set().union(*(expression.free_symbols for expression in self.outputs.expressions))
        solved_for = [*model.highest, *(lag.symbol for lag in model.system.lags)]
        needs_solving = 0 in model.orders or not used.isdisjoint(solved_for)
        points = solve.points(times, needs_solving)
        return np.vstack([points[model.layout.values], self.outputs(points)])
