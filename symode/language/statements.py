"""The tokens of a statement to the entries of a draft."""

from collections.abc import Callable, Collection, Iterable, Iterator

from symode.errors import ProblemError, suggestion
from symode.language.draft import Entry, Node
from symode.language.formulas.grammar import Grammar
from symode.language.formulas.tokens import Token
from symode.language.splitting import VERBATIM, Phrase, items, pieces


def introduced_names(phrases: Iterable[Phrase]) -> set[str]:
    """The names that stand where a name is introduced. They decide whether `dx/dt` is a derivative."""
    named = set()
    for phrase in phrases:
        tokens = phrase.tokens
        if phrase.keyword in ("fit", "vary"):
            named |= {item[0].text for item in pieces(tokens[2:]) if item}
        elif phrase.keyword in VERBATIM:
            named |= set(phrase.text.replace(",", " ").split())
        elif len(tokens) > 1 and (tokens[1].kind == "=" or tokens[1].is_word("in")):
            named.add(tokens[0].text)
        elif len(tokens) > 1 and tokens[1].kind == "/":
            named.add(tokens[0].text.removeprefix("d"))
        for before, token, after in zip([tokens[0], *tokens], tokens, tokens[1:], strict=False):
            if after.kind == "primes" or (before.kind in ("<", "<=") and after.kind in ("<", "<=")):
                named.add(token.text)
    return named


def entries_of(phrase: Phrase, named: Collection[str]) -> Iterator[Entry]:
    keyword = phrase.keyword
    if not keyword:
        yield from (_whole(tokens, named, _plain) for tokens in _unchained(phrase.tokens))
    elif keyword in ("at", "when"):
        yield from _events(phrase, named)
    elif keyword in _READERS:
        listed = items(phrase.tokens[2:])
        if not listed:
            raise ProblemError(f"nothing follows '{keyword}:'.", phrase.place)
        for item in listed:
            yield _whole(item, named, lambda grammar: _READERS[keyword](grammar, keyword))
    else:
        known = [*_READERS, *VERBATIM]
        hint = suggestion(keyword, known) or (
            f" The keywords are {', '.join(known)}, at and when. Equations, conditions and the span need none."
        )
        raise ProblemError(f"'{phrase.tokens[0].text}:' is not a keyword.{hint}", phrase.place)


def _unchained(tokens: list[Token]) -> list[list[Token]]:
    """`y(0) = y'(0) = 0` as one statement for each value. Other chains are more likely two statements run together."""
    *targets, value = pieces(tokens, "=")
    if len(targets) < 2 or not value or not all(_is_at_point(target) for target in targets):
        return [tokens]
    equals = tokens[-len(value) - 1]
    return [[*target, equals, *value] for target in targets]


def _is_at_point(tokens: list[Token]) -> bool:
    kinds = [token.kind for token in tokens if token.kind != "primes"]
    return kinds[:2] == ["name", "("] and kinds[-1] == ")"


def _whole(tokens: list[Token], named: Collection[str], read: Callable[[Grammar], Entry]) -> Entry:
    grammar = Grammar(tokens, named)
    entry = read(grammar)
    grammar.finish()
    return entry


def _plain(grammar: Grammar) -> Entry:
    """A span, or a relation whose kind depends on the other statements."""
    place = grammar.peek().place
    if grammar.peek().kind == "name" and grammar.peek(1).is_word("in"):
        return _range(grammar, "span")
    node = grammar.expression()
    if node.op == "and" and len(node.args) == 2 and all(link.text in ("<", "<=") for link in node.args):
        (low, name), (same, high) = node.args[0].args, node.args[1].args
        if name is same:
            return Entry("span", place, (name, low, high))
    if node.op in ("and", "or", "not") or (node.op == "compare" and node.text != "="):
        hint = "A span has two ends: t in [0, 10]" if node.op == "compare" else "Put a comma between statements."
        raise ProblemError(f"a statement is an equation, not a comparison. {hint}", place)
    if node.op != "compare":
        return Entry("relation", place, (Node("sum", place, (node,)), Node("number", place, text="0")))
    left, right = node.args
    if grammar.accept(".."):
        return Entry("span", place, (left, right, grammar.sum()))
    if left.op == "name" and right.op == "tuple":
        raise ProblemError(
            f"a name has one value. A span is written '{left.text} in [0, 10]'; decimals take a point, not a comma.",
            right.place,
        )
    return Entry("relation", place, (left, right))


