"""Reaches every expression in a system, whatever kinds of record it holds."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import sympy as sp

Record = TypeVar("Record")


def map_expressions(record: Record, change: Callable[[sp.Basic], sp.Basic]) -> Record:
    """Copy a system, or any nested record, with `change` applied to every expression in it."""
    changed: Any = record
    if isinstance(record, sp.Basic):
        changed = change(record)
    elif isinstance(record, tuple):
        changed = tuple(map_expressions(item, change) for item in record)
    elif isinstance(record, Mapping):
        changed = {key: map_expressions(item, change) for key, item in record.items()}
    elif is_dataclass(record) and not isinstance(record, type):
        parts = {field.name: map_expressions(getattr(record, field.name), change) for field in fields(record)}
        changed = replace(record, **parts)
    result: Record = changed
    return result
