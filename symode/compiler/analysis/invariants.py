"""Check, at random states, that the equations conserve each invariant."""

from dataclasses import replace

import numpy as np
import sympy as sp

from symode.compiler.analysis.probes import random_points, stated_values
from symode.compiler.model import Model
from symode.compiler.passes.fronts import DRIFT
from symode.compiler.passes.switches import smooth
from symode.compiler.runtime.dynamics import dynamics_of
from symode.compiler.runtime.evaluator import Evaluator
from symode.compiler.runtime.newton import find_root, invert
from symode.compiler.runtime.start import initial_point
from symode.errors import ProblemError
from symode.failures import Unsolvable
from symode.system.records import Array

_POINTS = 16
# An invariant's rate, relative to the terms that should cancel in it. A false one must exceed this at two points,
# since one may be ill-conditioned.
_CONSERVED = 1e-11
_WITNESSES = 2
# The same for its jump at a switch, which is found less precisely.
_CONTINUOUS = 1e-7
# The span is searched at this many times for those at which forcing is strongest.
_GRID = 4096


def check_invariants(model: Model) -> None:
    """Raise ProblemError at the first invariant that the equations do not conserve."""
    system = model.system
    if not system.invariants or system.unknown_terms:
        return
    check = _Check(model)
    points = check.points()
    drifts = check.drifts(points)
    failing = np.flatnonzero((drifts > _CONSERVED).sum(axis=0) >= _WITNESSES)
    if failing.size and model.origin is not None and (levels := check.initial_values(points[0])) is not None:
        # Conserved only at the value that it starts with, like S + I + R when births are mu*N, is conserved too.
        on_level = check.drifts(points, levels)
        if len(on_level) > _WITNESSES:
            failing = failing[(on_level[:, failing] > _CONSERVED).sum(axis=0) >= _WITNESSES]
    failing = np.union1d(failing, np.flatnonzero(check.jumps(points[0]) > _CONTINUOUS))
    if failing.size:
        invariant = system.invariants[failing[0]]
        name = f" '{invariant.name}'" if invariant.name else ""
        raise ProblemError(
            f"the equations do not conserve the invariant{name}: it changes along their solutions. Check its signs and "
            "factors, or remove it if the system is damped or driven.",
            invariant.place,
        )


