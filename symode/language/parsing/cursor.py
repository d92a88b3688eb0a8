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
    **dict.fromkeys(("for", "with", "where", "and", "let"), _OWN_LINE),
    **dict.fromkeys(
        ("at", "every", "when", "stop"), "An event reads 'at t = 0 every 8: y = y + 1' or 'when y = 0: stop'."
    ),
    "until": "For a few repeats, list the times: 'at t = 0, 8, 16: ...'.",
    "[": "Write * to multiply, round brackets for an argument, and x1 for x[1].",
    "{": "Write * to multiply, round brackets for an argument, and k_12 for k_{12}.",
}


class Cursor:
    def __init__(self, tokens: Sequence[Token]) -> None:
        last = tokens[-1]
        self._tokens = [*tokens, Token("end", "", last.line, last.column + len(last.text))]
        self.position = 0

    def peek(self, ahead: int = 0) -> Token:
        index = self.position + ahead
        return self._tokens[index if 0 <= index < len(self._tokens) else 0 if index < 0 else -1]

    def take(self) -> Token:
        token = self.peek()
        self.position += 1
        return token

    def accept(self, *kinds: str) -> Token | None:
        return self.take() if self.peek().kind in kinds else None

    def accept_word(self, word: str) -> Token | None:
        return self.take() if self.peek().is_word(word) else None

    def expect(self, kind: str, wanted: str = "") -> Token:
        return self.accept(kind) or self.unexpected(wanted or f"'{kind}'")

    def finish(self) -> None:
        self.expect("end", "the end of the statement")

    def unexpected(self, wanted: str) -> NoReturn:
        token, before = self.peek(), self.peek(-1)
        if token.kind == "end":
            raise ProblemError(f"the statement ends where {wanted} should follow.", token.place)
        hint = ""
        foreign = _FOREIGN.get(before.text) if self.position and before.kind == "name" else None
        if foreign := foreign or _FOREIGN.get(token.text):
            hint = f" {foreign}"
        elif token.kind == before.kind == "/":
            hint = " A comment starts with #."
        elif self.position and before.kind == token.kind == "number":
            hint = " Write a number without spaces, and * to multiply."
        elif self.position and before.kind in ("name", "number", "primes", ")", "]", "}"):
            if token.kind in ("name", "number", "(", "[", "{", "√"):
                hint = " Write * to multiply, and put the argument of a function in round brackets."
            elif token.kind == ",":
                hint = " Decimals take a point, not a comma."
            elif token.kind in (":", ";"):
                hint = f" {_SPAN}"
            elif token.kind == "=":
                hint = " A statement has one '='; put a comma or a new line between statements."
        elif token.kind == "|":
            hint = " The absolute value is Abs(x)."
        raise ProblemError(f"expected {wanted}, not '{token.text:.40}'.{hint}", token.place)
