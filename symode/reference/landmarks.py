"""Times that a solver must not step over: the rows of inputs, the centres and peaks of pulses."""

from collections.abc import Callable, Iterator

import numpy as np
import sympy as sp

from symode.compiler.runtime.dynamics import Dynamics
from symode.compiler.runtime.numeric import Numeric, partial
from symode.reference.path import Path
from symode.system.records import Array

_GRID = 8192
# Around each centre the search goes on at distances that halve this often, down to the precision of a float.
_HALVINGS = 50
# A function with more landmarks than this oscillates, and step-size control follows it without help.
_MOST = 1000
# With more kinds of pulse in the states than this, looking for them costs more than the solve.
_MOST_PULSES = 20


def landmarks(dynamics: Dynamics, parameters: Array) -> Array:
    """Increasing times strictly inside the span.

    However narrow a pulse is, some inner expression passes through zero or turns at its centre, as `t - t0` does in
    exp(-((t - t0)/w)^2). Those places are found on a coarse grid, and the turning points of the whole near them.
    """
    system = dynamics.model.system
    first, last = system.span
    fixed = {system.time, *(parameter.symbol for parameter in system.parameters)}
    expressions = [equation.expression for equation in system.equations] + [*dynamics.histories.expressions]
    expressions += [event.crossing for event in system.events if event.crossing is not None]
    expressions += [sample.expression for condition in system.conditions for sample in condition.samples]
    forcings = {part for expression in expressions for part in _forcings(expression, system.time, fixed)}
    inner = {argument for forcing in forcings for argument in _inner(forcing) if argument.has(system.time)}

    def zeros(expression: sp.Expr, grid: Array) -> Array:
        if not expression.has(system.time):
            return np.empty(0)
        function = Numeric([expression], [system.time, *(parameter.symbol for parameter in system.parameters)])

        def signs(times: Array) -> Array:
            return np.asarray(np.sign(function(np.vstack([times, np.outer(parameters, np.ones_like(times))]))[0]))

        return _zeros(signs, grid)

    found = [np.empty(0), *(measured.times for measured in system.inputs)]
    if inner:
        grid = np.linspace(first, last, _GRID)
        centres = [zeros(e, grid) for argument in inner for e in (argument, partial(argument, system.time))]
        ladder = (last - first) * np.outer([-1, 1], 0.5 ** np.arange(_HALVINGS)).ravel()
        near = np.add.outer(np.concatenate([[first, last], *centres]), ladder).ravel()
        near = np.unique(near.clip(first, last))
        found += centres + [zeros(partial(forcing, system.time), near) for forcing in forcings if any(_inner(forcing))]
    times = np.unique(np.concatenate(found))
    times = times[(times > first + dynamics.nudge) & (times < last - dynamics.nudge)]
    return np.asarray(times[np.diff(times, prepend=first) > dynamics.nudge])


def pulse_finder(dynamics: Dynamics) -> Callable[[Path], Array]:
    """A function that gives the times at which a solution passes the centre of a pulse in its own states."""
    model = dynamics.model
    functions = sp.Tuple(*model.equations).atoms(sp.exp, sp.sech, sp.cosh)
    inner = {f.args[0] for f in functions if not isinstance(f, sp.exp)}
    inner |= {p.base for f in functions for p in f.atoms(sp.Pow) if p.exp.is_even and p.exp.is_positive}
    states = set(model.states)
    known = {*states, model.system.time, *(parameter.symbol for parameter in model.system.parameters)}
    offsets = Numeric([e for e in inner if e.free_symbols & states and e.free_symbols <= known], model.columns)

    def centres(path: Path) -> Array:
        if not 0 < offsets.shape[0] <= _MOST_PULSES:
            return np.empty(0)
        found = [
            _zeros(lambda times, i=i: np.sign(offsets(path.states(times))[i]), path.times)  # type: ignore[misc]
            for i in range(offsets.shape[0])
        ]
        return np.concatenate(found)

    return centres


def _zeros(signs: Callable[[Array], Array], grid: Array) -> Array:
    """Where a function changes its sign between the points of a grid."""
    side = signs(grid)
    grid, side = grid[np.abs(side) == 1], side[np.abs(side) == 1]
    changes = np.flatnonzero(side[1:] != side[:-1])
    if not 0 < len(changes) <= _MOST:
        return np.empty(0)
    low, high = grid[changes], grid[changes + 1]
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        before = signs(middle) == side[changes]
        low, high = np.where(before, middle, low), np.where(before, high, middle)
    return np.asarray(high)


def _forcings(node: sp.Basic, time: sp.Symbol, fixed: set[sp.Symbol]) -> Iterator[sp.Expr]:
    """The largest terms and factors that depend on time but not on the solution."""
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
    """The arguments of functions, the bases of powers and the differences that are compared."""
    for node in sp.preorder_traversal(forcing):
        if node.is_Relational:
            yield node.lhs - node.rhs
        elif node.is_Pow or (isinstance(node, sp.Function) and not isinstance(node, sp.sin | sp.cos)):
            yield from (argument for argument in node.args if isinstance(argument, sp.Expr))
