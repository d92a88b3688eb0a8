"""Starts for a problem whose span has an unknown end.

With the end held fixed and a condition left out, it is an ordinary boundary problem. Its solutions start Newton's
method on the whole problem: at the user's start, and where the condition that was left out changes its sign.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np
import sympy as sp

from symode.compiler.analysis.time_scales import time_scale
from symode.compiler.model import Model
from symode.compiler.runtime.columns import parameter_columns
from symode.compiler.source_map import source_map_of
from symode.failures import Unsolvable
from symode.system.calculus import isolate, partial_derivative
from symode.system.records import Array
from symode.training.bvp.solver import BoundarySolver
from symode.training.bvp.starts import ROUGH, Candidate
from symode.training.collocation import mesh
from symode.training.collocation.coupled import CoupledSystem

# The span is scanned at these multiples of its first length, or at their inverses, until so many in a row fail.
_STRETCHES: Array = np.array([1.0] + 12 * [1.5] + 12 * [4.0]).cumprod()
_MOST_FAILURES = 3
# A scan also ends at a curve with this many windows, which has long passed its first oscillation.
_MOST_WINDOWS = 64
# Newton's method is tried from so many of the curves met.
_MOST_STARTS = 12
# Newton's method has kept to its start if it changed the length by less than this factor.
_NEAR = 2.0
# Without a start, the scan begins at this share of the equations' time scale.
_FIRST_SHARE = 0.25
# A span that has shrunk to this share of its start has collapsed.
_COLLAPSED = 1e-6


def span_length(model: Model) -> sp.Expr | None:
    """Return the length of the stated span, if that depends on unknowns."""
    system = model.system
    source_map = source_map_of(system)
    if "free_ends" not in source_map.passes or source_map.truncation:
        return None
    start, end = (source_map.stated_time.xreplace({system.time: sp.Rational(time)}) for time in system.span)
    return end - start if (end - start).free_symbols else None


class FreeEndSearch:
    """Finds a rough solution whose span is the nearest to its start or, without a start, the shortest."""

    def __init__(self, solver: BoundarySolver, length: sp.Expr) -> None:
        self.solver = solver
        self.model = model = solver.scheme.model
        self.length = length
        self.position = next(i for i, unknown in enumerate(model.system.unknowns) if length.has(unknown.symbol))

    def run(self, parameters: Array) -> Candidate | None:
        """Return the solution, or None if there is none from these starts."""
        system = self.model.system
        if system.guesses and (guessed := self._solved(next(self.solver.guesses(parameters)))):
            return guessed
        has_start = system.unknowns[self.position].start is not None
        if not has_start:
            scale = time_scale(self.model, parameters, system.span[0], 1.0)
            parameters = self._stretched(parameters, _FIRST_SHARE * (scale or 1.0))
        distant = None
        for relaxed in self._relaxed_solvers():
            start = None
            for start in islice(self._starts(relaxed, parameters, has_start), _MOST_STARTS):
                if curve := self._solved(start):
                    if 1 / _NEAR < self._length_at(curve.parameters) / self._length_at(start.parameters) < _NEAR:
                        return curve
                    distant = distant or curve
            if start is not None:
                break
        return distant

    def typical_sizes(self, parameters: Array, others: Array) -> Array:
        """Return for each unknown in an end the change that doubles the span, and for the rest what `others` has."""
        values = parameter_columns(self.model.system, parameters)
        slopes = np.array([float(partial_derivative(self.length, symbol).subs(values)) for symbol in values])
        return np.where(slopes != 0, self._length_at(parameters) / slopes, others)

    def _relaxed_solvers(self) -> Iterator[BoundarySolver]:
        """Yield solvers that hold the unknowns fixed and leave out as many conditions: first those at the far end."""
        count = self.solver.n_free
        conditions = sorted(self.model.conditions, key=lambda each: max(s.end or s.start for s in each.samples))
        for stop in range(len(conditions), count - 1, -1)[:_MOST_FAILURES]:
            kept = (*conditions[: stop - count], *conditions[stop:])
            yield BoundarySolver(replace(self.model, conditions=kept), self.solver.budget, n_free=0)

    def _starts(self, relaxed: BoundarySolver, parameters: Array, has_start: bool) -> Iterator[Candidate]:
        """Yield the relaxed solution at the start, those beside each change of sign, and the last of each scan."""
        scans = [self._scan(relaxed, parameters, stretches) for stretches in (_STRETCHES, np.reciprocal(_STRETCHES))]
        kept = relaxed.scheme.model.conditions
        left_out = next(i for i, condition in enumerate(self.model.conditions) if condition not in kept)
        latest: dict[Iterator[Candidate], tuple[Candidate, float]] = {}
        while scans:
            # With a start the two scans take turns. Without one, the shorter spans come last.
            scan = scans.pop(0)
            if (curve := next(scan, None)) is None:
                continue
            scans.insert(len(scans) if has_start else 0, scan)
            rows = CoupledSystem(self.solver.scheme, curve.piecewise).conditions(curve.piecewise, curve.parameters)
            miss = float(rows.values[left_out])
            if scan in latest and miss * latest[scan][1] <= 0:
                yield from (pair[0] for pair in sorted([(curve, miss), latest[scan]], key=lambda pair: abs(pair[1])))
            elif (has_start and not latest) or self.solver.n_free > 1:
                yield curve
            latest[scan] = curve, miss
        yield from (curve for curve, _ in latest.values())

    def _scan(self, relaxed: BoundarySolver, parameters: Array, stretches: Array) -> Iterator[Candidate]:
        """Yield the relaxed problem's solutions as the span is stretched again and again."""
        curve = None
        failures = 0
        for stretch in stretches.tolist():
            stretched = self._stretched(parameters, stretch)
            start = next(relaxed.guesses(stretched))
            if curve is not None:
                start = Candidate(
                    relaxed.coarsened(mesh.shape_of(relaxed.scheme, curve.piecewise), max_edges=_MOST_WINDOWS),
                    stretched,
                )
            found = relaxed.solve_from(start, ROUGH)
            if found is None and stretch == 1 and stretches[1] > 1:
                with suppress(Unsolvable):
                    found = relaxed.rough_solution(stretched, None)
            if found is not None and found.resolved:
                curve = found
                failures = 0
                yield curve
                if len(curve.piecewise.states) > _MOST_WINDOWS:
                    return
            elif (failures := failures + 1) >= _MOST_FAILURES and (curve is not None or stretch > 1):
                return

    def _solved(self, start: Candidate) -> Candidate | None:
        """Solve the whole problem. The span must keep a length, and the unknowns must stay within their bounds."""
        curve = self.solver.solve_from(start, ROUGH)
        if curve is None or not self._length_at(curve.parameters) > _COLLAPSED * self._length_at(start.parameters):
            return None
        pairs = zip(self.model.system.unknowns, curve.parameters, strict=False)
        return curve if all(unknown.low <= value <= unknown.high for unknown, value in pairs) else None

    def _length_at(self, parameters: Array) -> float:
        length = self.length.subs(parameter_columns(self.model.system, parameters))
        return float(length) if length.is_real else np.nan

    def _stretched(self, parameters: Array, factor: float) -> Array:
        """Return the parameters at which the span is `factor` times as long; if it is not linear in them, any other."""
        values = parameter_columns(self.model.system, parameters)
        symbol = self.model.system.unknowns[self.position].symbol
        value = isolate(self.length - factor * self._length_at(parameters), symbol)
        stretched = parameters.copy()
        stretched[self.position] = factor * values[symbol] if value is None else float(value.subs(values))
        return stretched
