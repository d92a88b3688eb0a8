"""Finds conservation laws: combinations of candidate functions whose time derivatives cancel term by term.

The candidates are the states, kinetic energies, antiderivatives of the forces, and the terms of angular momenta. Their
rates are expanded into monomials, and a law is a vector in the null space of that exact, sparse matrix. A law that is
found is therefore proved, though one that rests on an identity such as sin^2 + cos^2 = 1 is missed. The search is
bounded by counted work, so that it gives the same result on any machine.
"""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from symode.compiler.analysis.monomials import Dependencies, Expander, OutOfWork, Terms, Work
from symode.compiler.analysis.probes import random_points
from symode.compiler.model import Model
from symode.compiler.runtime.evaluator import Evaluator
from symode.errors import Place
from symode.system.arithmetic import shorten
from symode.system.calculus import gradients, partial_derivative
from symode.system.function_table import Varying, record_of
from symode.system.records import Statement, System, jet

# Products of terms, and steps of elimination: about a second in all, and a little for each equation.
_WORK = 30_000
_WORK_AN_EQUATION = 60
# Angular momenta are sought among this many coordinates at most, since each pair is a candidate.
_MOST_ROTATED = 18
_MOST_LAWS = 100
# A law adds nothing if its gradient is this near to a combination of the others'.
_DEPENDENT = 1e-8

_ANTIDERIVATIVES = {
    sp.sin: sp.cos,
    sp.cos: sp.sin,
    sp.sinh: sp.cosh,
    sp.cosh: sp.sinh,
    sp.tan: lambda u: sp.log(sp.cos(u) ** 2),
    sp.tanh: lambda u: sp.log(sp.cosh(u)),
}


class Candidate(NamedTuple):
    """A function of the state. If it has a `name`, a law in which it comes first is called so, and scaled to it."""

    function: sp.Expr
    name: str = ""


class Search(NamedTuple):
    """The laws that were found, and whether every candidate was tried within the limit of work."""

    laws: tuple[Statement, ...]
    is_complete: bool


def with_found_invariants(model: Model) -> Model:
    """Add the laws that the search finds to the invariants, if the problem asks for that."""
    system = model.system
    if system.invariant_search is None:
        return model
    laws = find_invariants(model).laws
    notes = system.notes
    if not laws and not system.invariants:
        notes += ("no conservation law was found, so no invariant is used.",)
    return replace(
        model, system=replace(system, invariants=system.invariants + laws, invariant_search=None, notes=notes)
    )


def find_invariants(model: Model) -> Search:
    """Search for the conservation laws that do not follow from the stated invariants."""
    found: list[Candidate] = []
    is_complete = False
    work = Work(_WORK + _WORK_AN_EQUATION * len(model.equations))
    with contextlib.suppress(OutOfWork):
        # The laws that are found before the work runs out are kept.
        for law in itertools.islice(_Equations(model.system, work).laws(), _MOST_LAWS):
            found.append(law)
        is_complete = len(found) < _MOST_LAWS
    with np.errstate(all="ignore"):
        independent = _independent(model, found)
    return Search(tuple(_named(model.system, independent)), is_complete)


