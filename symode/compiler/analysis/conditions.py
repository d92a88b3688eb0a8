"""Sort the conditions into those that determine the solution and those that are only checked against it."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import sympy as sp

from symode.compiler.analysis.elimination import RowSpace, augment
from symode.compiler.analysis.probes import random_points, stated_values, time_of
from symode.compiler.model import Model
from symode.compiler.passes.reduction import match_highest, signature
from symode.compiler.runtime.dynamics import Dynamics
from symode.compiler.runtime.evaluator import Evaluator
from symode.errors import ProblemError
from symode.system.records import Condition, Parameter, Sample, jet

# The number of missing conditions that a message names.
_NAMED = 6


def sort_conditions(model: Model) -> Model:
    """Return the model with its `origin`, `conditions` and `surplus`."""
    system = model.system
    sought = () if system.experiments else system.unknowns
    freedom = len(model.states) - len(model.constraints)
    geometry = _Geometry(model, sought)
    states = set(model.states)
    # A condition on states goes before one on what the equations derive from them.
    ordered = sorted(system.conditions, key=lambda c: any(sample.expression not in states for sample in c.samples))
    by_time: dict[float | None, list[Condition]] = {system.span[0]: []}
    for condition in ordered:
        by_time.setdefault(time_of(condition), []).append(condition)

    for time, conditions in by_time.items():
        if time is not None and not sought and len(conditions) >= freedom:
            selection = _Selection(geometry, freedom, local=True)
            if selection.offer(conditions):
                return _sorted_model(model, time, selection.chosen)
    selection = _Selection(geometry, freedom + len(sought), local=False)
    if not selection.offer(ordered):
        raise _missing(selection, freedom)
    return _sorted_model(model, None, selection.chosen)


def other_choices(model: Model) -> Iterator[Model]:
    """Yield a boundary problem with each surplus condition in place of each chosen one, the last first.

    Only a solve shows whether a choice leaves a mode free, as two slopes do with the level of u'' = f.
    """
    geometry = _Geometry(model, () if model.system.experiments else model.system.unknowns)
    for surplus in model.surplus:
        for dropped in reversed(model.conditions):
            selection = _Selection(geometry, len(model.conditions), local=False)
            if selection.offer([surplus, *(kept for kept in model.conditions if kept is not dropped)]):
                yield _sorted_model(model, None, selection.chosen)


def _sorted_model(model: Model, origin: float | None, chosen: Sequence[Condition]) -> Model:
    taken = set(map(id, chosen))
    conditions = tuple(c for c in model.system.conditions if id(c) in taken)
    surplus = tuple(c for c in model.system.conditions if id(c) not in taken)
    return replace(model, origin=origin, conditions=conditions, surplus=surplus)


class _Geometry:
    """What each condition says, to first order, about the jets at its times and about the `sought` constants."""

    def __init__(self, model: Model, sought: Sequence[Parameter]) -> None:
        self.model = model
        self.sought = sought
        self.dynamics = Dynamics(model)
        self.layout = self.dynamics.layout
        self.states = set(model.states)

    @cached_property
    def points(self) -> np.ndarray:
        return random_points(self.model, 6)

    def gradient(self, condition: Condition) -> dict[Hashable, float]:
        """Differentiate a condition, at a generic point, by its samples and by the sought constants."""
        keys: list[Hashable] = [
            (s.start, s.expression) if s.end is None else (s.start, s.end, s.expression) for s in condition.samples
        ]
        sought = [unknown.symbol for unknown in self.sought]
        if len(keys) == 1 and condition.expression.free_symbols.isdisjoint(sought):
            return {keys[0]: 1.0}
        columns = [sample.symbol for sample in condition.samples] + [p.symbol for p in self.model.system.parameters]
        point = np.concatenate([np.linspace(0.37, 0.83, len(keys)), self.points[0, self.layout.parameters]])
        keys += sought
        (row,) = Evaluator([condition.expression], columns, len(keys)).rows(point)
        return {keys[j]: entry if np.isfinite(entry) else 1.0 for j, entry in row.items()}

    def relations(self, time: float) -> list[dict[Hashable, float]]:
        """Linearise the constraints and the equations at a time, if possible where the conditions put the state."""
        dynamics = self.dynamics
        system = self.model.system
        there = self.points[0].copy()
        dynamics.set_time(there, time)
        local = [condition for condition in system.conditions if time_of(condition) == time]
        for symbol, value in stated_values(system, local, there[self.layout.parameters]).items():
            if symbol in self.layout.column:
                there[self.layout.column[symbol]] = value
        small = self.points.copy()
        small[:, self.layout.jets] *= 1e-3
        for point in (there, *self.points, *small):
            rows = dynamics.constraints.rows(point) + dynamics.equations.rows(point)
            space: RowSpace[int] = RowSpace()
            if all(np.isfinite(list(row.values())).all() and space.add(row) for row in rows):
                break
        return [{(time, self.model.jets[j]): entry for j, entry in row.items()} for row in rows]

    def influences(self, condition: Condition) -> Iterator[Hashable]:
        """Yield the states and sought constants that can move a condition, the nearest first."""
        system = self.model.system
        expressions = [condition.expression, *(sample.expression for sample in condition.samples)]
        seen: set[int] = set()
        for expression in expressions:
            yield from (unknown.symbol for unknown in self.sought if expression.has(unknown.symbol))
            for j in sorted({self._variable[s] for s in expression.free_symbols if s in self._variable} - seen):
                seen.add(j)
                yield from (jet(system.variables[j], k) for k in range(self.model.orders[j]))
                expressions.append(self._equation[j])

    @cached_property
    def _variable(self) -> dict[sp.Symbol, int]:
        system = self.model.system
        symbols = [*self.model.jets, *(s.expression for c in system.conditions for s in c.samples if s.end is None)]
        return {symbol: j for symbol, row in zip(symbols, signature(system, symbols), strict=True) for j in row}

    @cached_property
    def _equation(self) -> dict[int, sp.Expr]:
        # A switch passes on the influence of whatever is in its argument.
        equations = list(self.model.equations)
        for switch in reversed(self.model.switches):
            held = sp.Tuple(*switch.argument.free_symbols)
            equations = [sp.Tuple(e, held) if e.has(switch.mode) else e for e in equations]
        return {j: equations[i] for j, i in match_highest(self.model).items()}


class _Selection:
    """Up to `needed` independent conditions, taken as they are offered. `local` ones all hold at one time."""

    def __init__(self, geometry: _Geometry, needed: int, local: bool) -> None:
        self.geometry = geometry
        self.needed = needed
        self.local = local
        self.chosen: list[Condition] = []
        self.space: RowSpace[Hashable] = RowSpace()
        self.related: set[float] = set()
        self.owners: dict[Hashable, int] = {}

    def offer(self, conditions: Sequence[Condition]) -> bool:
        """Take what is useful of these, and say whether the selection is complete."""
        for condition in conditions:
            if len(self.chosen) < self.needed:
                self._consider(condition)
        return len(self.chosen) == self.needed

    def _consider(self, condition: Condition) -> None:
        geometry = self.geometry
        points = [sample for sample in condition.samples if sample.end is None]
        # A derivative above the equations' own order can only be checked.
        sampled = {symbol for sample in condition.samples for symbol in sample.expression.free_symbols}
        if not sampled <= geometry.dynamics.layout.column.keys():
            return
        for sample in points:
            derived = geometry.model.constraints or sample.expression not in geometry.states
            if derived and sample.start not in self.related:
                self.related.add(sample.start)
                for row in geometry.relations(sample.start):
                    self.space.add(row)
        gradient = geometry.gradient(condition)
        if gradient in self.space:
            return
        self.chosen.append(condition)
        if self.local or self._has_own_freedom():
            self.space.add(gradient)
        else:
            self.chosen.pop()

    def _has_own_freedom(self) -> bool:
        """Match the newest condition with a state or a sought constant that can move it, if one is left."""
        newest = len(self.chosen) - 1
        return augment(newest, lambda index: self.geometry.influences(self.chosen[index]), self.owners) is None


def _missing(selection: _Selection, freedom: int) -> ProblemError:
    """Word the error for an incomplete selection, with conditions that would complete it."""
    geometry = selection.geometry
    given = len(selection.chosen)
    model = geometry.model
    system = geometry.model.system
    if given == freedom and geometry.sought:
        unknown = next((u for u in geometry.sought if u.symbol not in selection.owners), geometry.sought[-1])
        return ProblemError(
            f"nothing determines the unknown '{unknown.name}'. Add data (data: FILE.csv), or one more condition.",
            unknown.place,
        )

    singular = [end for end in system.span if geometry.dynamics.singular_at(end)]
    used = [sample.start for condition in selection.chosen for sample in condition.samples]
    # At a singular end it is the slope that a bounded solution fixes.
    second_order = [name for name, order in zip(system.variables, model.orders, strict=True) if order > 1]
    slopes = [(end, jet(name, 1)) for end in singular for name in second_order]
    states = [(time, state) for time in dict.fromkeys([*used, *system.span]) for state in model.states]
    for time, state in slopes + states:
        sample = Sample(state, state, time)
        selection.offer([Condition(state, (sample,), system.equations[0].place)])
    suggested = [condition.samples[0] for condition in selection.chosen[given:]]
    names = ", ".join(f"{sample.expression}({sample.start:g})" for sample in suggested[:_NAMED])
    count = selection.needed - given
    missing = "a condition is" if count == 1 else f"{count} conditions are"
    needing = "the equations and unknowns" if geometry.sought else "the equations"
    # The hidden variables of memory terms come with their own conditions.
    hidden = sum(condition.place in {memory.place for memory in system.memories} for condition in selection.chosen)
    counted = f"{given - hidden} independent" if given < len(system.conditions) else str(given - hidden)
    verb = "is" if given - hidden == 1 else "are"
    message = f"{missing} missing: {needing} need {selection.needed - hidden}, and {counted} {verb} given."
    if names:
        message += f" Give {names}{', ...' if len(suggested) > _NAMED else '.'}"
    if names and system.experiments:
        message += f" To find a value from the data, write fit: {names.split(', ')[0]}."
    if slopes:
        message += f" At {system.time} = {singular[0]:g} the equations are singular: the slope there is usually 0."
    variable = next((j for sample in suggested for j in signature(system, [sample.expression])[0]), 0)
    return ProblemError(message, system.equations[match_highest(model)[variable]].place)
