"""Splits lines into statements: where one runs on, and where a comma or a semicolon ends it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import NamedTuple

from symode.data.characters import plain
from symode.errors import Place, ProblemError
from symode.language.parsing.ranges import Clause, cut_clauses, starts_clause
from symode.language.parsing.tokens import BRACKETS, Token, scan
from symode.language.syntax.expressions import COMPARISONS
from symode.system import limits

# What follows these keywords is not a formula: paths and options are taken as they are typed.
DIRECTIVES = ("data", "input", "set")
_DIRECTIVE = re.compile(rf"""({"|".join(DIRECTIVES)})\s*:((?:"[^"]*"|[^;#])*)""", re.IGNORECASE)
# The path in `at t from doses.csv:`, which ends at a colon that is no drive's.
_EVENT_TABLE = re.compile(r"""\bat\s+[^\s=]+\s+from\s+("[^"]*"|[^;#]+?)\s*:(?![\\/])""", re.IGNORECASE)
_OPERATORS = ("+", "-", "*", "/", "^", "&", "|", "..", *COMPARISONS)


@dataclass
class RawStatement:
    """The tokens of one statement. After a directive, `text` holds the rest."""

    tokens: list[Token] = field(default_factory=list)
    keyword: str = ""
    text: str = ""

    @property
    def place(self) -> Place:
        return self.tokens[0].place


class RawLine(NamedTuple):
    """The statements of one line, with those that it runs on into, and each `for ...` among them."""

    statements: list[RawStatement]
    clauses: list[Clause]


def split_lines(lines: Iterable[Place]) -> list[RawLine]:
    found: list[RawLine] = []
    last = None
    for run in _logical_lines(lines):
        if run[0].line is not last:
            found.append(RawLine([], []))
        last = run[-1].line
        tokens, clauses = cut_clauses(run)
        found[-1].statements.extend(_statements(tokens))
        found[-1].clauses.extend(clauses)
    return found


def without_paths(text: str) -> str:
    """Blank out the paths of tables in a line. All else keeps its column."""
    for match in _EVENT_TABLE.finditer(plain(text)):
        text = text[: match.start(1)] + " " * len(match[1]) + text[match.end(1) :]
    for match in _DIRECTIVE.finditer(plain(text)):
        if match[1].lower() != "set":
            text = text[: match.start(2)] + " " * len(match[2]) + text[match.end(2) :]
    return text


def _line_tokens(line: Place, depth: int) -> Iterator[Token]:
    """Yield the tokens of a line in `depth` open brackets. What follows a directive is one token, of kind `text`."""
    text = plain(line.text)
    tokens = scan(line)
    at_statement_start = depth == 0
    while token := next(tokens, None):
        yield token
        if at_statement_start and token.is_word(*DIRECTIVES) and (match := _DIRECTIVE.match(text, token.column)):
            yield Token("text", line.text[match.start(2) : match.end(2)], line, match.start(2))
            tokens = scan(line, match.end())
        elif at_statement_start and token.is_word("at") and (match := _EVENT_TABLE.match(text, token.column)):
            yield from islice(tokens, 2)
            yield Token("path", line.text[match.start(1) : match.end(1)], line, match.start(1))
            tokens = scan(line, match.end(1))
        at_statement_start = token.kind in (",", ";")


def _logical_lines(lines: Iterable[Place]) -> Iterator[list[Token]]:
    """Yield the tokens between line ends and semicolons, with continued lines joined."""
    run: list[Token] = []
    opened: list[Token] = []
    for line in lines:
        if run and run[-1].kind == "text" and _directive_runs_on(run[-1], line):
            run[-1] = run[-1]._replace(text=f"{run[-1].text} {line.text.partition('#')[0]}")
            continue
        tokens = list(islice(_line_tokens(line, len(opened)), limits.LINE_TOKENS + 1))
        if run and tokens and not opened and not _runs_on(run, tokens):
            yield run
            run = []
        if len(run) + len(tokens) > limits.LINE_TOKENS:
            raise ProblemError(f"this line is past the limit of {limits.LINE_TOKENS:,} names, numbers and signs.", line)
        for token in tokens:
            _match_bracket(token, opened)
            if token.kind != ";" or opened:
                run.append(token)
            elif run:
                yield run
                run = []
    if opened:
        raise ProblemError(f"this '{opened[0].text}' is never closed.", opened[0].place)
    if run:
        yield run


