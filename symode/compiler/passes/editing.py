"""The changes that rewrite passes are made of. Each returns a new system, whose source map is kept true."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import sympy as sp

from symode.compiler.source_map import with_source_map
from symode.errors import Place, ProblemError
from symode.system.calculus import partial_derivative, split_jet, time_derivative
from symode.system.records import Condition, Event, Formula, Input, Lag, Sample, Statement, System, jet
from symode.system.traversal import map_expressions


def condition_at(system: System, time: float, expression: sp.Expr, place: Place) -> Condition:
    """State that an expression of the system's jets, time and parameters is zero at one time."""
    samples = [_point_sample(symbol, time) for symbol in _jets_in([expression], system.variables)]
    at_time = {sample.expression: sample.symbol for sample in samples} | {system.time: sp.Rational(time)}
    return Condition(expression.xreplace(at_time), tuple(samples), place)


def add_variables(system: System, orders: Mapping[str, int], equations: Sequence[Statement] = ()) -> System:
    """Add hidden variables, by name and order, and further equations. Results will not show these variables."""
    if taken := orders.keys() & set(system.variables):
        raise ProblemError(f"a rewrite pass cannot add the variable '{min(taken)}', since the problem has it already.")
    return replace(
        with_source_map(system),
        variables=(*system.variables, *orders),
        orders=(*system.orders, *orders.values()),
        equations=(*system.equations, *equations),
    )


def add_conditions(system: System, *conditions: Condition) -> System:
    """Add conditions, such as those of `condition_at`."""
    return replace(system, conditions=(*system.conditions, *conditions))


def substitute(system: System, values: Mapping[str, sp.Expr]) -> System:
    """Remove variables, and write for each an expression of the others, of the time and of the parameters.

    Derivatives follow by the chain rule. What sets a removed variable (a guess, a history, an event) and its delayed
    values would need the inverse, so the pass must first rewrite those itself.
    """
    places = [statement.place for statement in (*system.guesses, *system.histories) if statement.name in values]
    places += [lag.place for lag in system.lags if lag.variable in values]
    places += [event.place for event in system.events if _jets_in(event.changes, values)]
    _refuse("a change of its variable", places)
    kept = [(name, order) for name, order in zip(system.variables, system.orders, strict=True) if name not in values]
    reduced = replace(
        with_source_map(system),
        variables=tuple(name for name, _ in kept),
        orders=tuple(order for _, order in kept),
    )

    replacements = {}
    for symbol in _jets_in(_expressions_in(reduced), values):
        name, order = split_jet(symbol)
        replacements[symbol] = values[name]
        for _ in range(order):
            replacements[symbol] = time_derivative(replacements[symbol], reduced)
    changed = map_expressions(reduced, lambda expression: expression.xreplace(replacements))
    return with_single_jet_samples(changed)


def change_time(system: System, time: sp.Symbol, span: tuple[float, float], old: sp.Expr, new: sp.Expr) -> System:
    """Solve in another independent variable, `time`, whose `span` is the image of the system's.

    `old` gives the system's time as an increasing function of `time`, and `new` is its inverse. Both may hold unknowns.
    The variables keep their names, and their primes come to mean derivatives by `time`.
    """
    timed: list[Event | Lag | Input] = [*system.events, *system.lags, *system.inputs]
    _refuse("a change of the independent variable", [record.place for record in timed])
    if system.experiments:
        raise ProblemError("data cannot go with a change of the independent variable.")
    mapped = with_source_map(system)
    changed = replace(mapped, time=time, span=span)
    clock_rate = partial_derivative(old, time)

    replacements = {system.time: old}
    for symbol in _jets_in(_expressions_in(mapped), system.variables):
        name, order = split_jet(symbol)
        replacements[symbol] = jet(name)
        for _ in range(order):
            replacements[symbol] = time_derivative(replacements[symbol], changed) / clock_rate
    changed = map_expressions(changed, lambda expression: expression.xreplace(replacements))

    def image(moment: float, place: Place) -> float:
        if system.ends is not None:
            # Samples are placed in the standard time already.
            return moment
        if moment in system.span:
            return span[system.span.index(moment)]
        value = new.xreplace({system.time: sp.Rational(moment)})
        if not value.is_number:
            raise ProblemError("a condition within the span cannot go with an end that is unknown.", place)
        return float(value)

    def moved(sample: Sample, place: Place) -> Sample:
        if sample.end is None:
            return replace(sample, start=image(sample.start, place))
        integrand = sample.expression * clock_rate
        return Sample(sample.symbol, integrand, image(sample.start, place), image(sample.end, place))

    conditions = tuple(
        replace(condition, samples=tuple(moved(sample, condition.place) for sample in condition.samples))
        for condition in changed.conditions
    )

    def moved_formula(formula: Formula) -> Formula:
        return replace(formula, samples=tuple(moved(sample, formula.place) for sample in formula.samples))

    changed = replace(
        changed,
        values=tuple(map(moved_formula, changed.values)),
        plots=tuple(plotted.changed(moved_formula) for plotted in changed.plots),
    )
    solved_time = new.xreplace({system.time: mapped.source_map.solved_time})
    source_map = replace(changed.source_map, solved_time=solved_time)
    return with_single_jet_samples(replace(changed, conditions=conditions, source_map=source_map))


def with_single_jet_samples(system: System) -> System:
    """Restore the rule that a sample at a point is of a single jet, by moving the rest into its condition."""
    conditions = []
    for condition in system.conditions:
        values = {}
        samples: list[Sample] = []
        for sample in condition.samples:
            if sample.end is None:
                value = condition_at(system, sample.start, sample.expression, condition.place)
                values[sample.symbol] = value.expression
                samples += value.samples
            else:
                samples.append(sample)
        expression = condition.expression.xreplace(values)
        needed = [sample for sample in dict.fromkeys(samples) if expression.has(sample.symbol)]
        conditions.append(replace(condition, expression=expression, samples=tuple(needed)))
    return replace(system, conditions=tuple(conditions))


def _point_sample(symbol: sp.Symbol, time: float) -> Sample:
    # The brackets keep the name apart from any that a user can write.
    return Sample(sp.Symbol(f"[{symbol} at {float(time)!r}]", real=True), symbol, float(time))


def _expressions_in(system: System) -> list[sp.Basic]:
    found = []

    def collect(expression: sp.Basic) -> sp.Basic:
        found.append(expression)
        return expression

    map_expressions(system, collect)
    return found


def _jets_in(expressions: Iterable[sp.Basic], variables: Iterable[str]) -> list[sp.Symbol]:
    """Find the jets of these variables that the expressions hold, sorted by name."""
    names = set(variables)
    symbols = set().union(*(expression.free_symbols for expression in expressions))
    return sorted((symbol for symbol in symbols if split_jet(symbol)[0] in names), key=lambda symbol: symbol.name)


def _refuse(change: str, places: Sequence[Place]) -> None:
    if places:
        raise ProblemError(f"this statement cannot go with {change}.", places[0])