class _Equations:
    """A system's equations as sums of monomials.

    Attributes:
        states: the derivatives below each variable's highest.
        rates: the time derivative of each state, from its equation where that is explicit.
        implicit: the equations that could not be solved for one highest derivative.
    """

    def __init__(self, system: System, work: Work) -> None:
        self._work = work
        self._expander = Expander(work)
        self._parameters = {parameter.symbol for parameter in system.parameters}
        variables = list(zip(system.variables, system.orders, strict=True))
        self._next = {jet(name, k): jet(name, k + 1) for name, order in variables for k in range(order)}
        self._below = {derivative: state for state, derivative in self._next.items()}
        self._highest = {jet(name, order) for name, order in variables if order}
        self._velocities = {jet(name, 1): jet(name) for name, order in variables if order == 2}
        self._gradient = gradients(self._next)
        self.states = list(self._next)
        self.rates: dict[sp.Symbol, Terms] = {state: {rate: sp.QQ.one} for state, rate in self._next.items()}
        self.implicit: list[Terms] = []
        self._equations = [self._expander(equation.expression) for equation in system.equations]
        for equation in self._equations:
            self._sort(equation)

    def laws(self) -> Iterator[Candidate]:
        """Yield the conserved combinations of the candidates, the linear ones first."""
        dependencies: Dependencies[Candidate] = Dependencies(self._work)
        for vanishing in self._vanishing():
            dependencies.add(Candidate(sp.S.Zero), vanishing)
        tried = set()
        for candidate in itertools.chain(self._linear(), self._kinetic(), self._potential(), self._angular()):
            shape = candidate.function.as_coeff_Mul()[1]
            if shape in tried or not self._is_smooth_function_of_state(shape):
                continue
            tried.add(shape)
            weights = dependencies.add(candidate, self._rate_of(candidate.function))
            if weights and (law := self._combined(weights)):
                yield law

    def _sort(self, equation: Terms) -> None:
        """Solve an equation for its highest derivative if that stands in one term, and else keep it as implicit."""
        match [(monomial, highest) for monomial in equation for highest in monomial.free_symbols & self._highest]:
            case [(monomial, highest)] if not (monomial / highest).has(highest) and self._is_unsolved(highest):
                rest = {other: weight for other, weight in equation.items() if other != monomial}
                inverse = {highest / monomial: -1 / equation[monomial]}
                self.rates[self._below[highest]] = self._expander.product(rest, inverse)
            case _:
                self.implicit.append(equation)

    def _is_unsolved(self, highest: sp.Symbol) -> bool:
        return highest in self.rates[self._below[highest]]

    def _vanishing(self) -> Iterator[Terms]:
        """Yield what is zero along solutions: implicit equations, alone and times each coordinate and velocity."""
        if not self.implicit:
            return
        solved = [
            {self._next[state]: -sp.QQ.one, **rate}
            for state, rate in self.rates.items()
            if self._next[state] not in rate
        ]
        for equation in (*self.implicit, *solved):
            yield equation
            for factor in (*self._velocities, *self._velocities.values()):
                yield self._expander.product(equation, {factor: sp.QQ.one})

    def _rate_of(self, function: sp.Expr) -> Terms:
        expander = self._expander
        partials = self._gradient(function).items()
        return expander.sum(expander.product(expander(partial), self.rates[state]) for state, partial in partials)

    def _inertias(self) -> Iterator[tuple[sp.Expr, sp.Symbol, list[sp.Symbol]]]:
        """Yield each coefficient of a highest derivative, the state below that, and all such in its equation."""
        for equation in self._equations:
            determined = self._determined_by(equation)
            for (monomial, weight), state in itertools.product(equation.items(), determined):
                if monomial.has(self._next[state]):
                    yield abs(sp.QQ.to_sympy(weight)) * monomial / self._next[state], state, determined

    def _determined_by(self, equation: Terms) -> list[sp.Symbol]:
        highest = {symbol for monomial in equation for symbol in monomial.free_symbols & self._highest}
        return [self._below[symbol] for symbol in sorted(highest, key=str)]

    def _linear(self) -> Iterator[Candidate]:
        for inertia, state, _ in self._inertias():
            yield Candidate(inertia * state, "momentum" if state in self._velocities else "total")
        for state in self.states:
            yield Candidate(state, "total")

    def _kinetic(self) -> Iterator[Candidate]:
        for inertia, state, determined in self._inertias():
            yield Candidate(inertia * state**2 / 2, "energy" if state in self._velocities else "")
            yield from (Candidate(inertia * state * other) for other in determined)

    def _potential(self) -> Iterator[Candidate]:
        """Yield antiderivatives of the terms in each state's equation, by the states that may be conjugate to it."""
        conjugates: dict[sp.Symbol, list[sp.Symbol]] = {}
        for state, rate in self.rates.items():
            for symbol in {symbol for monomial in rate for symbol in monomial.free_symbols}:
                conjugates.setdefault(symbol, []).append(state)
        for equation in self._equations:
            for state in self._determined_by(equation):
                by = [self._velocities[state]] if state in self._velocities else conjugates.get(state, [])
                for monomial, conjugate in itertools.product(equation, by):
                    self._work.spend(1)
                    if self._highest.isdisjoint(monomial.free_symbols):
                        yield from map(Candidate, _antiderivatives(monomial, conjugate, self._parameters))

    def _angular(self) -> Iterator[Candidate]:
        if len(self._velocities) > _MOST_ROTATED:
            return
        for inertia, state, _ in self._inertias():
            if own := self._velocities.get(state):
                others = (coordinate for coordinate in self._velocities.values() if coordinate != own)
                yield from (Candidate(inertia * other * state, "angular momentum") for other in others)
                # As in polar coordinates, once the equation has been divided by r^2.
                yield from (Candidate(other**2 * state, "angular momentum") for other in self._velocities.values())

    def _is_smooth_function_of_state(self, function: sp.Expr) -> bool:
        symbols = function.free_symbols - self._parameters
        if not symbols or not symbols <= self._next.keys() or function.has(AppliedUndef, sp.Piecewise):
            return False
        records = (record_of(call.func) for call in function.atoms(sp.Function))
        return all(record and not record.nonsmooth and record.varying is Varying.ANYTHING for record in records)

    def _combined(self, weights: list[tuple[Candidate, sp.Rational]]) -> Candidate | None:
        """Add up the candidates of a law, and name it. A law that only says that a state is constant is dropped."""
        weights = [(candidate, weight) for candidate, weight in weights if candidate.function != 0]
        nonlinear = [pair for pair in weights if pair[0].name not in ("total", "momentum")]
        leading, scale = next((pair for pair in nonlinear or weights if pair[0].name), (nonlinear or weights)[0])
        law = sp.Add(*(candidate.function * weight / scale for candidate, weight in weights))
        if len(law.free_symbols - self._parameters) == 1 and not nonlinear:
            return None
        return Candidate(law, leading.name) if leading.name else self._as_hamiltonian(law)

    def _as_hamiltonian(self, law: sp.Expr) -> Candidate:
        """Call a law the energy if some state's rate is its derivative by another state, but for a constant factor."""
        is_first_order = self._next.keys().isdisjoint(self._below)
        for state, momentum in itertools.combinations(self.states if is_first_order else [], 2):
            self._work.spend(1)
            rate = self.rates[state]
            slope = self._expander(partial_derivative(law, momentum)) if law.has(momentum) else {}
            if slope and slope.keys() == rate.keys() and len(ratios := {rate[m] / slope[m] for m in rate}) == 1:
                return Candidate(law * sp.QQ.to_sympy(ratios.pop()), "energy")
        return Candidate(law, "invariant")


