"""What a problem shows besides its variables and outputs: numbers of the solution, and the curves of `plot:`."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import sympy as sp

from symode.data.observations import NOISE_SUFFIX
from symode.errors import Place, ProblemError, listing
from symode.language.resolution.builder import Builder, placed
from symode.language.resolution.conditions import given_value
from symode.language.syntax.expressions import Name, Node, name_of, spelling_of, walk
from symode.language.syntax.statements import Draft, Invariant, Plot, expressions_of
from symode.system.records import Condition, Formula, Plotted, Statement, System
from symode.system.times import snap


def lone_names(draft: Draft) -> set[str]:
    """Return the names that are written only once. The definition of such a name is used nowhere."""
    counts = Counter(name_of(node) for entry in draft.entries for node in walk(*expressions_of(entry)))
    return {name for name, count in counts.items() if count == 1}


def values(
    builder: Builder, span: tuple[float, float], lone: Collection[str], unknowns: set[sp.Symbol]
) -> tuple[Formula, ...]:
    """Return the definitions that are numbers to report.

    Those hold a value at a point, an integral or one of the `unknowns`; or follow from constants and have no other use.
    """
    quantities = builder.quantities
    found = []
    for name, entry in builder.roles.definitions.items():
        expression = builder.values.get(name)
        if expression is None:
            continue
        samples = set(quantities.samples_in(expression))
        symbols = builder.gauge.symbols(expression)
        is_derived = any(name_of(node) in builder.roles.declared for node in walk(entry.right))
        is_number = symbols <= samples | quantities.parameters and symbols.isdisjoint(builder.settable)
        if is_number and (samples or symbols & unknowns or (is_derived and name in lone)):
            found.append(_formula(builder, name, expression, span, entry.place))
    return tuple(found)


def outputs_of_given_values(builder: Builder, conditions: Sequence[Condition]) -> list[Statement]:
    """Return the definitions such as `y/y(0)` that vary in time, and whose values at points the conditions give."""
    quantities = builder.quantities
    held = {name: value for name, value in builder.values.items() if quantities.samples_in(value)}
    if not held:
        return []
    given = {
        symbol: time
        for symbol, time in quantities.points.items()
        if quantities.samples[symbol].expression == quantities.time
    }
    given |= {each.samples[0].symbol: value for each in conditions if (value := given_value(each)) is not None}
    found = []
    for name, expression in held.items():
        entry = builder.roles.definitions[name]
        samples = set(quantities.samples_in(expression))
        varies = not builder.gauge.symbols(expression) <= samples | quantities.parameters
        if varies and samples <= given.keys() and isinstance(entry.left, Name):
            # A definition that has no value there, as y/y(0) for y(0) = 0, is left to the note on unused ones.
            with suppress(ProblemError):
                found.append(Statement(builder.gauge.substitute(expression, given), entry.place, name))
    return found


def plots(builder: Builder, draft: Draft, span: tuple[float, float]) -> tuple[Plotted, ...]:
    """Build the curves of all `plot:` statements."""

    taken = {*builder.roles.declared, *builder.quantities.seen}
    invariants = {entry.name: entry.expression for entry in draft.of(Invariant) if entry.name not in taken}
    repeats = Counter((entry.place, entry.ordinate_text) for entry in draft.of(Plot))
    numbers: Counter[tuple[Place, str]] = Counter()

    def formula(node: Node, text: str, place: Place) -> Formula:
        is_invariant = isinstance(node, Name) and spelling_of(node) in invariants
        expression = builder.build(invariants[spelling_of(node)] if is_invariant else node)
        name = spelling_of(node) if isinstance(node, Name) else text
        if expression in builder.quantities.jets and not isinstance(node, Name):
            name = expression.name
        elif not isinstance(node, Name) and repeats[place, text] > 1:
            # These are the entries of a vector, or of a statement with `for`.
            numbers[place, text] += 1
            name = f"({text})[{numbers[place, text]}]"
        return _formula(builder, name, expression, span, node.place)

    panels: dict[Place, int] = {}
    found = []
    for entry in draft.of(Plot):
        ordinate = formula(entry.ordinate, entry.ordinate_text, entry.place)
        abscissa = None
        if entry.abscissa is not None and not builder.roles.is_time(entry.abscissa):
            abscissa = formula(entry.abscissa, entry.abscissa_text, entry.place)
        found.append(Plotted(ordinate, abscissa, panels.setdefault(entry.place, len(panels))))
    return tuple(found)


def _formula(builder: Builder, name: str, expression: sp.Expr, span: tuple[float, float], place: Place) -> Formula:
    with placed(place):
        builder.gauge.keep(expression)
    expression = expression.xreplace(builder.quantities.jumps)
    samples = []
    for symbol in builder.quantities.samples_in(expression):
        sample = builder.quantities.samples[symbol]
        end = None if sample.end is None else float(snap(sample.end, span))
        samples.append(replace(sample, start=float(snap(sample.start, span)), end=end))
    return Formula(name, expression, tuple(samples), place)


def unused_definitions(builder: Builder, system: System, lone: Collection[str]) -> list[str]:
    """Return notes on the definitions that nothing uses and nothing shows."""
    shown = (
        {each.name for each in (*system.outputs, *system.invariants)}
        | {value.name for value in system.values}
        | system.complex_names
    )
    observed = {series.name for experiment in system.experiments for series in experiment.series}
    shown |= observed | {name + NOISE_SUFFIX for name in observed}
    # A constant `tol` has a note of its own.
    unused = [name for name in builder.roles.definitions if name in lone and name not in shown and name != "tol"]
    constants = [name for name in unused if name in system.constants or name in builder.functions]
    notes = []
    if names := _stems(constants):
        notes.append(f"{listing(map(repr, names))} {'are' if len(names) > 1 else 'is'} defined but never used.")
    for name in _stems(set(unused) - set(constants)):
        notes.append(f"'{name}' is defined but never used or shown. To draw it, write 'plot: {name}'.")
    return notes


def _stems(names: Iterable[str]) -> list[str]:
    """Sort the names, with one for all the entries of an array."""
    return sorted({name.partition("[")[0] for name in names}, key=str.casefold)
