"""Expressions that differ only in their symbols and coefficients, such as the equations of a chain's cells.

Their common form is a `Template`. Work that is done on it once holds for them all.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, overload

import sympy as sp
from sympy.core.function import AppliedUndef

from symode.system.canonical import in_order

# Fewer expressions than this are not compared, and fewer like ones are not worth a template.
_MANY = 64
_MIN_COPIES = 8


def reformed(node: sp.Basic, parts: Sequence[sp.Basic]) -> sp.Basic:
    """Form the same operation on parts that are its own with other symbols, so that nothing new can simplify."""
    if node.is_Add or node.is_Mul:
        return in_order(node.func, parts)
    if isinstance(node, sp.Pow | sp.Function | sp.Max | sp.Min | sp.Rel) and not isinstance(node, AppliedUndef):
        return node.func(*parts, evaluate=False)
    return node.func(*parts)


def renamed(node: sp.Basic, names: Mapping[sp.Basic, sp.Basic]) -> sp.Basic:
    """Replace symbols by others, which must all differ from each other and from those that stay."""
    if node.is_Symbol:
        return names.get(node, node)
    return reformed(node, [renamed(part, names) for part in node.args]) if node.args else node


@dataclass(frozen=True)
class Template:
    """The expression at each of `rows` is `expression`, with the symbols or numbers in `fillings` for its `slots`."""

    expression: sp.Expr
    slots: tuple[sp.Symbol, ...]
    rows: Sequence[int]
    # (rows, slots)
    fillings: Sequence[Sequence[sp.Expr]]

    def copies(self) -> Iterator[tuple[int, sp.Expr]]:
        for row, filling in zip(self.rows, self.fillings, strict=True):
            yield row, renamed(self.expression, dict(zip(self.slots, filling, strict=True)))

    def split(self, symbols: Collection[sp.Symbol]) -> Iterator[tuple["Template", list[int]]]:
        """Divide the copies by which of the slots they fill with these symbols, and yield the slots' positions too."""
        parts: dict[tuple[bool, ...], list[int]] = {}
        for copy, filling in enumerate(self.fillings):
            parts.setdefault(tuple([value in symbols for value in filling]), []).append(copy)
        for mask, copies in parts.items():
            part = replace(self, rows=[self.rows[k] for k in copies], fillings=[self.fillings[k] for k in copies])
            yield part, [position for position, is_filled in enumerate(mask) if is_filled]


class Templated(Sequence[sp.Expr]):
    """A list of expressions, held as `templates` and the `others` by row. A copy is formed only if it is asked for."""

    def __init__(self, templates: Sequence[Template], others: Mapping[int, sp.Expr]) -> None:
        self.templates = templates
        self.others = others

    @cached_property
    def expressions(self) -> tuple[sp.Expr, ...]:
        by_row = dict(self.others)
        for template in self.templates:
            by_row.update(template.copies())
        return tuple(by_row[row] for row in range(len(by_row)))

    def __len__(self) -> int:
        return len(self.others) + sum(len(template.rows) for template in self.templates)

    @overload
    def __getitem__(self, row: int) -> sp.Expr: ...
    @overload
    def __getitem__(self, row: slice) -> Sequence[sp.Expr]: ...
    def __getitem__(self, row: int | slice) -> Any:
        return self.expressions[row]

    def mapped(self, change: Callable[[sp.Expr], sp.Expr]) -> "Templated":
        """Apply to all a change that treats every symbol alike."""
        templates = [replace(template, expression=change(template.expression)) for template in self.templates]
        return Templated(templates, {row: change(expression) for row, expression in self.others.items()})

    def has(self, *kinds: type) -> bool:
        """Tell whether any expression holds an operation of one of these kinds."""
        forms = (*self.others.values(), *(template.expression for template in self.templates))
        return any(form.has(*kinds) for form in forms)

    def symbols(self) -> list[Collection[sp.Symbol]]:
        """List the symbols of each expression."""
        by_row = {row: expression.free_symbols for row, expression in self.others.items()}
        for template in self.templates:
            used = [k for k, slot in enumerate(template.slots) if template.expression.has(slot)]
            for row, filling in zip(template.rows, template.fillings, strict=True):
                by_row[row] = [filling[k] for k in used if filling[k].is_Symbol]
        return [by_row[row] for row in range(len(by_row))]

    def rows_that_may(self, test: Callable[[sp.Expr], object]) -> list[int]:
        """List the rows, but for the copies of the templates that fail a test which treats every symbol alike."""
        rows = [row for template in self.templates if test(template.expression) for row in template.rows]
        return sorted([*self.others, *rows])


