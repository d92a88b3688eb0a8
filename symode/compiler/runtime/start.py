"""Consistent initial values: every jet at the origin, from the conditions, the constraints and the equations."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import sympy as sp

from symode import failures
from symode.compiler.analysis.probes import stated_value, time_of
from symode.compiler.model import Model
from symode.compiler.passes.delays import varying_delays
from symode.compiler.runtime.dynamics import dynamics_of
from symode.compiler.runtime.evaluator import Evaluator
from symode.compiler.runtime.newton import determines, find_root
from symode.failures import Unsolvable
from symode.system.records import Array, Condition

# Where the equations are nonlinear, further searches start this far from the first, to find a root or a second branch.
_SPREADS = (1.0, -1.0, 1e-3, -1e-3, 30.0, -30.0)
_RANDOM_STARTS = 4
# Above this many unknowns each search is costly, and the first root is taken.
_SEARCH_ALL = 100
# Roots closer than this, relative to their size, are one branch: a double root is only found to half the digits.
_SAME = 1e-5
# Nor does a difference count that is this small beside the largest jet.
_ROUNDING = 1e-14


def initial_jets(model: Model, parameters: Array) -> Array:
    """Return the values of `model.jets` at `model.origin`, before any event there. Raises Unsolvable."""
    return initial_point(model, parameters)[: len(model.jets)]


def initial_point(model: Model, parameters: Array) -> Array:
    """Return the values of all `model.columns` at the origin."""
    with np.errstate(all="ignore"):
        return _starter(model).solve(np.asarray(parameters, dtype=float))


def start_hints(model: Model) -> tuple[Condition, ...]:
    """List the surplus conditions at the origin, which may be all that chooses among consistent starts."""
    at_origin = (own for own in model.surplus if model.origin is not None and time_of(own) == model.origin)
    return tuple(own for own in at_origin if all(sample.expression in model.layout.column for sample in own.samples))


def first_step(model: Model, x: Array, direction: int) -> Array:
    """Return the point from which an integrator leaves the origin `x`: just beside it, if it is singular."""
    dynamics = dynamics_of(model)
    x = x.copy()
    if dynamics.singular_at(x[dynamics.layout.time]):
        x[dynamics.layout.states] += direction * dynamics.nudge * x[dynamics.layout.rates]
        dynamics.set_time(x, x[dynamics.layout.time] + direction * dynamics.nudge)
    return x


class _Given:
    """Conditions at the origin: values stated for `columns`, and other `relations` between jets."""

    def __init__(self, model: Model, conditions: Sequence[Condition]) -> None:
        column = model.layout.column
        # No slide is going on yet.
        stated: dict[int, sp.Expr] = {column[slide.weight]: sp.S.NegativeOne for slide in model.slides}
        relations = []
        for condition in conditions:
            pair = stated_value(condition)
            if pair and column[pair[0]] not in stated:
                stated[column[pair[0]]] = pair[1]
            else:
                relations.append(condition.expression.xreplace({s.symbol: s.expression for s in condition.samples}))
        self.columns = np.array(list(stated), dtype=int)
        self.free = np.array([j for j in range(len(model.jets)) if j not in stated], dtype=int)
        self.values = Evaluator(list(stated.values()), [parameter.symbol for parameter in model.system.parameters])
        self.relations = Evaluator(relations, model.columns, len(model.jets))
        self.whole_state = not relations and sorted(stated) == list(range(len(model.states)))


class _Starter:
    """Solves for the point at the origin. `needed` has the conditions, and `everything` the surplus ones too."""

    def __init__(self, model: Model) -> None:
        assert model.origin is not None, "a boundary problem has no initial values"
        system = model.system
        self.model = model
        self.dynamics = dynamics_of(model)
        self.layout = self.dynamics.layout
        self.origin = model.origin
        self.inside = self.origin + (1 if self.origin < system.span[1] else -1) * self.dynamics.nudge
        self.where = f"at {system.time} = {self.origin:g}"
        self.needed = _Given(model, model.conditions)
        hints = start_hints(model)
        self.everything = _Given(model, [*model.conditions, *hints]) if hints else self.needed

    def solve(self, parameters: Array) -> Array:
        dynamics = self.dynamics
        x = dynamics.point(self.origin, parameters)
        if self.model.system.lags:
            x[self.layout.lags] = dynamics.histories(x)
        try:
            return self._consistent(x)
        except Unsolvable:
            if not dynamics.singular_at(self.origin):
                raise
        dynamics.set_time(x, self.inside)
        x = self._consistent(x)
        dynamics.set_time(x, self.origin)
        x[self.layout.highest][np.array(self.model.orders) > 0] = 0.0
        return x

    def _consistent(self, x: Array) -> Array:
        dynamics = self.dynamics
        parameters = x[self.layout.parameters]
        x = x.copy()
        if self.needed.whole_state and dynamics.explicit is not None and not dynamics.implicit_switches:
            x[self.needed.columns] = self.needed.values(parameters)
            self._set_modes(x)
            dynamics.solve(x)
            if not np.isfinite(x[self.layout.jets]).all():
                name = self.model.jets[int(np.argmin(np.isfinite(x[self.layout.jets])))]
                raise Unsolvable(failures.START_NOT_FINITE.format(name=name, where=self.where))
            return x

        guessed, guesses = dynamics.guesses
        x[guessed] = np.nan_to_num(guesses(x), posinf=0.0, neginf=0.0)
        x[self.everything.columns] = self.everything.values(parameters)
        hinted = sorted({*guessed, *self.everything.columns.tolist()})
        # Surplus conditions that do not hold exactly still show where to look; the verdict checks them later.
        for given in dict.fromkeys([self.everything, self.needed]):
            if roots := self._roots(given, x):
                return self._pick(roots, x, hinted)
        raise Unsolvable(failures.START_INCONSISTENT.format(where=self.where))

    def _set_modes(self, x: Array) -> None:
        """Take the modes from just inside the span, so that a source switched on at the origin is on."""
        for position in varying_delays(self.model) if self.model.system.lags else ():
            # So far the solution is one point. What lies before it stands in the equations as the history.
            lag = self.model.system.lags[position]
            x[self.layout.lags.start + position] = x[self.model.layout.jet_column(lag.variable, lag.order)]
        if self.model.switches:
            time = x[self.layout.time]
            x[self.layout.time] = self.inside
            self.dynamics.set_modes(x)
            x[self.layout.time] = time

    def _roots(self, given: _Given, start: Array) -> list[Array]:
        """Run Newton's method from `start` and, unless one root is enough, from around it. Return the roots."""
        blocks = (given.relations, self.dynamics.constraints, self.dynamics.equations)
        free = [self.model.jets[j] for j in given.free]
        switched = any(not switch.argument.free_symbols.isdisjoint(free) for switch in self.model.switches)
        one_is_enough = len(free) > _SEARCH_ALL or (not switched and all(block.linear_in(free) for block in blocks))
        size = np.abs(start[self.layout.jets]).max() or 1.0
        spreads = [0.0, *_SPREADS, *np.random.default_rng(0).normal(size=(_RANDOM_STARTS, len(free)))]
        roots = []
        for spread in spreads:
            x = start.copy()
            x[given.free] += size * spread
            if find_root(blocks, x, given.free, self._set_modes):
                roots.append(x)
                if one_is_enough:
                    break
        if roots and one_is_enough and not determines(np.vstack([b.jacobian(roots[0]) for b in blocks])[:, given.free]):
            raise Unsolvable(failures.START_UNDETERMINED.format(where=self.where))
        return roots

    def _pick(self, roots: list[Array], start: Array, hinted: list[int]) -> Array:
        """Choose the root nearest to the guesses and surplus conditions, which must single it out."""
        jets = np.array(roots)[:, self.layout.jets]
        distances = np.linalg.norm(jets[:, hinted] - start[hinted], axis=1)
        best = int(np.argmin(distances))
        margins = _SAME * np.abs(jets).max(axis=0) + _ROUNDING * (np.abs(jets[best]).max() or 1.0)
        for other in jets[distances <= distances[best] * (1 + _SAME)]:
            differing = np.flatnonzero(np.abs(other - jets[best]) > margins)
            if np.isin(differing, self.everything.columns).any():
                # A stated value that lies between two roots is met by neither.
                raise Unsolvable(failures.START_INCONSISTENT.format(where=self.where))
            if differing.size:
                # The last is the likeliest to be an algebraic variable, which is the easiest to guess.
                j = differing[-1]
                name = str(self.model.jets[j])
                raise Unsolvable(
                    failures.START_AMBIGUOUS.format(
                        where=self.where, name=name, first=jets[best, j], second=other[j], variable=name.rstrip("'")
                    )
                )
        return roots[best]


_starter = lru_cache(maxsize=8)(_Starter)
