"""A position in the tokens of one statement."""

from collections.abc import Sequence
from typing import NoReturn

from symode.errors import ProblemError
from symode.language.parsing.tokens import Token

_SPAN = "A span reads 't in [0, 10]'."
_WHEN = "For cases, write Piecewise((1, t < 2), (0, True)); for an event, 'when y = 0: stop'."
_OWN_LINE = "Leave out the word, and put a comma or a new line between statements."
# Words and signs of other languages, and of prose, with what to write in their place.
_FOREIGN = {
    **dict.fromkeys(("from", "to", ".."), _SPAN),
    **dict.fromkeys(("if", "else", "then"), _WHEN),
    **dict.fromkeys(("with", "where", "and", "let"), _OWN_LINE),
    "for": "Indices read 'for i in 1..N', and a span 't in [0, 10]', after a comma or on a new line.",
    **dict.fromkeys(
        ("at", "every", "when", "stop"), "An event reads 'at t = 0 every 8: y = y + 1' or 'when y = 0: stop'."
    ),
    "until": "For a few repeats, list the times: 'at t = 0, 8, 16: ...'.",
    "{": "Write * to multiply, round brackets for an argument, and k_12 for k_{12}.",
}
# What to write in place of a token that cannot follow an operand, by its kind.
_AFTER_OPERAND = {
    **dict.fromkeys(
        ("name", "number", "(", "√"), "Write * to multiply, and put the argument of a function in round brackets."
    ),
    **dict.fromkeys((":", ";"), _SPAN),
    ",": "Decimals take a point, not a comma.",
    "=": "A statement has one '='; put a comma or a new line between statements.",
}


class Cursor:
    """Moves through tokens, after which there is one of the kind `end`."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        last = tokens[-1]
        self._tokens = [*tokens, Token("end", "", last.line, last.column + len(last.text))]
        self.position = 0

    def peek(self, ahead: int = 0) -> Token:
        """Return a token without taking it; past either end, the token at that end."""
        index = self.position + ahead
        if 0 <= index < len(self._tokens):
            return self._tokens[index]
        return self._tokens[0] if index < 0 else self._tokens[-1]

    def take(self) -> Token:
        token = self.peek()
        self.position += 1
        return token

    def accept(self, *kinds: str) -> Token | None:
        """Take the next token if it is of one of these kinds."""
        return self.take() if self.peek().kind in kinds else None

    def accept_word(self, word: str) -> Token | None:
        return self.take() if self.peek().is_word(word) else None

    def expect(self, kind: str, wanted: str = "") -> Token:
        """Take the next token, which must be of this kind. `wanted` describes it in the error."""
        return self.accept(kind) or self.unexpected(wanted or f"'{kind}'")

    def finish(self) -> None:
        self.expect("end", "the end of the statement")

    def unexpected(self, wanted: str) -> NoReturn:
        """Refuse the next token."""
        token = self.peek()
        if token.kind == "end":
            raise ProblemError(f"the statement ends where {wanted} should follow.", token.place)
        hint = _hint(self.peek(-1) if self.position else None, token)
        raise ProblemError(f"expected {wanted}, not '{token.text:.40}'. {hint}".rstrip(), token.place)


def _hint(before: Token | None, token: Token) -> str:
    """Return the likely fix for an unexpected token, judged from it and the one before; empty if there is none."""
    if before and before.kind == "name" and before.text in _FOREIGN:
        return _FOREIGN[before.text]
    if token.text in _FOREIGN:
        return _FOREIGN[token.text]
    if token.kind == "/" and (before is None or before.kind == "/"):
        return "A comment starts with #."
    if before and before.kind == token.kind == "number":
        return "Write a number without spaces, and * to multiply."
    if before and before.kind in ("name", "number", "primes", ")", "]", "}"):
        return _AFTER_OPERAND.get(token.kind, "")
    return "The absolute value is Abs(x)." if token.kind == "|" else ""
