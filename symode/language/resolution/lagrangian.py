"""From a Lagrangian to the Euler-Lagrange equations, with the energy and the momenta of its cyclic coordinates."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import sympy as sp

from symode.errors import ProblemError
from symode.language.resolution.builder import Builder, placed
from symode.language.syntax.statements import Lagrangian
from symode.system.arithmetic import add, multiply, subtract
from symode.system.calculus import gradients, isolate, split_jet
from symode.system.records import Condition, Statement, System, jet

# A constraint is taken to be broken if it is further from zero than this share of its terms.
_BROKEN = 1e-3


class Mechanics:
    """The derivatives of a Lagrangian, which may be of any order.

    Attributes:
        orders: the highest derivative of each coordinate in it. A Lagrange multiplier has the order 0.
        equations: one for each coordinate, named by it.
    """

    def __init__(self, builder: Builder, entry: Lagrangian, determined: Collection[str]) -> None:
        """`determined` names the variables of the other equations, which are no multipliers."""
        self._builder = builder
        self._quantities = builder.quantities
        self._place = entry.place
        self._value = builder.build(entry.expression)
        jets = self._quantities.states(self._value)
        if any(symbol in self._quantities.lags for symbol in jets) or self._quantities.samples_in(self._value):
            raise ProblemError("a Lagrangian cannot hold a value at another time. To multiply, write *.", entry.place)
        highest = dict(sorted(map(split_jet, jets)))
        if not any(highest.values()):
            message = "a Lagrangian holds velocities, as in lagrangian: x'^2/2 - x^2/2"
            raise ProblemError(message, entry.place)
        self.orders = {
            name: highest[name]
            for name in self._quantities.seen
            if name in highest and (highest[name] or name not in determined)
        }
        self._refuse_impulses(jets)
        self._quantities.partials += [(self._value, symbol, entry.place) for symbol in jets]
        with placed(entry.place):
            self._gradient = gradients(jets)(self._value)
            self._momenta = {name: self._momenta_of(name) for name in self.orders}
        self.equations = [Statement(-momenta[0], entry.place, name) for name, momenta in self._momenta.items()]

    def completed(self, system: System) -> System:
        """Add the invariants, and ask for the momenta of other symmetries, such as rotation in Cartesian terms."""
        self._refuse_forgotten_constants(system.conditions)
        stated = {invariant.name for invariant in system.invariants}
        derived = tuple(invariant for invariant in self._invariants() if invariant.name not in stated)
        multipliers = [name for name, order in self.orders.items() if not order]
        notes = [f"'{name}' has no value, and so is read as a Lagrange multiplier." for name in multipliers]
        return replace(
            system, invariants=derived + system.invariants, invariant_search=self._place, notes=(*system.notes, *notes)
        )

    def _invariants(self) -> Iterator[Statement]:
        """Yield the energy, unless something drives the system, and the momentum of each cyclic coordinate."""
        quantities = self._quantities
        varying = self._value.free_symbols - quantities.parameters
        if all(symbol in quantities.jets and split_jet(symbol)[0] in self.orders for symbol in varying):
            products = (
                multiply([jet(name, order), term])
                for name, momenta in self._momenta.items()
                for order in range(1, len(momenta))
                for term in sp.Add.make_args(momenta[order])
            )
            yield Statement(subtract(add(products), self._value), self._place, "energy")
        for name, momenta in self._momenta.items():
            if self.orders[name] and jet(name) not in self._gradient:
                yield Statement(momenta[1], self._place, f"momentum of {name}")

    def _refuse_forgotten_constants(self, conditions: Sequence[Condition]) -> None:
        """Refuse a multiplier unless its constraint ties coordinates together, and the conditions lie on it."""
        start = {
            sample.expression: isolate(condition.expression, sample.symbol) or sp.S.Zero
            for condition in conditions
            for sample in condition.samples
            if len(condition.samples) == 1 and sample.start == conditions[0].samples[0].start
        }
        for name in (name for name, order in self.orders.items() if not order):
            constraint = self._gradient.get(jet(name), sp.S.Zero)
            symbols = constraint.free_symbols - self._quantities.parameters
            terms = [term.xreplace(start) for term in sp.Add.make_args(constraint)]
            is_number = all(term.is_number and term.is_real for term in terms)
            is_broken = is_number and abs(sum(terms)) > _BROKEN * sum(map(abs, terms))
            has_velocity = any(split_jet(symbol)[1] for symbol in symbols)
            if len(symbols) < 2 or jet(name) in symbols or has_velocity or not constraint.is_Add or is_broken:
                remark = " If it is a Lagrange multiplier, it must multiply a constraint that the conditions meet."
                raise self._builder.undefined(name, remark)

    def _momenta_of(self, name: str) -> list[sp.Expr]:
        """Return p[k] = dL/dq^(k) - p[k + 1]' for k from 0 up: the Euler-Lagrange expression, then the momenta."""
        momenta = [sp.S.Zero]
        for order in range(self.orders[name], -1, -1):
            rate = self._quantities.derivative(momenta[0], 1, self._place)
            momenta.insert(0, subtract(self._gradient.get(jet(name, order), sp.S.Zero), rate))
        return momenta[:-1]

    def _refuse_impulses(self, jets: Sequence[sp.Symbol]) -> None:
        """Refuse a step in the potential, whose force would be an impulse. A partial derivative would drop it."""
        with placed(self._place):
            for step in self._value.atoms(sp.Heaviside, sp.sign, sp.floor, sp.ceiling, sp.Mod, sp.frac, sp.Piecewise):
                for symbol in step.free_symbols.intersection(jets):
                    self._quantities.derivative(self._value, 1, self._place, symbol)
