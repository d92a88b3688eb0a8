"""The rewrite pass for sliding along a switch (Filippov, Differential Equations with Discontinuous Righthand Sides).

Where a switch pushes the solution back from both sides, the solution stays on the switch's surface g = 0. The equations
there are a blend of those on the two sides, w*above + (1 - w)*below, and the weight w is whatever keeps g' = 0.

For each surface that could hold the solution, the pass adds w as an algebraic variable:

    0 = g'       and the equations are blended,    where w*(1 - w) > 0
    0 = w + 1    and they are as stated,           elsewhere

Each case keeps its own condition true, so the switch on w*(1 - w) is a latch. An integrator closes it when the solution
is pushed back from both sides. It opens by itself when w reaches 0 or 1, and the solution leaves on that side.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import sympy as sp
from sympy.core.relational import Relational

from symode.compiler.model import Model
from symode.compiler.passes.editing import add_variables
from symode.compiler.passes.switches import smooth
from symode.compiler.source_map import Slide, with_source_map
from symode.errors import Place, ProblemError
from symode.system.calculus import isolate, time_derivative
from symode.system.records import Statement, System, jet
from symode.system.templates import templated
from symode.system.traversal import map_expressions

_JUMPS = (sp.Heaviside, sp.sign, sp.floor, sp.ceiling, Relational)
# The blend of one term triples with each surface that may cross the others, and grows by one term with a parallel one.
_MOST_DIRECTIONS = 4
_MOST_SURFACES = 24
# A jump with more operations than this is not expanded to see whether it vanishes.
_MOST_EXPANDED = 60
# The fields of a system that show the solution and do not determine it.
_SHOWN = ("outputs", "values", "plots", "experiments")


@dataclass(eq=False)
class _Surface:
    """Where the equations jump: at the zero of `argument` or, for a staircase, at each whole number."""

    argument: sp.Expr
    staircase: bool
    place: Place
    # The positions of the equations that jump there.
    equations: list[int] = field(default_factory=list)

    @property
    def direction(self) -> sp.Expr:
        """What parallel surfaces have in common. The solution is on at most one of them."""
        return _oriented(self.argument.as_coeff_Add()[1])[0]

    def sides(self, expression: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        """Return the limits of an expression on the surface, from below and from above."""
        limits = {node: self._limits(node) for node in expression.atoms(*_JUMPS) if _key(node) == self.key}
        if not self.staircase:
            vanishing = (node for node in expression.atoms(sp.Abs) if _oriented(node.args[0])[0] == self.argument)
            limits |= dict.fromkeys(vanishing, (sp.S.Zero, sp.S.Zero))
        below, above = (expression.xreplace({node: pair[side] for node, pair in limits.items()}) for side in (0, 1))
        return below, above

    @property
    def key(self) -> tuple[sp.Expr, bool]:
        return self.argument, self.staircase

    def _limits(self, node: sp.Basic) -> tuple[sp.Basic, ...]:
        if self.staircase:
            sign = 1 if isinstance(node, sp.floor) else -1
            lower = sp.floor(self.argument - sp.S.Half)
            return sign * lower, sign * (lower + 1)
        sign = _oriented(_argument(node))[1]
        zero = (0,) if isinstance(node, Relational) else ()
        return node.func(-sign, *zero), node.func(sign, *zero)


def slide_along_switches(system: System) -> System:
    """Give a weight to each switch that could push the solution back from both sides, and blend what it switches."""
    surfaces = _holding_surfaces(system)
    if not surfaces:
        return system
    weights = {surface: jet(f"[slide {number}]") for number, surface in enumerate(surfaces, 1)}
    latched = {surface: sp.Gt(weight * (1 - weight), 0, evaluate=False) for surface, weight in weights.items()}
    in_equations = _Blend(weights, latched)
    equations = tuple(replace(equation, expression=in_equations(equation.expression)) for equation in system.equations)
    # Where a slide ends, the weight that was trained may be just outside its range.
    in_results = _Blend(weights, {surface: weight > -sp.S.Half for surface, weight in weights.items()})
    shown: dict[str, Any] = {name: map_expressions(getattr(system, name), in_results) for name in _SHOWN}

    changed = replace(with_source_map(system), equations=equations, **shown)
    for surface, weight in weights.items():
        speed = time_derivative(surface.argument, system)
        step = (sp.floor if surface.staircase else sp.Heaviside)(surface.argument, evaluate=False)
        guess = Statement(sp.S.NegativeOne, surface.place, weight.name)
        changed = replace(
            changed, slides=(*changed.slides, Slide(weight, step, speed)), guesses=(*changed.guesses, guess)
        )
        equation = sp.Piecewise((speed, latched[surface]), (weight + 1, True), evaluate=False)
        changed = with_source_map(add_variables(changed, {weight.name: 0}, [Statement(equation, surface.place)]))
    return changed


class _Blend:
    """Rewrites expressions as their blend, under each surface's condition."""

    def __init__(self, weights: dict[_Surface, sp.Symbol], conditions: dict[_Surface, sp.Basic]) -> None:
        self.weights = weights
        self.conditions = conditions
        self.surfaces = {surface.key: surface for surface in weights}

    def __call__(self, expression: sp.Basic) -> sp.Basic:
        terms = {term: _surfaces_in(term, self.surfaces) for term in _jumping_terms(expression)}
        return expression.xreplace({term: self._cases(term, own) for term, own in terms.items() if own})

    def _cases(self, term: sp.Expr, surfaces: Sequence[_Surface]) -> sp.Expr:
        if not surfaces:
            return term
        first, *rest = surfaces
        crossing = [surface for surface in rest if surface.direction != first.direction]
        own = [node for node in term.atoms(*_JUMPS) if _key(node) == first.key]
        if all(isinstance(node, sp.Eq | sp.Ne) for node in own):
            # v = 0 is false on both sides, and asks just whether the solution is on the surface.
            blend = self._cases(term.xreplace({node: node.func(0, 0) for node in own}), crossing)
        else:
            below, above = (self._cases(side, crossing) for side in first.sides(term))
            blend = below + self.weights[first] * (above - below)
        return sp.Piecewise((blend, self.conditions[first]), (self._cases(term, rest), True), evaluate=False)


