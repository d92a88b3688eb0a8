"""The legs of a fit's span: the stretches between the switches and jumps whose times the unknowns cannot move.

Within a leg the equations are smooth, so a batch can march it. The legs are read off one solution of each experiment.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
import sympy as sp

from symode.compiler.model import Model
from symode.compiler.runtime.evaluator import Evaluator
from symode.failures import Unsolvable
from symode.system.records import Array
from symode.training.arrays import Indices, Mask
from symode.training.batch.equations import Equations
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.fit.descent import forward
from symode.training.fit.problem import FitProblem
from symode.training.fit.search.starts import first_unknowns

# Every experiment marches the legs of all. With more of them, single solves are quicker.
_MOST_LEGS = 16
_GLANCE_ACCURACY = 1e-2
# Edges this close, as a share of the span, are one.
_SAME_TIME = 1e-9


class Jump:
    """What an event does to the states. Its `arguments` are (states + parameters + time, members)."""

    def __init__(self, model: Model, event: int) -> None:
        changes = model.system.events[event].changes
        columns = _arguments_of_jumps(model)
        self.after = Evaluator([changes.get(state, state) for state in model.states], columns, len(columns) - 1)
        self._slopes = Evaluator(list(self.after.partials.values()), columns)

    def tangents(self, arguments: Array, before: Array, columns: Indices) -> Array:
        """Pass the derivatives `before` (states, members, columns), by the parameters in `columns`, across the jump."""
        after = np.zeros_like(before)
        for (row, column), slopes in zip(self.after.partials, self._slopes(arguments), strict=True):
            argument = before[column] if column < len(before) else columns == column - len(before)
            after[row] += slopes[:, None] * argument
        return after


_jump_of = lru_cache(maxsize=64)(Jump)


def _arguments_of_jumps(model: Model) -> list[sp.Symbol]:
    return [*model.states, *model.columns[model.layout.parameters], model.system.time]


@dataclass(frozen=True, eq=False)
class Leg:
    start: float
    end: float
    # (switches, experiments)
    modes: Array
    # What happens at the start, in its order, each with the experiments (experiments,) in which it does.
    jumps: Sequence[tuple[Jump, Mask]] = ()


def legs_of(problem: FitProblem, equations: Equations) -> list[Leg] | None:
    """Divide the span up to the last observation. Return None if the unknowns could move an edge."""
    model = problem.model
    start = model.system.span[0]
    end = float(problem.observed.times.max())
    if not (model.switches or model.system.events):
        return [Leg(start, end, np.zeros((0, len(problem.experiments))))]
    if not _has_fixed_edges(equations):
        return None
    unknowns = first_unknowns(problem)
    curves = []
    edges = np.array([start, end])
    for experiment in problem.experiments:
        try:
            curves.append(forward.solve(problem, experiment, unknowns, _GLANCE_ACCURACY, None).piecewise)
        except Unsolvable:
            problem.check_budget()
            return None
        own = curves[-1].edges[list(curves[-1].junctions)]
        # A jump at the very end would show in the last observation, and has no leg to start.
        if any(own.events and curves[-1].edges[k] == end for k, own in curves[-1].junctions.items()):
            return None
        edges = np.union1d(edges, own[np.abs(own[:, None] - edges).min(1) > _SAME_TIME * (end - start)])
        if len(edges) > _MOST_LEGS + 1:
            return None
    return [_leg(model, curves, *pair, _SAME_TIME * (end - start)) for pair in pairwise(edges.tolist())]


def _leg(model: Model, curves: Sequence[PiecewiseSolution], start: float, end: float, slack: float) -> Leg:
    """Read the modes and the jumps of one leg off the curve of each experiment."""
    modes = np.zeros((len(model.switches), len(curves)))
    fired = []
    for index, curve in enumerate(curves):
        if curve.modes is not None:
            modes[:, index] = curve.modes[curve.edges[1:-1].searchsorted((start + end) / 2)]
        here = [own for k, own in sorted(curve.junctions.items()) if abs(curve.edges[k] - start) <= slack]
        fired.append(tuple(event for junction in here for event in junction.events))
    jumps = [
        (_jump_of(model, event), np.array([own == events for own in fired]))
        for events in dict.fromkeys(fired)
        for event in events
    ]
    return Leg(start, end, modes, jumps)


def _has_fixed_edges(equations: Equations) -> bool:
    """Say whether all switches and events follow from the time and the constants of an experiment alone."""
    model = equations.model
    system = model.system
    arguments = set(_arguments_of_jumps(model))
    for event in system.events:
        values = sp.Tuple(*event.changes.values())
        if event.stop or not (event.changes.keys() <= set(model.states) and values.free_symbols <= arguments):
            return False
    fixed = set(model.columns[model.layout.known]) - {unknown.symbol for unknown in system.unknowns}
    # A constant that events set is a state without a rate.
    rates = dict(zip(model.highest, equations.rates, strict=True))
    for state, rate, first in zip(model.states, model.layout.rates, equations.start.expressions, strict=True):
        values = sp.Tuple(first, *(event.changes.get(state, first) for event in system.events))
        if rates.get(model.columns[rate]) == 0 and values.free_symbols <= fixed | {state}:
            fixed.add(state)
    edges = [switch.argument for switch in model.switches]
    edges += [time for event in system.events for time in (event.at, event.every, event.trigger) if time is not None]
    return not model.slides and sp.Tuple(*edges).free_symbols <= fixed
