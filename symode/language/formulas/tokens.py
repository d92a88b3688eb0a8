"""Characters to tokens. Whatever is pasted from a paper becomes the plain token that it shows."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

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
        return self.kind == "name" and self.text.lower() in words


BRACKETS = {"(": ")", "[": "]", "{": "}"}

# One character for one, so that columns keep their meaning.
_LOOKALIKES = str.maketrans(
    {
        **{chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},
        **dict.fromkeys("−–—‐‑‒", "-"),
        **dict.fromkeys("·×⋅∙•∗\u2062", "*"),
        **dict.fromkeys("÷∕⁄", "/"),
        **dict.fromkeys("′’‘´`ʹʼ", "'"),
        **dict.fromkeys("″”“ʺ", '"'),
        **dict.fromkeys("\u200b\u200c\u200d\u200e\u200f\u2060\u2061\ufeff", " "),
        "ˆ": "^",
    }
)
_OPERATORS = {"**": "^", "==": "=", "≤": "<=", "⩽": "<=", "≥": ">=", "⩾": ">=", "≠": "!=", "&&": "&", "||": "|"}
_OPERATORS |= {"…": "..", "...": "..", ":=": "="}
_WORDS = {"∈": "in", "∞": "inf"}
_PRIMES = {"'": 1, '"': 2, "‴": 3, "⁗": 4}
_DOTS = {"\u0307": 1, "\u0308": 2, "\u20db": 3, "\u20dc": 4}
_RAISED, _FRACTIONS = "⁰¹²³⁴⁵⁶⁷⁸⁹", "¼½¾⅓⅔⅕⅙⅛"
# Compatibility forms would merge each of these with the other shape of its letter, which authors use as a second name.
_DISTINCT = "ϵϑϕϖϱϰ"
_NOT_LETTERS = f"{_RAISED}{_FRACTIONS}ⁿ"
_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<number>(?:[0-9]+(?:\.(?!\.)[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<name>[^\W\d{_NOT_LETTERS}](?:[^\W{_NOT_LETTERS}]|[\u0300-\u036f\u20db\u20dc])*)
      | (?P<primes>['"‴⁗]+)
      | (?P<raised>[⁺⁻]?(?:[{_RAISED}]+|ⁿ))
      | (?P<operator>\*\*|[=<>!:+-]=|&&|\|\||\.\.\.?|[-+*/^=<>&|~,;:.()\[\]{{}}≤≥⩽⩾≠√…])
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
    "!": "Write factorial(n).",
    "°": "Angles are in radians: write 30*pi/180.",
}


def plain(text: str) -> str:
    """Text with each lookalike of an operator or a prime replaced."""
    return text if text.isascii() else text.translate(_LOOKALIKES)


def scan(line: Place, position: int = 0) -> Iterator[Token]:
    """The tokens of one line, up to its comment."""
    text = plain(line.text)
    while match := _TOKEN.match(text, position):
        kind = match.lastgroup or ""
        found, column, position = match[kind], match.start(kind), match.end()
        if kind == "comment":
            return
        if kind == "other" and found not in _WORDS and found not in _FRACTIONS:
            shown = f"'{found}'" if found.isprintable() else f"U+{ord(found):04X}"
            message = f"the character {shown} has no meaning here. {_HINTS.get(found, '')}"
            raise ProblemError(message.strip(), replace(line, column=column))
        for part_kind, part in _meaning(kind, found):
            yield Token(part_kind, part, line, column)


def as_name(text: str) -> str:
    """A name with its primes as a formula would read it: `ẋ` and `x′` are `x'`."""
    name = plain(text).replace('"', "''")
    return "".join(part for _, part in _name(name))


def _meaning(kind: str, text: str) -> list[tuple[str, str]]:
    if kind == "operator":
        return [(_OPERATORS.get(text, text),) * 2]
    if kind == "primes":
        return [(kind, "'" * sum(_PRIMES[mark] for mark in text))]
    if text.isascii():
        return [(kind, text)]
    if kind == "name":
        return _name(text)
    if text in _WORDS:
        return [("name", _WORDS[text])]
    flat = plain(unicodedata.normalize("NFKC", text))
    if kind == "other":
        return [("number", flat)]
    size = flat.lstrip("+-")
    return [("^", "^"), *[("-", "-")] * flat.startswith("-"), ("number" if size.isdigit() else "name", size)]


def _name(text: str) -> list[tuple[str, str]]:
    """Dots mean derivatives on a single letter with at most an index (ẋ, ẍ1, θ̇_a), but not inside a word (Zähler)."""
    letters = "".join(c if c in _DISTINCT else unicodedata.normalize("NFKD", c) for c in text)
    dots = [mark for mark in letters if mark in _DOTS]
    bare = "".join(c for c in letters if c not in _DOTS)
    if dots and re.fullmatch(r".(\d*|_.*)", bare):
        return [("name", bare), ("primes", "'" * sum(_DOTS[mark] for mark in dots))]
    return [("name", unicodedata.normalize("NFC", letters))]
