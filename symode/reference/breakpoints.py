"""Times that a solver must not step over: the rows of inputs, the centres and peaks of pulses."""

from collections.abc import Callable, Iterator

import numpy as np
import sympy as sp

from symode.compiler.runtime.dynamics import Dynamics
from symode.compiler.runtime.evaluator import Evaluator
from symode.reference.result import GaveUp
from symode.reference.trajectory import Trajectory
from symode.system.calculus import partial_derivative
from symode.system.records import Array

_GRID = 8192
# Around each centre the search goes on at distances that halve this often, down to the precision of a float.
_HALVINGS = 50
# A call costs far more than a further time in it, so a bracket is cut into many parts at once.
_HALVINGS_AT_ONCE = 5
# A function with more zeros than this oscillates, and step-size control follows it without help.
_MOST_ZEROS = 1000
# Switches are looked for at so many times between two given ones, and narrowed down at about so many in all at once.
_SWITCH_SAMPLES = 3
_SWITCH_POINTS = 500
# With more kinds of pulse in the states than this, looking for them costs more than the solve.
_MOST_PULSES = 20


def breakpoints(dynamics: Dynamics, parameters: Array) -> Array:
    """Find the times strictly inside the span that are known before solving, in increasing order."""
    system = dynamics.model.system
    first, last = system.span
    times = np.unique(np.concatenate([_pulse_times(dynamics, parameters), *(m.times for m in system.inputs)]))
    times = times[(times > first + dynamics.nudge) & (times < last - dynamics.nudge)]
    return np.asarray(times[np.diff(times, prepend=first) > dynamics.nudge])


