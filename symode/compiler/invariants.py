"""Check, at random states, that the equations conserve each invariant."""

from dataclasses import replace

import numpy as np

from symode.compiler.dynamics import dynamics_of
from symode.compiler.model import Model
from symode.compiler.newton import invert, newton
from symode.compiler.numeric import Numeric
from symode.compiler.probes import random_points
from symode.compiler.start import initial_point
from symode.compiler.switches import smooth
from symode.errors import ProblemError, Unsolvable
from symode.problem.system import Array

_POINTS = 16
# An invariant's rate, relative to the terms that should cancel in it. A false one must exceed this at two points,
# since one may be ill-conditioned.
_CONSERVED = 1e-11
_WITNESSES = 2


def check_invariants(model: Model) -> None:
    """Raise ProblemError at the first invariant that the equations do not conserve."""
    system = model.system
    if not system.invariants or system.unknown_terms:
        return
    check = _Check(model)
    points = random_points(check.model, _POINTS)
    drifts = check.drifts(points)
    failing = np.flatnonzero((drifts > _CONSERVED).sum(axis=0) >= _WITNESSES)
    if failing.size and model.origin is not None:
        # Conserved only at the value that it starts with, like S + I + R when births are mu*N, is conserved too.
        on_level = check.drifts(points, check.initial_values(points[0]))
        if len(on_level) > _WITNESSES:
            failing = failing[(on_level[:, failing] > _CONSERVED).sum(axis=0) >= _WITNESSES]
    if failing.size:
        invariant = system.invariants[failing[0]]
        name = f" '{invariant.name}'" if invariant.name else ""
        raise ProblemError(
            f"the equations do not conserve the invariant{name}: it changes along their solutions. Check its signs and "
            "factors, or remove it if the system is damped or driven.",
            invariant.place,
        )


class _Check:
    def __init__(self, model: Model) -> None:
        self.original = model
        expressions, switches = smooth(model.system.invariants, model.switches)
        self.model = model if switches == model.switches else replace(model, switches=switches)
        self.dynamics = dynamics_of(self.model)
        self.invariants = Numeric(expressions, self.model.columns, self.dynamics.modes.start)
        self.equations = Numeric(model.equations, self.model.columns, self.dynamics.modes.start)
        self.of_highest = any(not e.free_symbols.isdisjoint(model.highest) for e in expressions)

    def initial_values(self, point: Array) -> Array:
        x = point.copy()
        try:
            start = initial_point(self.original, x[self.dynamics.parameters])
        except Unsolvable:
            return np.full(self.invariants.shape[0], np.nan)
        x[: len(start)] = start
        self.dynamics.set_modes(x)
        return self.invariants(x)

    def drifts(self, points: Array, levels: Array | None = None) -> Array:
        """Relative rates (usable points, invariants), on the constraints and, if given, at these levels."""
        dynamics, found = self.dynamics, []
        for x in points.copy():
            dynamics.set_modes(x)
            if levels is not None and not self._move_to(levels, x):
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
        """The time derivative of each column but the modes, and the size of the terms in it."""
        dynamics = self.dynamics
        # Nothing is known of the rate of a lag or a measured input, so it must not matter.
        rates = x[: dynamics.modes.start].copy()
        rates[dynamics.states], rates[dynamics.time] = x[dynamics.rates], 1.0
        rates[dynamics.highest] = rates[dynamics.parameters] = 0.0
        sizes = np.abs(rates)
        if self.of_highest:
            matrix = np.nan_to_num(self.equations.jacobian(x))
            inverse = invert(matrix[:, dynamics.highest])
            rates[dynamics.highest] = -inverse @ matrix @ rates
            sizes[dynamics.highest] = np.abs(inverse) @ np.abs(matrix) @ sizes
        return rates, sizes

    def _move_to(self, levels: Array, x: Array) -> bool:
        dynamics = self.dynamics
        blocks = (self.invariants, self.equations, dynamics.constraints)

        def residual(jets: Array) -> Array:
            x[dynamics.jets] = jets
            dynamics.set_modes(x)
            return np.concatenate([self.invariants(x) - levels, self.equations(x), dynamics.constraints(x)])

        def jacobian(jets: Array) -> Array:
            residual(jets)
            return np.vstack([block.jacobian(x)[:, dynamics.jets] for block in blocks])

        root = newton(residual, jacobian, x[dynamics.jets].copy())
        if root is not None:
            x[dynamics.jets] = root
        return root is not None