def _holding_surfaces(system: System) -> list[_Surface]:
    """Find the surfaces at which the speed of the solution across them jumps."""
    if not templated([each.expression for each in system.equations]).has(*_JUMPS) or not _marches_forward(system):
        return []
    orders = dict(zip(system.variables, system.orders, strict=True))
    states = {jet(name, order) for name, highest in orders.items() for order in range(highest)}
    highest = {jet(name, order) for name, order in orders.items()}
    determined = [equation.expression.free_symbols & highest for equation in system.equations]
    if not all(determined):
        # Constraints fix some of the states, and no weight could hold those.
        return []

    # An event would see the switch thrown to and fro while the sides are tried.
    read = [part for event in system.events for part in (*event.guards, *event.changes.values())]
    excluded = {_key(node) for part in read for node in part.atoms(*_JUMPS)}
    surfaces: dict[tuple[sp.Expr, bool], _Surface] = {}
    terms = []
    for position, equation in enumerate(system.equations):
        for term in _jumping_terms(equation.expression):
            terms.append(term)
            for key in _keys_in(term):
                held = key[0].free_symbols
                if key not in excluded and held & states and not held & highest:
                    surfaces.setdefault(key, _Surface(*key, equation.place)).equations.append(position)

    surfaces = {key: surface for key, surface in surfaces.items() if _can_hold(surface, system, determined)}
    for term in terms:
        own = _surfaces_in(term, surfaces)
        if len(own) > _MOST_SURFACES or len({surface.direction for surface in own}) > _MOST_DIRECTIONS:
            surfaces = {key: surface for key, surface in surfaces.items() if surface not in own}
    return list(surfaces.values())


def _marches_forward(system: System) -> bool:
    """Tell whether the conditions fix the state at the start. Backward in time, a slide has no one origin."""
    start = system.span[0]
    at_start = [all(s.start == start and s.end is None for s in condition.samples) for condition in system.conditions]
    return all(at_start) or sum(at_start) >= sum(system.orders)