def templated(expressions: Sequence[sp.Expr]) -> Templated:
    """Find the templates among many expressions."""
    if isinstance(expressions, Templated):
        return expressions
    if len(expressions) < _MANY:
        return Templated((), dict(enumerate(expressions)))
    return _search(tuple(expressions))


@lru_cache(maxsize=8)
def _search(expressions: tuple[sp.Expr, ...]) -> Templated:
    alike: dict[tuple[object, ...], dict[int, list[sp.Expr]]] = {}
    for row, expression in enumerate(expressions):
        outline: list[object] = []
        leaves: list[sp.Expr] = []
        if isinstance(expression, sp.Expr):
            _trace(sp.Basic(expression), outline, leaves, {})
        alike.setdefault(tuple(outline), {})[row] = leaves
    templates = []
    others: dict[int, sp.Expr] = {}
    for leaves_by_row in alike.values():
        first = min(leaves_by_row)
        if len(leaves_by_row) >= _MIN_COPIES and leaves_by_row[first]:
            templates.append(_template(expressions[first], leaves_by_row))
        else:
            others |= {row: expressions[row] for row in leaves_by_row}
    found = Templated(templates, dict(sorted(others.items())))
    found.expressions = expressions
    return found


def _is_coefficient(part: sp.Basic, node: sp.Basic) -> bool:
    return bool(part.is_Number and (node.is_Add or node.is_Mul))


def _trace(node: sp.Basic, outline: list[object], leaves: list[sp.Expr], seen: dict[sp.Basic, int]) -> None:
    """Add the form of a node's arguments to `outline`, and their coefficients and new symbols to `leaves`."""
    for part in node.args:
        if part.is_Symbol:
            number = seen.setdefault(part, len(leaves))
            if number == len(leaves):
                leaves.append(part)
            outline.append(number)
        elif _is_coefficient(part, node):
            leaves.append(part)
            outline.append("coefficient")
        elif part.args:
            outline.append(type(part))
            _trace(part, outline, leaves, seen)
            outline.append("end")
        else:
            outline.append((part,))


def _template(first: sp.Expr, leaves_by_row: Mapping[int, Sequence[sp.Expr]]) -> Template:
    """Give a slot to each symbol, and to each coefficient that is not the same in all rows."""
    columns = list(zip(*leaves_by_row.values(), strict=True))
    varying = [k for k, column in enumerate(columns) if column[0].is_Symbol or column.count(column[0]) < len(column)]
    # The brackets keep the names apart from any that a user can write.
    slots = {k: sp.Symbol(f"[slot {k}]", real=True) for k in varying}
    leaves = iter([slots.get(k, column[0]) for k, column in enumerate(columns)])
    seen: dict[sp.Basic, sp.Basic] = {}

    def with_slots(part: sp.Basic, node: sp.Basic) -> sp.Basic:
        if part.is_Symbol:
            if part not in seen:
                seen[part] = next(leaves)
            return seen[part]
        if _is_coefficient(part, node):
            return next(leaves)
        return reformed(part, [with_slots(inner, part) for inner in part.args]) if part.args else part

    fillings = list(zip(*(columns[k] for k in varying), strict=True))
    return Template(with_slots(first, sp.Basic()), tuple(slots.values()), list(leaves_by_row), fillings)
