"""A model as NumPy functions of a point x, a vector of `model.columns`.

Times, modes and highest derivatives can also be set for many points at once, (columns, points).
"""

from functools import cached_property, lru_cache

import numpy as np
import sympy as sp

from symode.compiler.analysis.probes import concrete, random_points
from symode.compiler.model import Model
from symode.compiler.runtime.evaluator import Evaluator
from symode.compiler.runtime.explicit import explicit_formulas
from symode.compiler.runtime.newton import find_root, invert, newton
from symode.compiler.source_map import extent_of
from symode.system.calculus import partial_derivative
from symode.system.records import Array, jet

# A fraction of the span: far enough to leave a singular point or a switch, near enough to change nothing else.
_NUDGE = 1e-12

# Linear equations are solved together from this many points on, in batches with about this many entries.
_FEW_POINTS = 32
_MOST_ENTRIES = 2_000_000


class Dynamics:
    """Solves a model's equations for the highest derivatives. `layout` addresses the parts of a point."""

    def __init__(self, model: Model) -> None:
        system = model.system
        layout = model.layout
        self.model = model
        self.layout = layout

        self.equations = Evaluator(concrete(model.equations, system), model.columns, self.layout.jets.stop)
        self.constraints = Evaluator(concrete(model.constraints, system), model.columns, self.layout.jets.stop)
        self.arguments = Evaluator(concrete([switch.argument for switch in model.switches], system), model.columns)
        self.staircase = np.array([switch.staircase for switch in model.switches], dtype=bool)
        self.nudge = max(_NUDGE * extent_of(system), 4 * float(np.spacing(np.abs(system.span).max())))
        self._inverse = (b"", np.empty((0, 0)))

    @cached_property
    def explicit(self) -> Evaluator | None:
        """The highest derivatives as formulas, where each stands alone and linearly in one equation."""
        return explicit_formulas(self.model, self.equations.expressions)

    @cached_property
    def linear(self) -> bool:
        """Whether the equations are linear in the highest derivatives."""
        return self.explicit is not None or self.equations.linear_in(self.model.highest)

    @cached_property
    def implicit_switches(self) -> bool:
        """Whether modes and highest derivatives depend on one another."""
        return any(not switch.argument.free_symbols.isdisjoint(self.model.highest) for switch in self.model.switches)

    @cached_property
    def histories(self) -> Evaluator:
        """The lags, at a time when they reach back before the span."""
        system = self.model.system
        curves = {history.name: history.expression for history in system.histories}
        earlier = [partial_derivative(curves.get(lag.variable, sp.nan), system.time, lag.order) for lag in system.lags]
        shifted = [
            e.xreplace({system.time: system.time - lag.delay}) for e, lag in zip(earlier, system.lags, strict=True)
        ]
        return Evaluator(shifted, self.model.columns)

    @cached_property
    def guesses(self) -> tuple[list[int], Evaluator]:
        """The columns for which the user gave a first guess, and its values."""
        system = self.model.system
        curves = {guess.name: guess.expression for guess in system.guesses}
        pairs = zip(system.variables, self.model.orders, strict=True)
        wanted = [(name, k) for name, top in pairs if name in curves for k in range(top + 1)]
        values = Evaluator([partial_derivative(curves[name], system.time, k) for name, k in wanted], self.model.columns)
        return [self.layout.column[jet(name, k)] for name, k in wanted], values

    def point(self, time: float | Array, parameters: Array) -> Array:
        """Make a point, or one for each time, whose jets, lags and modes are still zero."""
        x = np.zeros((len(self.layout.column), *np.shape(time)))
        x[self.layout.parameters].T[...] = parameters
        self.set_time(x, time)
        return x

    def set_time(self, x: Array, time: float | Array) -> None:
        x[self.layout.time] = time
        for j, measured in enumerate(self.model.system.inputs, self.layout.inputs.start):
            x[j] = np.interp(time, measured.times, measured.values)

    def modes_of(self, arguments: Array) -> Array:
        """Return the modes for the switches' arguments, (switches,) or (switches, points)."""
        return np.where(self.staircase, np.floor(arguments.T), np.heaviside(arguments.T, 0.5)).T

    def set_modes(self, x: Array) -> None:
        """Set the modes from their arguments. Each pass settles one more level of nesting."""
        for _ in self.model.switches:
            modes = np.nan_to_num(self.modes_of(self.arguments(x)))
            if np.array_equal(modes, x[self.layout.modes]):
                return
            x[self.layout.modes] = modes

    def solve(self, x: Array) -> None:
        """Set the highest derivatives, NaN if there are none. Those in `x` start the search; modes are held fixed."""
        if self.explicit is not None:
            x[self.layout.highest] = self.explicit(x)
        elif self.constant_mass is not None:
            x[self.layout.highest] = 0.0
            x[self.layout.highest] = -self._constant_inverse @ self.equations(x)
        elif x.ndim == 2:
            size = 1 + _MOST_ENTRIES // self.equations.count**2
            for first in range(0, x.shape[1], size):
                batch = x[:, first : first + size]
                if not (self.linear and batch.shape[1] >= _FEW_POINTS and self._solve_together(batch)):
                    for point in batch.T:
                        self.solve(point)
        elif self.linear:
            x[self.layout.highest] = 0.0
            mass = self.equations.jacobian(x)[:, self.layout.highest]
            x[self.layout.highest] = -self._invert(mass) @ self.equations(x)
        else:
            x[self.layout.highest] = np.where(np.isfinite(x[self.layout.highest]), x[self.layout.highest], 0.0)
            if not find_root([self.equations], x, self.layout.highest):
                x[self.layout.highest] = np.nan

    @cached_property
    def _leading(self) -> tuple[list[int], list[int], Evaluator]:
        """The derivatives by the highest derivatives that are not zero: their equations, variables and values."""
        first = self.layout.highest.start
        partials = {
            key: value for key, value in self.equations.partials.items() if first <= key[1] < self.layout.highest.stop
        }
        values = Evaluator(list(partials.values()), self.model.columns)
        return [row for row, _ in partials], [column - first for _, column in partials], values

    @cached_property
    def constant_mass(self) -> Array | None:
        """The Jacobian (equations, variables) by the highest derivatives, if it is constant."""
        rows, columns, values = self._leading
        if not all(value.is_number for value in values.expressions):
            return None
        matrix = np.zeros((self.equations.count,) * 2)
        matrix[rows, columns] = values(np.zeros(self.layout.size))
        return matrix

    @cached_property
    def _constant_inverse(self) -> Array:
        assert self.constant_mass is not None
        return self._invert(self.constant_mass)

    def _solve_together(self, x: Array) -> bool:
        """Solve linear equations at many points (columns, points) at once, and say whether all have a solution."""
        count = self.equations.count
        rows, columns, values = self._leading
        x[self.layout.highest] = 0.0
        matrices = np.zeros((x.shape[1], count, count))
        matrices[:, rows, columns] = values(x).T
        try:
            x[self.layout.highest] = -np.linalg.solve(matrices, self.equations(x).T[..., None])[..., 0].T
        except np.linalg.LinAlgError:
            return False
        return bool(np.isfinite(x[self.layout.highest]).all())

    def settle(self, x: Array) -> None:
        """Set both the modes and the highest derivatives."""
        self.set_modes(x)
        self.solve(x)
        if not self.implicit_switches:
            return
        for _ in range(len(self.model.switches) + 1):
            before = x[self.layout.modes].copy()
            self.set_modes(x)
            if np.array_equal(before, x[self.layout.modes]):
                return
            self.solve(x)

    def sensitivity(self, x: Array) -> Array:
        """Differentiate the highest derivatives by the states, (highest, states), at a solved point."""
        if self.explicit is not None:
            return self.explicit.jacobian(x)
        matrix = self.equations.jacobian(x)
        return -self._invert(matrix[:, self.layout.highest]) @ matrix[:, self.layout.states]

    def rate_jacobian(self, x: Array) -> Array:
        """Return the Jacobian (states, states) of the first-order system at a solved point."""
        return np.vstack([np.eye(self.layout.states.stop), self.sensitivity(x)])[self.layout.rates]

    def project(self, x: Array) -> bool:
        """Move the states onto the constraints, and say whether that succeeded."""
        return find_root([self.constraints], x, self.layout.states)

    def absorb_impulse(self, x: Array) -> bool:
        """Make the states jump as they must where a switch has moved the constraints, and say whether they can.

        The differentiated equations then hold an impulse. It passes through the inverse system Jacobian to the highest
        derivatives, and so moves the states just below them: a circuit's capacitors keep their charges.
        """
        counts = np.array(self.model.differentiations)
        last = np.cumsum(counts)[counts > 0] - 1
        responses = self._invert(self.equations.jacobian(x)[:, self.layout.highest])[:, counts > 0]
        directions = np.vstack([np.zeros((self.layout.states.stop, len(last))), responses])[self.layout.rates]

        def after(impulses: Array) -> Array:
            return np.concatenate([x[self.layout.states] + directions @ impulses, x[self.layout.states.stop :]])

        impulses = newton(
            lambda impulses: self.constraints(after(impulses))[last],
            lambda impulses: self.constraints.jacobian(after(impulses))[last, self.layout.states] @ directions,
            np.zeros(len(last)),
        )
        if impulses is not None:
            x[:] = after(impulses)
        return impulses is not None

    def singular_at(self, time: float) -> bool:
        """Tell whether at this time, whatever the state, a coefficient has a pole or a leading one vanishes."""
        if self._is_autonomous:
            return False
        there = self._probes.copy()
        self.set_time(there.T, time)
        with np.errstate(all="ignore"):
            return not any(map(self._regular, there)) and any(map(self._regular, self._probes))

    @cached_property
    def _is_autonomous(self) -> bool:
        clocks = self.model.columns[self.layout.time : self.layout.inputs.stop]
        return not any(equation.has(*clocks) for equation in self.equations.expressions)

    @cached_property
    def _probes(self) -> Array:
        return random_points(self.model, 4)

    def _regular(self, x: Array) -> bool:
        if self.explicit is not None:
            return bool(np.isfinite(self.explicit(x)).all())
        leading = self.equations.jacobian(x)[:, self.layout.highest]
        return bool(np.isfinite(self.equations(x)).all() and leading.any(axis=0).all() and leading.any(axis=1).all())

    def _invert(self, matrix: Array) -> Array:
        # A mass matrix often stays the same from call to call.
        key, inverse = self._inverse
        if key != (fresh := matrix.tobytes()):
            inverse = invert(matrix) if np.isfinite(matrix).all() else np.full_like(matrix, np.nan)
            self._inverse = (fresh, inverse)
        return inverse


@lru_cache(maxsize=8)
def dynamics_of(model: Model) -> Dynamics:
    """Return the model's dynamics, lowered once for all who need them."""
    return Dynamics(model)