def _can_hold(surface: _Surface, system: System, determined: list[set[sp.Symbol]]) -> bool:
    """Tell whether crossing a surface may slow the crossing. `determined` has each equation's highest derivatives."""
    try:
        speed = time_derivative(surface.argument, system)
    except ProblemError:
        return False
    linked = set(speed.free_symbols)
    positions: set[int] = set()
    while fresh := {i for i, held in enumerate(determined) if i not in positions and not held.isdisjoint(linked)}:
        positions |= fresh
        linked = linked.union(*(determined[i] for i in fresh))

    sides = {i: surface.sides(system.equations[i].expression) for i in positions.intersection(surface.equations)}
    if any(side.has(sp.nan, sp.zoo) for pair in sides.values() for side in pair):
        return False
    if all(_vanishes_on(surface, above - below) for below, above in sides.values()):
        return False
    if len(positions) > 1 or len(held := determined[min(positions)]) > 1:
        return True
    # With one explicit equation, the jump may be seen to speed the solution on.
    (leading,) = held
    rates = [isolate(side, leading) for side in sides[min(positions)]]
    if None in rates:
        return True
    slower, faster = (speed.xreplace({leading: rate}) for rate in rates)
    return not ((faster - slower).is_number and faster - slower > 0)


def _vanishes_on(surface: _Surface, jump: sp.Expr) -> bool:
    """Tell whether a jump is plainly zero on the surface, which is then only a kink."""
    for symbol in () if surface.staircase else sorted(surface.argument.free_symbols, key=str):
        if (value := isolate(surface.argument, symbol)) is not None:
            jump = jump.xreplace({symbol: value})
            break
    return bool(jump == 0 or (sp.count_ops(jump) <= _MOST_EXPANDED and sp.expand_mul(jump) == 0))


def _jumping_terms(expression: sp.Basic) -> list[sp.Expr]:
    """List the terms that hold a jump. A sum with smooth factors counts as its own terms."""
    if expression.is_Add:
        return [term for part in expression.args for term in _jumping_terms(part)]
    jumping = [factor for factor in sp.Mul.make_args(expression) if factor.has(*_JUMPS)]
    if len(jumping) == 1 and jumping[0].is_Add:
        return _jumping_terms(jumping[0])
    return [expression] if jumping else []


def _argument(node: sp.Basic) -> sp.Expr:
    return node.lhs - node.rhs if isinstance(node, Relational) else node.args[0]


def _oriented(argument: sp.Expr) -> tuple[sp.Expr, int]:
    """Return one expression for all multiples of an argument by a number, and the sign of that number."""
    primitive = argument.as_content_primitive()[1]
    return (-primitive, -1) if primitive.could_extract_minus_sign() else (primitive, 1)


def _key(node: sp.Basic) -> tuple[sp.Expr, bool]:
    """Return the argument of the surface at which a function or a comparison jumps, and whether it is a staircase."""
    if isinstance(node, sp.floor | sp.ceiling):
        return node.args[0] if isinstance(node, sp.floor) else -node.args[0], True
    return _oriented(_argument(node))[0], False


def _keys_in(term: sp.Expr) -> Iterable[tuple[sp.Expr, bool]]:
    return dict.fromkeys(map(_key, sorted(term.atoms(*_JUMPS), key=sp.default_sort_key)))


def _surfaces_in(term: sp.Expr, surfaces: dict[tuple[sp.Expr, bool], _Surface]) -> list[_Surface]:
    return [surfaces[key] for key in _keys_in(term) if key in surfaces]


class SlidingSwitch(NamedTuple):
    """A slide, by the positions of its parts in a model."""

    # Among the switches: that of the surface, and the latch, whose mode is 1 while the solution slides.
    switch: int
    latch: int
    # The column of the weight.
    weight: int
    # The switch's mode on the side that has the weight 1; None for a staircase.
    upper_mode: float | None

    def mode_beside(self, upper: bool, argument: float) -> float:
        """Return the switch's mode on one side of the surface, where its argument has this value."""
        if self.upper_mode is None:
            return round(argument) - (not upper)
        return self.upper_mode if upper else 1 - self.upper_mode


@lru_cache(maxsize=8)
def sliding_switches(model: Model) -> tuple[SlidingSwitch, ...]:
    """Locate the slides of a model's system."""
    positions = {switch.mode: position for position, switch in enumerate(model.switches)}
    found = []
    for slide in model.slides:
        (step,), _ = smooth([Statement(slide.step, Place(""))], model.switches)
        (mode,) = step.free_symbols
        upper_mode = None if model.switches[positions[mode]].staircase else float(step.xreplace({mode: sp.S.One}))
        column = model.layout.column[slide.weight]
        found.append(SlidingSwitch(positions[mode], model.latches[slide.weight], column, upper_mode))
    return tuple(found)