def _range(grammar: Grammar, kind: str) -> Entry:
    token = grammar.expect("name", "a name")
    if not (grammar.accept_word("in") or grammar.accept("=")):
        grammar.unexpected(f"a range, as in '{token.text} in [1, 2]' (for an initial value, vary a constant in it)")
    return Entry(kind, token.place, (Node("name", token.place, text=token.text), *grammar.interval().args))


def _invariant(grammar: Grammar, keyword: str) -> Entry:
    place, name = grammar.peek().place, "energy" if keyword == "energy" else ""
    if grammar.peek().kind == "name" and grammar.peek(1).kind == "=":
        name = grammar.take().text
        grammar.take()
    expression = grammar.sum()
    if equals := grammar.accept("="):
        raise ProblemError("an invariant takes its value from the conditions. Leave out this part.", equals.place)
    return Entry("invariant", place, (expression,), name)


def _curve(grammar: Grammar, keyword: str) -> Entry:
    target = grammar.sum()
    if target.op == "compare" and target.text == "=":
        return Entry(keyword, target.place, target.args)
    grammar.expect("=", f"'=', as in '{keyword}: y = 1'")
    return Entry(keyword, target.place, (target, grammar.sum()))


def _unknown(grammar: Grammar, keyword: str) -> Entry:
    target = grammar.sum()
    none = Node("none", target.place)
    start = grammar.sum() if grammar.accept("=") else none
    bounds = grammar.interval().args if grammar.accept_word("in") else (none, none)
    return Entry(keyword, target.place, (target, start, *bounds))


_READERS: dict[str, Callable[[Grammar, str], Entry]] = {
    "energy": _invariant,
    "invariant": _invariant,
    "exact": _curve,
    "guess": _curve,
    "history": _curve,
    "fit": _unknown,
    "vary": _range,
}


def _events(phrase: Phrase, named: Collection[str]) -> Iterator[Entry]:
    place = phrase.place
    head, *bodies = pieces(phrase.tokens, ":")
    actions = items(bodies[0]) if len(bodies) == 1 else []
    if not actions:
        raise ProblemError("an event reads 'at t = 12: x = x + 1' or 'when x = 0: stop', with one colon.", place)
    jumps = [action for action in actions if not (len(action) == 1 and action[0].is_word("stop"))]
    stop = "stop" if len(jumps) < len(actions) else ""
    changes = Node("tuple", place, tuple(_change(Grammar(jump, named)) for jump in jumps))

    grammar = Grammar(head, named)
    grammar.take()
    if phrase.keyword == "when":
        yield Entry("when", place, (grammar.expression(), changes), stop)
    else:
        token = grammar.expect("name", "the independent variable, as in 'at t = 12'")
        grammar.expect("=")
        times = [grammar.sum()]
        while grammar.accept(","):
            before, after = grammar.peek(-2), grammar.peek()
            if before.kind == after.kind == "number" and after.column == before.column + len(before.text) + 1:
                raise ProblemError(
                    "decimals take a point; between two times, put a space after the comma.", after.place
                )
            times.append(grammar.sum())
        period = grammar.sum() if grammar.accept_word("every") else Node("none", place)
        for time in times:
            yield Entry("at", place, (Node("name", token.place, text=token.text), time, period, changes), stop)
    grammar.expect("end", "':'")


def _change(grammar: Grammar) -> Node:
    target = grammar.sum()
    operator = grammar.accept("=", "+=", "-=") or grammar.unexpected("'=' and the new value")
    value = grammar.sum()
    grammar.finish()
    if operator.kind != "=":
        step = value if operator.kind == "+=" else Node("negative", value.place, (value,))
        value = Node("sum", value.place, (target, step))
    return Node("tuple", target.place, (target, value))
