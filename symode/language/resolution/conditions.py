"""Conditions: those that are written, overridden, fitted (`fit: y(0)`), or given by a history."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import sympy as sp

from symode.errors import Place, ProblemError, listing
from symode.language.resolution.builder import Builder, placed
from symode.language.resolution.equations import Relations
from symode.language.resolution.parameters import parameter
from symode.language.syntax.expressions import Call, Name, Node, Number, spelling_of
from symode.language.syntax.statements import Relation, Unknown
from symode.system.arithmetic import add, subtract
from symode.system.records import Condition, Input, Parameter, Sample, Statement, jet
from symode.system.times import number_text, snap, span_text

# Two values of one thing agree when they differ by no more than rounding.
_ROUNDING = 1e-14


class Conditions:
    """`conditions` is the final list, and `unknowns` maps each `fit: y(0)` that is in force to its parameter."""

    def __init__(
        self,
        builder: Builder,
        relations: Relations,
        span: tuple[float, float],
        histories: Sequence[Statement],
        inputs: Sequence[Input],
    ) -> None:
        self._builder = builder
        self._quantities = builder.quantities
        self._span = span
        self._inputs = {measured.symbol: measured for measured in inputs}
        self._orders = relations.orders
        written = [(entry, expression) for entry, expression in relations.conditions if entry.kind != "override"]
        self.conditions = _distinct(self._condition(expression, entry.place) for entry, expression in written)
        self._positions = {condition.samples: index for index, condition in enumerate(self.conditions)}
        self.unknowns: dict[Unknown, Parameter] = {}
        self._fitted: dict[sp.Symbol, Unknown] = {}
        for fitted in builder.roles.fitted_values:
            self._fit(fitted)
        self._add_from_histories(histories)
        for entry, expression in relations.conditions:
            if entry.kind == "override":
                self._override(entry, expression)

    def _condition(self, expression: sp.Expr, place: Place) -> Condition:
        quantities = self._quantities
        with placed(place):
            expression = self._with_coefficients_at_points(expression, place)
        for symbol in sorted(
            self._builder.gauge.symbols(expression) - quantities.parameters, key=lambda each: each.name
        ):
            if symbol not in quantities.samples:
                self._builder.refuse_undefined(symbol, set(self._orders))
                hint = f"Give it a point, as in {symbol}({number_text(self._span[0])})."
                hint = "Write the number." if symbol == quantities.time else hint
                raise ProblemError(f"a condition holds at fixed points, but '{symbol}' varies. {hint}", place)
        samples = [self._within_span(quantities.samples[symbol], place) for symbol in quantities.samples_in(expression)]
        known = {sample.symbol: value for sample in samples if (value := self._known_value(sample)) is not None}
        with placed(place):
            expression = self._builder.gauge.substitute(expression, known) if known else expression
        samples = [sample for sample in samples if sample.symbol in expression.free_symbols]
        if not any(quantities.states(sample.expression) for sample in samples):
            form = "y(0) = 1" if place.line else "{y(0): 1, y(t).diff(t).subs(t, 0): 0}"
            raise ProblemError(f"this condition holds no variable. It should read like {form}.", place)
        return Condition(expression, tuple(samples), place)

    def _with_coefficients_at_points(self, expression: sp.Expr, place: Place) -> sp.Expr:
        """Where a coefficient varies in time, take it at the one point of the condition, or else of its own term."""
        quantities = self._quantities
        if expression.free_symbols.isdisjoint([quantities.time, *self._inputs]) or quantities.states(expression):
            return expression
        sampled = (term for term in sp.Add.make_args(expression) if quantities.samples_in(term))
        if not any(term.has(quantities.time, *self._inputs) for term in sampled):
            return expression
        points = {quantities.points.get(sample) for sample in quantities.samples_in(expression)}
        if len(points) == 1 and None not in points:
            return quantities.at(expression, points.pop(), place)
        if expression.is_Add:
            return add(self._with_coefficients_at_points(term, place) for term in expression.args)
        return expression

    def _within_span(self, sample: Sample, place: Place) -> Sample:
        """Return the sample with its times snapped to the span, or refuse it for lying outside."""
        low, high = self._span
        if sample.end is None and sample.start in self._span:
            return sample
        start = float(snap(sample.start, self._span))
        end = None if sample.end is None else float(snap(sample.end, self._span))
        for time in (start, start if end is None else end):
            if not low <= time <= high:
                raise ProblemError(
                    f"this condition is at {self._quantities.time} = {number_text(time)}, outside the span "
                    f"{span_text(self._span)}. Move it, or widen the span.",
                    place,
                )
        return replace(sample, start=start, end=end)

    def _known_value(self, sample: Sample) -> sp.Expr | None:
        """Return the value of a sample of time itself or of a measured input; None for any other."""
        if sample.end is None and sample.expression == self._quantities.time:
            return self._quantities.points[sample.symbol]
        if sample.end is None and sample.expression in self._inputs:
            measured = self._inputs[sample.expression]
            return sp.Float(np.interp(sample.start, measured.times, measured.values), 17)
        return None

    def _sample_symbol(self, node: Node) -> sp.Symbol:
        symbol = self._builder.build(node)
        sample = self._quantities.samples.get(symbol)
        if sample is None or sample.end is not None or sample.expression not in self._quantities.jets:
            raise ProblemError("expected a constant, or a variable at a point, such as y(0) or y'(0).", node.place)
        return symbol

    def _put(self, condition: Condition) -> Condition | None:
        """Add a condition on one value. If it replaces another, return that."""
        index = self._positions.setdefault(condition.samples, len(self.conditions))
        if index == len(self.conditions):
            self.conditions.append(condition)
            return None
        replaced = self.conditions[index]
        self.conditions[index] = condition
        return replaced

    def _fit(self, entry: Unknown) -> None:
        """Set a value at a point to an unknown, which starts from the condition that it replaces."""
        target = entry.target
        sample = self._sample_symbol(target)
        if self._fitted.setdefault(sample, entry) is not entry:
            raise ProblemError(f"the unknown {sample.name.strip()} is defined twice. Keep one of them.", entry.place)
        match target:
            case Call(arguments=(Name(point, 0) | Number(point),)):
                name = f"{spelling_of(target)}({point})"
            case _:
                name = sample.name.strip()
        unknown = parameter(self._builder, entry, name)
        self._quantities.parameters.add(unknown.symbol)
        old = self._put(self._condition(sample - unknown.symbol, entry.place))
        value = given_value(old) if old else None
        if unknown.start is None and value is not None and value.is_number and unknown.low <= value <= unknown.high:
            unknown = replace(unknown, start=float(value))
        self.unknowns[entry] = unknown

    def _add_from_histories(self, histories: Sequence[Statement]) -> None:
        """Take the initial values that no condition mentions from the histories."""
        quantities = self._quantities
        mentioned = {sample.expression for condition in self.conditions for sample in condition.samples}
        start = quantities.ends[0]
        for history in histories:
            for order in range(self._orders[history.name]):
                if jet(history.name, order) not in mentioned:
                    with placed(history.place):
                        curve = quantities.derivative(history.expression, order, history.place)
                        gap = subtract(quantities.jet(history.name, order, history.place), curve)
                        at_start = quantities.at(gap, start, history.place)
                    self._put(self._condition(at_start, history.place))

    def _override(self, entry: Relation, expression: sp.Expr) -> None:
        sample = self._sample_symbol(entry.left)
        if sample in self._fitted:
            self.unknowns.pop(self._fitted[sample], None)
        given = [old.samples[0].symbol.name.strip() for old in self.conditions if len(old.samples) == 1]
        complete = len(self.conditions) >= sum(self._orders.values())
        if not self._put(self._condition(expression, entry.place)) and complete:
            hint = f" There are conditions on {listing(given)}." if given else ""
            raise ProblemError(f"there is no condition on {sample.name.strip()} alone to override.{hint}", entry.place)


def given_value(condition: Condition) -> sp.Expr | None:
    """Return the value that a condition gives its only sample, if it is of the form a*y(0) + b = 0."""
    if len(condition.samples) != 1:
        return None
    symbol = condition.samples[0].symbol
    number, rest = condition.expression.as_coeff_Add()
    if rest == symbol:
        return -number
    offset, term = condition.expression.as_independent(symbol, as_Add=True)
    factor, rest = term.as_coeff_Mul()
    return -offset / factor if rest == symbol else None


def _distinct(conditions: Iterable[Condition]) -> list[Condition]:
    """Drop repeated conditions, and refuse two different numbers for one value."""
    kept: list[Condition] = []
    first: dict[tuple[Sample, ...], tuple[sp.Expr, Place]] = {}
    for condition in conditions:
        value = given_value(condition)
        if value is not None and condition.samples in first:
            earlier, place = first[condition.samples]
            gap = value - earlier
            if gap == 0 or (value.is_number and earlier.is_number and abs(gap) <= _ROUNDING * abs(value)):
                continue
            if gap.is_number:
                name = condition.samples[0].symbol.name.strip()
                where = f" on line {place.line}" if place.line else ""
                one, other = (number_text(given) if given.is_number else given for given in (earlier, value))
                message = f"{name} is given two values: {one}{where}, and {other} here. Keep one."
                raise ProblemError(message, condition.place)
        elif value is not None:
            first[condition.samples] = value, condition.place
        kept.append(condition)
    return kept