def _match_bracket(token: Token, opened: list[Token]) -> None:
    """Update the stack of opened brackets for one token."""
    if token.kind in BRACKETS:
        opened.append(token)
        if len(opened) > limits.NESTING:
            raise ProblemError(f"brackets are nested past the limit of {limits.NESTING} levels.", token.place)
    elif token.kind in BRACKETS.values():
        if not opened:
            raise ProblemError(f"this '{token.text}' closes no bracket.", token.place)
        first = opened.pop()
        if BRACKETS[first.kind] != token.kind:
            hint = "Brackets must match; a span holds both its ends, as in 't in [0, 10]'."
            raise ProblemError(f"this '{first.text}' is closed by a '{token.text}'. {hint}", first.place)


def _indented(line: Place, above: Place) -> bool:
    return len(line.text) - len(line.text.lstrip()) > len(above.text) - len(above.text.lstrip())


def _directive_runs_on(token: Token, line: Place) -> bool:
    text = token.text.rstrip()
    return text.rfind("[") > text.rfind("]") or (text[-1:] in ("", ",") and _indented(line, token.line))


def _runs_on(run: list[Token], following: list[Token]) -> bool:
    """Tell whether the tokens of the following line continue those before, when no bracket is open."""
    last = run[-1]
    first = following[0]
    if last.kind == "text":
        return False
    if last.kind in (*_OPERATORS, ":") or last.is_word("and", "or"):
        return True
    if starts_clause(following) or (first.is_word("if") and any(token.is_word("for") for token in run)):
        return all(token.kind != ":" for token in following)
    if last.kind == ",":
        return _indented(first.line, run[0].line)
    if first.kind == "-":
        after_span = len(run) > 1 and run[1].is_word("in")
        return not after_span and all(token.kind != "=" for token in following)
    return first.kind in _OPERATORS or first.is_word("and", "or")


def split_at(tokens: list[Token], separator: str = ",") -> list[list[Token]]:
    """Split tokens at the separators that stand outside brackets."""
    found: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        if token.kind in BRACKETS:
            depth += 1
        elif token.kind in BRACKETS.values():
            depth -= 1
        if token.kind == separator and not depth:
            found.append([])
        else:
            found[-1].append(token)
    return found


def list_items(tokens: list[Token]) -> list[list[Token]]:
    """Split a list at its commas, and refuse one that looks like a decimal comma."""
    found = [piece for piece in split_at(tokens) if piece]
    for left, right in pairwise(found):
        before = left[-1]
        after = right[0]
        no_space = before.line is after.line and after.column == before.column + len(before.text) + 1
        both_are_equations = all(any(token.kind == "=" for token in side) for side in (left, right))
        if before.kind == after.kind == "number" and ((no_space and not both_are_equations) or len(right) == 1):
            raise ProblemError(
                f"a comma separates statements, and cannot stand in a number. Write {before.text}.{after.text} with a "
                "decimal point, and thousands without a separator.",
                after._replace(column=max(0, after.column - 1)).place,
            )
    return found


def _statements(run: list[Token]) -> Iterator[RawStatement]:
    """Split at commas until a keyword, which covers the rest up to the next keyword."""
    has_colon = any(token.kind == ":" for token in run)
    groups = [RawStatement()]
    for piece in filter(None, split_at(run)):
        first = piece[0]
        second = piece[1].kind if len(piece) > 1 else ""
        event = has_colon and first.is_word("at", "when") and second not in ("", "=", "primes")
        if first.kind == "name" and (event or second in (":", "text")):
            groups.append(RawStatement([], first.text.lower(), piece[1].text if second == "text" else ""))
        tokens = groups[-1].tokens
        if tokens:
            tokens.append(first._replace(kind=",", text=","))
        tokens += piece
    yield from map(RawStatement, list_items(groups[0].tokens))
    yield from groups[1:]