def _antiderivatives(monomial: sp.Expr, by: sp.Symbol, parameters: set[sp.Symbol]) -> Iterator[sp.Expr]:
    """Guess antiderivatives, up to constant factors. A wrong guess is harmless, since it cancels with nothing."""
    factors = sp.Mul.make_args(monomial)
    varying = [factor for factor in factors if factor.has(by)]
    others = sp.Mul(*(factor for factor in factors if not factor.has(by)))
    constant = sp.Mul(*(factor for factor in factors if factor.free_symbols <= parameters))
    if not varying:
        yield monomial * by
    if monomial.has(sp.exp):
        yield monomial
    # Each factor in turn is taken for the outer function of the chain rule, and the rest for the inner derivative.
    for factor in varying:
        base, exponent = (factor.base, factor.exp) if factor.is_Pow else (factor, sp.S.One)
        outer = [sp.log(base**2) if exponent == -1 else base ** (exponent + 1)]
        if isinstance(factor, sp.exp):
            outer = [factor]
        elif factor.func in _ANTIDERIVATIVES:
            outer.append(_ANTIDERIVATIVES[factor.func](*factor.args))
        yield from (function * scale for function in outer for scale in (constant, others))


def _independent(model: Model, laws: list[Candidate]) -> list[Candidate]:
    """Keep the laws whose gradients, at a random point, are no combination of the stated and the earlier ones'."""
    if not laws:
        return []
    stated = [invariant.expression for invariant in model.system.invariants]
    point = random_points(model, 2)[0]
    count = len(model.states)
    slopes = Evaluator([*stated, *(law.function for law in laws)], model.columns, count).jacobian(point)
    basis = np.zeros((0, count))
    kept = []
    for law, slope in zip([*[None] * len(stated), *laws], slopes * point[:count], strict=True):
        remainder = slope - basis.T @ (basis @ slope)
        length = np.linalg.norm(remainder)
        if length > _DEPENDENT * np.linalg.norm(slope):
            basis = np.vstack([basis, remainder / length])
            kept += [law] if law else []
    return kept


def _named(system: System, laws: Iterable[Candidate]) -> Iterator[Statement]:
    """Make statements of the laws, numbered where several have one name."""
    laws = list(laws)
    taken = {invariant.name for invariant in system.invariants}
    counts = Counter([*taken, *(law.name for law in laws)])
    place = system.invariant_search or Place("invariant: auto")
    for function, kind in laws:
        numbered = (f"{kind} {number}" for number in itertools.count(1 + (kind in taken)))
        name = kind if counts[kind] == 1 else next(name for name in numbered if name not in taken)
        taken.add(name)
        shortened = {number: shorten(number) for number in function.atoms(sp.Rational)}
        yield Statement(function.xreplace(shortened), place, name)
