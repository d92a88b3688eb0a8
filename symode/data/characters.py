"""The plain meaning of characters that are pasted from papers and spreadsheets, in tables and in formulas."""

import re
import unicodedata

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
# Combining dots, with the order of the derivative that each means.
_DOTS = {"\u0307": 1, "\u0308": 2, "\u20db": 3, "\u20dc": 4}
# Compatibility forms would merge each of these with the other shape of its letter, which authors use as a second name.
_DISTINCT = "ϵϑϕϖϱϰ"


def plain(text: str) -> str:
    """Replace each lookalike of an operator or a prime by the ASCII character."""
    return text if text.isascii() else text.translate(_LOOKALIKES)


def split_dots(text: str) -> tuple[str, int]:
    """Return the normal form of a name, and the order of the derivative that its dots mean.

    Dots mean derivatives on a single letter with at most an index (ẋ, ẍ1, θ̇_a), but not inside a word (Zähler).
    """
    letters = "".join(c if c in _DISTINCT else unicodedata.normalize("NFKD", c) for c in text)
    order = sum(_DOTS.get(c, 0) for c in letters)
    bare = "".join(c for c in letters if c not in _DOTS)
    if order and re.fullmatch(r".(\d*|_.*)", bare):
        return bare, order
    return unicodedata.normalize("NFC", letters), 0


def as_name(text: str) -> str:
    """Return a name with its primes as a formula would read it: `ẋ` and `x′` are `x'`."""
    name, order = split_dots(plain(text).replace('"', "''"))
    return name + "'" * order
