"""A position in the tokens of one statement."""

from collections.abc import Sequence
from typing import NoReturn

from symode.errors import ProblemError
from symode.problem.formulas.tokens import Token


class Cursor:
    def __init__(self, tokens: Sequence[Token]) -> None:
        last = tokens[-1]
        self._tokens = [*tokens, Token("end", "", last.line, last.column + len(last.text))]
        self.position = 0

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[max(0, min(self.position + ahead, len(self._tokens) - 1))]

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
        if self.position and before.kind in ("name", "number", "primes", ")", "]", "}"):
            if token.kind in ("name", "number", "(", "[", "{", "√"):
                hint = " Write * to multiply, and put the argument of a function in round brackets."
            elif token.kind == ",":
                hint = " Decimals take a point, not a comma."
            elif token.kind == "=":
                hint = " A statement has one '='; put a comma or a new line between statements."
        elif token.kind == "|":
            hint = " The absolute value is Abs(x)."
        raise ProblemError(f"expected {wanted}, not '{token.text:.40}'.{hint}", token.place)