def switch_times(dynamics: Dynamics, parameters: Array, times: Array) -> Array:
    """Find all the times at which switches change that depend on time alone, searching between increasing `times`."""
    first, last = dynamics.model.system.span
    finer = np.linspace(times[:-1], times[1:], _SWITCH_SAMPLES, endpoint=False).ravel()
    # Each row is a bracket, with its subdivisions.
    brackets = np.union1d(finer, np.linspace(first, last, _GRID))[None]
    while True:
        x = dynamics.point(brackets.ravel(), parameters)
        dynamics.set_modes(x)
        modes = x[dynamics.layout.modes].reshape(-1, *brackets.shape)
        row, column = np.nonzero((modes[..., 1:] != modes[..., :-1]).any(axis=0))
        low = brackets[row, column]
        high = brackets[row, column + 1]
        if len(low) > len(times):
            raise GaveUp("there are more switches than times to compare at")
        if (high - low <= 2 * np.spacing(max(abs(first), abs(last)))).all():
            return np.asarray(high)
        brackets = np.linspace(low, high, 3 + _SWITCH_POINTS // len(low), axis=1)


def _pulse_times(dynamics: Dynamics, parameters: Array) -> Array:
    """Find the centres and the peaks of the pulses in the terms that depend on time alone.

    However narrow a pulse is, some inner expression passes through zero or turns at its centre, as `t - t0` does in
    exp(-((t - t0)/w)^2). Those places are found on a coarse grid, and the turning points of the whole near them.
    """
    system = dynamics.model.system
    first, last = system.span
    known = [system.time, *(parameter.symbol for parameter in system.parameters)]
    expressions = [equation.expression for equation in system.equations]
    expressions += dynamics.histories.expressions
    expressions += [guard for event in system.events for guard in event.guards]
    expressions += [sample.expression for condition in system.conditions for sample in condition.samples]
    forcings = {part for expression in expressions for part in _forcings(expression, system.time, set(known))}
    inner = {argument for forcing in forcings for argument in _inner(forcing) if argument.has(system.time)}
    if not inner:
        return np.empty(0)

    def zeros(expression: sp.Expr, grid: Array) -> Array:
        if not expression.has(system.time):
            return np.empty(0)
        function = Evaluator([expression], known)
        return _zeros(lambda times: function(np.vstack([times, np.outer(parameters, np.ones_like(times))])), 0, grid)

    grid = np.linspace(first, last, _GRID)
    centres = [zeros(argument, grid) for argument in inner]
    centres += [zeros(partial_derivative(argument, system.time), grid) for argument in inner]
    offsets = (last - first) * np.outer([-1, 1], 0.5 ** np.arange(_HALVINGS)).ravel()
    near = np.add.outer(np.concatenate([[first, last], *centres]), offsets)
    near = np.unique(near.clip(first, last))
    peaks = [zeros(partial_derivative(forcing, system.time), near) for forcing in forcings if any(_inner(forcing))]
    return np.concatenate(centres + peaks)


class StatePulses:
    """The pulses whose argument holds a state, such as exp(-((x - 6)/w)^2). Only a solution shows when they come."""

    def __init__(self, dynamics: Dynamics) -> None:
        model = dynamics.model
        functions = sp.Tuple(*model.equations).atoms(sp.exp, sp.sech, sp.cosh)
        inner = {f.args[0] for f in functions if not isinstance(f, sp.exp)}
        inner |= {p.base for f in functions for p in f.atoms(sp.Pow) if p.exp.is_even and p.exp.is_positive}
        states = set(model.states)
        known = {*states, model.system.time, *(parameter.symbol for parameter in model.system.parameters)}
        # Each is zero at the centre of a pulse.
        self.offsets = Evaluator(
            [e for e in inner if e.free_symbols & states and e.free_symbols <= known], model.columns
        )

    def centres(self, trajectory: Trajectory) -> Array:
        """Find the times at which a solution passes the centre of one of these pulses."""
        count = self.offsets.shape[0]
        if not 0 < count <= _MOST_PULSES:
            return np.empty(0)

        def offsets(times: Array) -> Array:
            return self.offsets(trajectory.points(times, solved=False))

        return np.concatenate([_zeros(offsets, row, trajectory.times) for row in range(count)])


def _zeros(function: Callable[[Array], Array], row: int, grid: Array) -> Array:
    """Find where one row of a function, (n,) times to (rows, n), changes its sign on a grid."""
    side = np.sign(function(grid)[row])
    has_sign = np.abs(side) == 1
    grid = grid[has_sign]
    side = side[has_sign]
    changes = np.flatnonzero(side[1:] != side[:-1])
    if not 0 < len(changes) <= _MOST_ZEROS:
        return np.empty(0)
    low = grid[changes]
    high = grid[changes + 1]
    each = np.arange(len(changes))
    for _ in range(_HALVINGS // _HALVINGS_AT_ONCE):
        cuts = np.linspace(low, high, 2**_HALVINGS_AT_ONCE + 1, axis=1)
        is_before = np.sign(function(cuts[:, 1:-1].ravel())[row]).reshape(len(each), -1) == side[changes, None]
        passed = np.logical_and.accumulate(is_before, axis=1).sum(axis=1)
        low = cuts[each, passed]
        high = cuts[each, passed + 1]
    return np.asarray(high)


def _forcings(node: sp.Basic, time: sp.Symbol, fixed: set[sp.Symbol]) -> Iterator[sp.Expr]:
    """Yield the largest terms and factors that depend on time but not on the solution."""
    if time not in node.free_symbols:
        return
    if isinstance(node, sp.Expr) and not node.is_Add and node.free_symbols <= fixed:
        yield node
        return
    parts = node.args
    if node.is_Mul:
        yield from _forcings(sp.Mul(*(part for part in parts if part.free_symbols <= fixed)), time, fixed)
        parts = [part for part in parts if not part.free_symbols <= fixed]
    for part in parts:
        yield from _forcings(part, time, fixed)


def _inner(forcing: sp.Expr) -> Iterator[sp.Expr]:
    """Yield the arguments of functions, the bases of powers and the differences that are compared."""
    for node in sp.preorder_traversal(forcing):
        if node.is_Relational:
            yield node.lhs - node.rhs
        elif node.is_Pow or (isinstance(node, sp.Function) and not isinstance(node, sp.sin | sp.cos)):
            yield from (argument for argument in node.args if isinstance(argument, sp.Expr))
