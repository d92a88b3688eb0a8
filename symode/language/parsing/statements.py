"""Parses the statements that hold formulas."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

from symode.errors import Place, ProblemError, suggestion
from symode.language.parsing.directives import table_at
from symode.language.parsing.expressions import ExpressionParser
from symode.language.parsing.plots import parse_plot
from symode.language.parsing.ranges import without_indices
from symode.language.parsing.splitting import DIRECTIVES, RawStatement, list_items, split_at
from symode.language.parsing.tokens import Token
from symode.language.syntax.expressions import (
    And,
    Call,
    Comparison,
    Name,
    Negative,
    Node,
    Not,
    Number,
    Or,
    Sum,
    Tuple,
    spelling_of,
)
from symode.language.syntax.statements import (
    Change,
    Curve,
    CurveKind,
    Distributed,
    DistributedKind,
    Entry,
    Invariant,
    Lagrangian,
    Reaction,
    Relation,
    Span,
    Steady,
    TimedEvent,
    TriggeredEvent,
    Unknown,
    Varied,
)
from symode.system import limits

Rule = Callable[[ExpressionParser], Entry]


def introduced_names(statements: Iterable[RawStatement]) -> set[str]:
    """Collect the names that stand where a name is introduced. They decide whether `dx/dt` is a derivative."""
    names = set()
    for statement in statements:
        tokens = without_indices(statement.tokens)
        if statement.keyword in ("fit", "vary"):
            names |= {item[0].text for item in split_at(tokens[2:]) if item}
        elif statement.keyword in DIRECTIVES:
            names |= set(statement.text.replace(",", " ").split())
        elif len(tokens) > 1 and (tokens[1].kind == "=" or tokens[1].is_word("in")):
            names.add(tokens[0].text)
        elif len(tokens) > 1 and tokens[1].kind == "/":
            names.add(tokens[0].text.removeprefix("d"))
        if any(token.kind == "->" for token in tokens):
            names |= {token.text for token in split_at(tokens, ":")[0]}
        # The y of y', and the t of 0 < t < 1.
        for before, token, after in zip([tokens[0], *tokens], tokens, tokens[1:], strict=False):
            if after.kind == "primes" or (before.kind in ("<", "<=") and after.kind in ("<", "<=")):
                names.add(token.text)
    return names


def parse_statement(statement: RawStatement, introduced: Collection[str], folder: Path) -> list[Entry]:
    """Return one entry for each item of the statement. The path of a table is relative to the folder."""
    keyword = statement.keyword
    if not keyword and any(token.kind == "->" for token in statement.tokens):
        return [_parse(statement.tokens, introduced, _reaction)]
    if not keyword:
        return [_parse(tokens, introduced, _span_or_relation) for tokens in _unchained(statement.tokens)]
    if keyword in ("at", "when"):
        return _events(statement, introduced, folder)
    if keyword == "plot":
        return list(parse_plot(statement.tokens[2:], introduced, statement.place))
    if keyword not in _RULES:
        known = [*_RULES, "plot", *DIRECTIVES]
        hint = suggestion(keyword, known) or (
            f" The keywords are {', '.join(known)}, at and when. Equations, conditions and the span need none."
        )
        raise ProblemError(f"'{statement.tokens[0].text}:' is not a keyword.{hint}", statement.place)
    items = list_items(statement.tokens[2:])
    if not items:
        raise ProblemError(f"nothing follows '{keyword}:'.", statement.place)
    return [_parse(item, introduced, _RULES[keyword]) for item in items]


def _parse(tokens: list[Token], introduced: Collection[str], rule: Rule) -> Entry:
    parser = ExpressionParser(tokens, introduced)
    entry = rule(parser)
    parser.finish()
    return entry


def _unchained(tokens: list[Token]) -> list[list[Token]]:
    """Split a chain, such as `a' = -b' = k*a`, into statements that each set one part equal to the last."""
    *targets, value = split_at(tokens, "=")
    if len(targets) < 2 or not value or not all(targets) or any(map(_may_lack_comma, targets[1:])):
        return [tokens]
    if len(targets) * len(value) > limits.LINE_TOKENS:
        message = f"written out, this chain is past the limit of {limits.LINE_TOKENS:,} names, numbers and signs."
        raise ProblemError(message, tokens[0].place)
    equals = tokens[-len(value) - 1]
    return [[*target, equals, *value] for target in targets]


def _may_lack_comma(tokens: list[Token]) -> bool:
    """Tell whether it is like the `1 b` of `a = 1 b = 2`."""
    return any(
        left.kind == "number" and right.kind == "name" and right.column > left.column + len(left.text)
        for left, right in pairwise(tokens)
    )


def _span_or_relation(parser: ExpressionParser) -> Entry:
    """Parse a statement without a keyword."""
    place = parser.peek().place
    if parser.peek().kind == "name" and parser.peek(1).is_word("in"):
        return _range(Span, parser)
    node = parser.expression()
    match node:
        case And((Comparison("<" | "<=", low, name), Comparison("<" | "<=", same, high))) if name is same:
            return Span(name, low, high, place)
        case Comparison("=", left, right):
            return _equality(parser, left, right, place)
        case Comparison() | And() | Or() | Not():
            is_bound = isinstance(node, Comparison)
            hint = "A span has two ends: t in [0, 10]" if is_bound else "Put a comma between statements."
            raise ProblemError(f"a statement is an equation, not a comparison. {hint}", place)
    # The sum keeps a bare `y` from being read as the definition y = 0.
    return Relation("relation", Sum((node,), place), Number("0", place), place)


def _equality(parser: ExpressionParser, left: Node, right: Node, place: Place) -> Entry:
    if parser.accept(".."):
        return Span(left, right, parser.sum(), place)
    if isinstance(left, Name) and type(right) is Tuple:
        raise ProblemError(
            f"a name has one value. A span is written '{spelling_of(left)} in [0, 10]', and a vector in square "
            "brackets; decimals take a point, not a comma.",
            right.place,
        )
    return Relation("relation", left, right, place)


def _reaction(parser: ExpressionParser) -> Entry:
    place = parser.peek().place
    reactants = Number("0", place) if parser.peek().kind == "->" else parser.sum()
    parser.expect("->")
    products = Number("0", place) if parser.peek().kind == ":" else parser.sum()
    parser.expect(":", "':' and the rate, as in A -> B: k*A")
    return Reaction(reactants, products, parser.sum(), place)


def _range(kind: type[Span | Varied], parser: ExpressionParser) -> Entry:
    token = parser.peek()
    is_indexed = parser.peek(1).kind == "["
    target = parser.named() if is_indexed else Name(parser.expect("name", "a name").text, 0, token.place)
    if not (parser.accept_word("in") or parser.accept("=")):
        parser.unexpected(f"a range, as in '{token.text} in [1, 2]' (for an initial value, vary a constant in it)")
    low, high = parser.interval()
    return kind(target, low, high, token.place)


def _invariant(default_name: str, parser: ExpressionParser) -> Entry:
    place = parser.peek().place
    name = default_name
    kinds = [parser.peek(ahead).kind for ahead in range(5)]
    if kinds[:2] == ["name", "="] or (kinds[:2] == ["name", "["] and kinds[3:] == ["]", "="]):
        name = "".join(parser.take().text for _ in range(kinds.index("=")))
        parser.take()
    expression = parser.sum()
    if equals := parser.accept("="):
        raise ProblemError("an invariant takes its value from the conditions. Leave out this part.", equals.place)
    return Invariant(name, expression, place)


def _steady(parser: ExpressionParser) -> Entry:
    token = parser.expect("name", "a part of the span, as in 'steady: t in [-1, 0]'")
    if not parser.accept_word("in"):
        parser.unexpected(f"a part of the span, as in 'steady: {token.text} in [-1, 0]'")
    low, high = parser.interval()
    duration = parser.sum() if parser.accept_word("lasting") else None
    condition = parser.expression() if parser.accept_word("if") else None
    return Steady(Name(token.text, 0, token.place), low, high, duration, condition, token.place)


def _lagrangian(parser: ExpressionParser) -> Entry:
    place = parser.peek().place
    # The `L =` of `lagrangian: L = T - V` only labels it.
    if parser.peek().kind == "name" and parser.peek(1).kind == "=":
        parser.position += 2
    return Lagrangian(parser.sum(), place)


def _curve(kind: CurveKind, parser: ExpressionParser) -> Entry:
    target = parser.sum()
    match target:
        # Written Eq(y, 1).
        case Comparison("=", left, right):
            return Curve(kind, left, right, target.place)
    parser.expect("=", f"'=', as in '{kind}: y = 1'")
    return Curve(kind, target, parser.sum(), target.place)


def _unknown(parser: ExpressionParser) -> Entry:
    target = parser.sum()
    per = _per(parser)
    start = parser.sum() if parser.accept("=") else None
    per += _per(parser)
    low, high = parser.interval() if parser.accept_word("in") else (None, None)
    return Unknown(target, start, low, high, target.place, per + _per(parser))


def _per(parser: ExpressionParser) -> tuple[str, ...]:
    """Parse `per ID`, `per ID and day`, or nothing."""
    names: list[str] = []
    while parser.accept_word("per") or (names and parser.accept_word("and")):
        names.append(parser.expect("name", "the name of a column, as in 'per ID'").text)
    return tuple(names)


def _distribution(kind: DistributedKind, parser: ExpressionParser) -> Entry:
    target = parser.sum()
    example = "C ~ lognormal" if kind == "noise" else "V ~ normal(30, 5)"
    parser.expect("~", f"'~', as in '{kind}: {example}'")
    return distributed(kind, target, parser.sum())


def distributed(kind: DistributedKind, target: Node, distribution: Node) -> Distributed:
    """Make the statement of a distribution, which has been parsed as a name or a call."""
    if not isinstance(distribution, Name | Call) or distribution.primes:
        message = "expected the name of a distribution, as in normal, negative_binomial or lognormal(0.1)."
        raise ProblemError(message, distribution.place)
    return Distributed(kind, target, distribution.name, tuple(distribution.children), target.place)


# The rule for one item after each keyword.
_RULES: dict[str, Rule] = {
    "energy": partial(_invariant, "energy"),
    "invariant": partial(_invariant, ""),
    "lagrangian": _lagrangian,
    "exact": partial(_curve, "exact"),
    "guess": partial(_curve, "guess"),
    "history": partial(_curve, "history"),
    "fit": _unknown,
    "noise": partial(_distribution, "noise"),
    "prior": partial(_distribution, "prior"),
    "steady": _steady,
    "vary": partial(_range, Varied),
}


def _events(statement: RawStatement, introduced: Collection[str], folder: Path) -> list[Entry]:
    place = statement.place
    head, *bodies = split_at(statement.tokens, ":")
    actions = list_items(bodies[0]) if len(bodies) == 1 else []
    if not actions:
        raise ProblemError("an event reads 'at t = 12: x = x + 1' or 'when x = 0: stop', with one colon.", place)
    # Every event is listed, so `record` is the action that does nothing.
    jumps = [action for action in actions if not (len(action) == 1 and action[0].is_word("stop", "record"))]
    stop = any(len(action) == 1 and action[0].is_word("stop") for action in actions)
    changes = tuple(_change(ExpressionParser(jump, introduced)) for jump in jumps)

    parser = ExpressionParser(head, introduced)
    parser.take()
    events: list[Entry]
    if statement.keyword == "when":
        events = [TriggeredEvent(parser.expression(), changes, stop, place)]
    else:
        token = parser.expect("name", "the independent variable, as in 'at t = 12'")
        variable = Name(token.text, 0, token.place)
        if parser.accept_word("from"):
            table = table_at(parser.expect("path", "the name of a file").text, statement, folder)
            events = [TimedEvent(variable, variable, None, changes, stop, place, table)]
        else:
            parser.expect("=")
            times = list(_times(parser))
            period = parser.sum() if parser.accept_word("every") else None
            events = [TimedEvent(variable, time, period, changes, stop, place) for time in times]
    parser.expect("end", "':'")
    return events


def _times(parser: ExpressionParser) -> Iterator[Node]:
    yield parser.sum()
    while parser.accept(","):
        before = parser.peek(-2)
        after = parser.peek()
        if before.kind == after.kind == "number" and after.column == before.column + len(before.text) + 1:
            raise ProblemError("decimals take a point; between two times, put a space after the comma.", after.place)
        yield parser.sum()


def _change(parser: ExpressionParser) -> Change:
    target = parser.sum()
    operator = parser.accept("=", "+=", "-=") or parser.unexpected("'=' and the new value")
    value = parser.sum()
    parser.finish()
    if operator.kind != "=":
        step = value if operator.kind == "+=" else Negative(value, value.place)
        value = Sum((target, step), value.place)
    return Change(target, value, target.place)
