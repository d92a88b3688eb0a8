"""Columns that label experiments, whose cells may be text."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from symode.data.sheet import Cells
from symode.system.records import FIRST_LABEL, Array


def _normal(text: str) -> str:
    """Give one spelling to labels that look the same: in their accents and their spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def label_texts(column: Cells) -> list[str]:
    """Return the cells as text, which is empty where a cell is."""
    if isinstance(column, list):
        return [_normal(cell) for cell in column]
    return ["" if math.isnan(cell) else f"{cell:.15g}" for cell in column.tolist()]


def _number(text: str) -> float:
    return float(text) if re.fullmatch(r"[-+]?[0-9]{1,11}(\.[0-9]*)?([eE]-[0-9]+)?", text) else math.nan


def text_labels(texts: Iterable[str]) -> tuple[str, ...]:
    """Pick the labels that are no numbers, in natural order. So are 1.1 and 1.10, where both occur."""
    distinct = set(texts) - {""}
    numbers = [number for number in map(_number, distinct) if number % 1 > 0]
    is_spelling = len(set(numbers)) < len(numbers)
    labels = [text for text in distinct if math.isnan(_number(text)) or (is_spelling and _number(text) % 1)]
    return tuple(sorted(labels, key=lambda text: (re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), text), text)))


def lookalike(texts: Sequence[str], known: Sequence[str] = ()) -> tuple[int, str] | None:
    """Find the first row whose label differs from an earlier or a `known` one only in case, width or a final period.

    Returns the row, and that other label. One of the two may be a slip, which would split an experiment.
    """
    spellings: dict[str, str] = {}
    for text in dict.fromkeys((*known, *texts)):
        first = spellings.setdefault(unicodedata.normalize("NFKC", text).casefold().rstrip("."), text)
        if first != text and text not in known and math.isnan(_number(text)):
            return texts.index(text), first
    return None


def label_values(texts: Sequence[str], labels: Sequence[str]) -> Array:
    """Return the value that stands for each cell, (rows,): NaN if it is empty, or is text but not in `labels`."""
    values = {label: FIRST_LABEL + index for index, label in enumerate(labels)}
    return np.array([values[text] if text in values else _number(text) for text in map(_normal, texts)])
