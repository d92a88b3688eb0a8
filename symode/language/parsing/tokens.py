"""Turns characters into tokens. Whatever is pasted from a paper becomes the plain token that it shows."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from symode.data.characters import plain, split_dots
from symode.errors import Place, ProblemError


class Token(NamedTuple):
    """`kind` is `number`, `name`, `primes` or, for an operator, the operator itself."""

    kind: str
    text: str
    line: Place
    column: int

    @property
    def place(self) -> Place:
        return Place(self.line.source, self.line.line, self.line.text, self.column)

    def is_word(self, *words: str) -> bool:
        """Tell whether it is one of these lower-case words, in any letter case."""
        return self.kind == "name" and self.text.lower() in words


BRACKETS = {"(": ")", "[": "]", "{": "}"}

_OPERATORS = {"**": "^", "==": "=", "≤": "<=", "⩽": "<=", "≥": ">=", "⩾": ">=", "≠": "!=", "&&": "&", "||": "|"}
_OPERATORS |= {"…": "..", "...": "..", ":=": "="}
# The rate of a reaction is its net rate, so the double arrows mean the same.
_OPERATORS |= dict.fromkeys(["-->", "<->", "<=>", "<-->", "→", "⇄", "⟶", "⇌", "↔"], "->")
_WORDS = {"∈": "in", "∞": "inf"}
_PRIMES = {"'": 1, '"': 2, "‴": 3, "⁗": 4}
_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_FRACTIONS = "¼½¾⅓⅔⅕⅙⅛"
_NOT_LETTERS = f"{_RAISED}{_FRACTIONS}ⁿ"
_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<number>(?:[0-9]+(?:\.(?!\.)[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<name>[^\W\d{_NOT_LETTERS}](?:[^\W{_NOT_LETTERS}]|[\u0300-\u036f\u20db\u20dc])*)
      | (?P<primes>['"‴⁗]+)
      | (?P<raised>[⁺⁻]?(?:[{_RAISED}]+|ⁿ))
      | (?P<operator><?-?->|<=>|[→⟶⇌⇄↔]|\*\*|[=<>!:+-]=|&&|\|\||\.\.\.?|[-+*/^=<>&|~,;:.()\[\]{{}}≤≥⩽⩾≠√…])
      | (?P<comment>\#)
      | (?P<other>\S))""",
    re.VERBOSE,
)
_HINTS = {
    "\ufffd": "The file is not UTF-8 text. Save it as UTF-8.",
    "\x00": "The file is not UTF-8 text. Save it as UTF-8.",
    "∂": "symode solves ordinary differential equations: write dy/dt or y'.",
    "%": "A comment starts with #, and a remainder is Mod(a, b).",
    "\\": "Write formulas as plain text, not LaTeX. A line that ends in an operator runs on.",
    "⁽": "Write a derivative with primes, or as d^4y/dt^4.",
    "@": "The matrix product is *.",
    "∅": "An empty side of a reaction is 0.",
    "!": "Write factorial(n).",
    "°": "Angles are in radians: write 30*pi/180.",
}


def scan(line: Place, position: int = 0) -> Iterator[Token]:
    """Yield the tokens of one line from a column on, up to its comment."""
    text = plain(line.text)
    while match := _TOKEN.match(text, position):
        kind = match.lastgroup or ""
        found = match[kind]
        column = match.start(kind)
        position = match.end()
        if kind == "comment":
            return
        if kind == "other" and found not in _WORDS and found not in _FRACTIONS:
            shown = f"'{found}'" if found.isprintable() else f"U+{ord(found):04X}"
            message = f"the character {shown} has no meaning here. {_HINTS.get(found, '')}"
            raise ProblemError(message.strip(), replace(line, column=column))
        for part_kind, part in _plain_tokens(kind, found):
            yield Token(part_kind, part, line, column)


def _plain_tokens(kind: str, text: str) -> list[tuple[str, str]]:
    """Return the kind and the text of each token that a match of `_TOKEN` stands for."""
    if kind == "operator":
        operator = _OPERATORS.get(text, text)
        return [(operator, operator)]
    if kind == "primes":
        return [(kind, "'" * sum(_PRIMES[mark] for mark in text))]
    if text.isascii():
        return [(kind, text)]
    if kind == "name":
        name, order = split_dots(text)
        return [("name", name), ("primes", "'" * order)] if order else [("name", name)]
    if text in _WORDS:
        return [("name", _WORDS[text])]
    flat = plain(unicodedata.normalize("NFKC", text))
    if kind == "other":
        return [("number", flat)]
    # What remains is a raised exponent, such as ⁻³ or ⁿ.
    parts = [("^", "^")]
    if flat.startswith("-"):
        parts.append(("-", "-"))
    exponent = flat.lstrip("+-")
    parts.append(("number" if exponent.isdigit() else "name", exponent))
    return parts