class _Check:
    """The invariants and the equations of a model, ready to be evaluated at points (columns,)."""

    def __init__(self, model: Model) -> None:
        self.original = model
        expressions, switches = smooth(model.system.invariants, model.switches)
        self.model = model if switches == model.switches else replace(model, switches=switches)
        self.dynamics = dynamics_of(self.model)
        self.layout = self.dynamics.layout
        self.invariants = Evaluator(expressions, self.model.columns, self.layout.modes.start)
        self.equations = Evaluator(model.equations, self.model.columns, self.layout.modes.start)
        self.of_highest = any(not e.free_symbols.isdisjoint(model.highest) for e in expressions)

    def points(self) -> Array:
        """Draw points (count, columns), some with the speeds of the solution and some where forcing peaks."""
        dynamics = self.dynamics
        system = self.model.system
        points = random_points(self.model, _POINTS)
        if DRIFT in self.model.columns:
            # The user's front stands still.
            points[:, self.model.columns.index(DRIFT)] = 1.0
        values = stated_values(system, system.conditions, points[0, self.layout.parameters])
        stated = np.array([bool(values.get(state)) for state in self.model.states], dtype=bool)
        for x in points[_POINTS // 2 :]:
            # A state that starts at zero is sized by its rate: y' becomes sqrt(y y''), as in an oscillation.
            dynamics.settle(x)
            times = np.abs(x[self.layout.states] / x[self.layout.rates])
            factors = np.sqrt(times[stated].min(initial=np.ptp(system.span)) / times)
            x[self.layout.states] *= np.where(~stated & np.isfinite(factors) & (factors > 0), factors, 1.0)

        forcing = {system.time, *(measured.symbol for measured in system.inputs)}
        if all(forcing.isdisjoint(equation.expression.free_symbols) for equation in system.equations):
            return points
        sweep = np.repeat(points[0, :, None], _GRID, axis=1)
        dynamics.set_time(sweep, np.linspace(*system.span, _GRID + 2)[1:-1])
        dynamics.set_modes(sweep)
        residuals = np.nan_to_num(dynamics.equations(sweep))
        peaks = np.union1d(residuals.argmin(axis=1), residuals.argmax(axis=1))[:_POINTS]
        forced = np.tile(points[: 2 * _WITNESSES], (len(peaks), 1))
        dynamics.set_time(forced.T, np.repeat(sweep[self.layout.time, peaks], 2 * _WITNESSES))
        return np.vstack([points, forced])

    def jumps(self, point: Array) -> Array:
        """Measure each invariant's largest relative jump at the switches that it holds, within the span."""
        dynamics = self.dynamics
        (first, last) = self.model.system.span
        held = sp.Tuple(*self.invariants.expressions).free_symbols
        moved = np.append(np.arange(self.layout.states.stop), self.layout.time)
        largest = np.zeros(self.invariants.shape[0])
        for column, switch in enumerate(self.model.switches, self.layout.modes.start):
            if switch.mode not in held:
                continue
            x = point.copy()
            dynamics.settle(x)
            above = x[column] if switch.staircase else 1.0
            argument = Evaluator(
                [switch.argument - above * switch.staircase], self.model.columns, self.layout.modes.start
            )
            size = np.abs(self.invariants.jacobian(x)[:, self.layout.states]) @ np.abs(x[self.layout.states])
            if not find_root([argument], x, moved) or not first < x[self.layout.time] < last:
                continue
            sides = np.column_stack([x, x])
            dynamics.set_modes(sides)
            sides[column] = above - 1, above
            values = self.invariants(sides)
            largest = np.fmax(largest, np.ptp(values, axis=1) / (size + np.abs(values).max(axis=1)))
        return largest

    def initial_values(self, point: Array) -> Array | None:
        """Return the invariants at the origin, with the parameters of this point; None if they have no values."""
        x = point.copy()
        try:
            start = initial_point(self.original, x[self.layout.parameters])
        except Unsolvable:
            return None
        x[: len(start)] = start
        self.dynamics.set_modes(x)
        values = self.invariants(x)
        return values if np.isfinite(values).all() else None

    def drifts(self, points: Array, levels: Array | None = None) -> Array:
        """Measure the relative rates (usable points, invariants), on the constraints and, if given, at these levels."""
        dynamics = self.dynamics
        found = []
        blocks = [dynamics.equations, dynamics.constraints]
        if levels is not None:
            gaps = [e - level for e, level in zip(self.invariants.expressions, levels.tolist(), strict=True)]
            blocks.append(Evaluator(gaps, self.model.columns, self.layout.jets.stop))
        for x in points.copy():
            dynamics.set_modes(x)
            if levels is not None and not find_root(blocks, x, self.layout.jets, dynamics.set_modes):
                continue
            if self.model.constraints and not dynamics.project(x):
                continue
            dynamics.settle(x)
            if not np.isfinite(x).all():
                continue
            gradient = self.invariants.jacobian(x)
            rates, sizes = self._rates(x)
            terms = np.abs(gradient) @ sizes
            drift = np.abs(gradient @ rates) / np.where(terms > 0, terms, 1.0)
            if np.isfinite(drift).all():
                found.append(drift)
        return np.reshape(found, (-1, self.invariants.shape[0]))

    def _rates(self, x: Array) -> tuple[Array, Array]:
        """Return the time derivative of each column but the modes, and the size of the terms in it."""
        # Nothing is known of the rate of a lag or a measured input, so it must not matter.
        rates = x[: self.layout.modes.start].copy()
        rates[self.layout.states] = x[self.layout.rates]
        rates[self.layout.time] = 1.0
        rates[self.layout.highest] = rates[self.layout.parameters] = 0.0
        sizes = np.abs(rates)
        if self.of_highest:
            matrix = np.nan_to_num(self.equations.jacobian(x))
            inverse = invert(matrix[:, self.layout.highest])
            rates[self.layout.highest] = -inverse @ matrix @ rates
            sizes[self.layout.highest] = np.abs(inverse) @ np.abs(matrix) @ sizes
        return rates, sizes
