"""The `for` of a line: cuts it out of the line's tokens, and repeats the statements that use its indices."""

from collections.abc import Collection, Sequence

from symode.errors import ProblemError
from symode.language.parsing.expressions import ExpressionParser
from symode.language.parsing.tokens import BRACKETS, Token
from symode.language.syntax.expressions import Index, free_names, is_plain_name, name_of
from symode.language.syntax.statements import Entry, Relation, Repeated, Span, expressions_of

Clause = list[Token]


def starts_clause(tokens: Sequence[Token], position: int = 0) -> bool:
    """Tell whether the tokens read `for i in` or `for i =` from this position on."""
    match tokens[position : position + 3]:
        case [word, name, relation]:
            return word.is_word("for") and name.kind == "name" and (relation.is_word("in") or relation.kind == "=")
    return False


def cut_clauses(run: list[Token]) -> tuple[list[Token], list[Clause]]:
    """Return a line's tokens without each `for ...` that stands outside brackets, and those clauses."""
    if not any(token.text.lower() == "for" for token in run):
        return run, []
    kept: list[Token] = []
    clauses: list[Clause] = []
    target = kept
    depth = 0
    bracketed: set[str] = set()
    for position, token in enumerate(run):
        depth += (token.kind in BRACKETS) - (token.kind in BRACKETS.values())
        if depth:
            bracketed.add(token.text)
        elif target is kept and starts_clause(run, position):
            target = []
            clauses.append(target)
        elif token.kind == ":" or (token.kind == "," and not _is_next_range(run[position + 1 :], bracketed)):
            if target is not kept and all(part.kind != ".." for part in target):
                raise ProblemError("the range of an index reads 1..N, and holds both ends.", token.place)
            is_prefix = target is not kept and not kept
            target = kept
            if is_prefix:
                continue
        target.append(token)
    if not kept:
        raise ProblemError("nothing stands before this 'for', as in \"u[i]' = -u[i] for i in 1..N\".", run[0].place)
    return kept, clauses


def _is_next_range(tokens: Sequence[Token], bracketed: Collection[str]) -> bool:
    """Tell the `j in 1..M` of `for i in 1..N, j in 1..M` from a span: an index has stood in brackets."""
    match tokens[:3]:
        case [name, word, first] if word.is_word("in") and first.kind != "[":
            return name.text in bracketed and name.text not in ("t", "x")
    return False


def without_indices(tokens: list[Token]) -> list[Token]:
    """Leave out each square bracket that follows a name, with what it holds."""
    kept: list[Token] = []
    depth = 0
    for token in tokens:
        if depth or (token.kind == "[" and kept and kept[-1].kind == "name" and not kept[-1].is_word("in")):
            depth += (token.kind == "[") - (token.kind == "]")
        else:
            kept.append(token)
    return kept


def repeated(entries: Sequence[Entry], clauses: Sequence[Clause], introduced: Collection[str]) -> list[Entry]:
    """Repeat each statement of a line that uses an index. Of several ranges for it, the next one on the line counts."""
    ranges = []
    for clause in clauses:
        parser = ExpressionParser(clause, introduced)
        ranges.append(parser.ranges())
        parser.finish()
    used: set[Index] = set()
    found = []
    for entry in entries:
        indices = _indices_for(entry, ranges)
        used.update(indices)
        found.append(Repeated(entry, indices, entry.place) if indices else entry)
    for first, *_ in ranges:
        if first not in used:
            hint = "A span is a statement of its own, as in 't in [0, 10]'."
            raise ProblemError(f"nothing on this line uses the index {first.name}. {hint}", first.place)
    return found


def _indices_for(entry: Entry, ranges: Sequence[tuple[Index, ...]]) -> tuple[Index, ...]:
    wanted = set() if isinstance(entry, Span) else set(free_names(*expressions_of(entry)))
    if isinstance(entry, Relation) and is_plain_name(entry.left):
        wanted.discard(name_of(entry.left))
    start = entry.place.line or 0, entry.place.column or 0
    following = [each for each in ranges if (each[0].place.line or 0, each[0].place.column or 0) > start]
    preceding = [each for each in ranges if each not in following]
    chosen: list[Index] = []
    for indices in (*following, *reversed(preceding)):
        names = {index.name for index in indices}
        if names & wanted:
            chosen += indices
            wanted -= names
    return tuple(chosen)
