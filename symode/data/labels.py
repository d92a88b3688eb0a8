"""Columns that label experiments, whose cells may be text."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from symode.data.sheet import Cells
from symode.system.records import FIRST_LABEL, Array


def label_texts(column: Cells) -> list[str]:
    """Return the cells as text, which is empty where a cell is."""
    if isinstance(column, list):
        return [cell.strip() for cell in column]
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


def label_values(texts: Sequence[str], labels: Sequence[str]) -> Array:
    """Return the value that stands for each cell, (rows,): NaN if it is empty, or is text but not in `labels`."""
    values = {label: FIRST_LABEL + index for index, label in enumerate(labels)}
    return np.array([values[text] if text in values else _number(text) for text in texts])
