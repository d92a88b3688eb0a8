"""Finds the imaginary numbers in a problem as it was written, and makes a pair of each complex unknown."""

from collections.abc import Iterator
from dataclasses import replace

from symode.errors import ProblemError
from symode.language.syntax.expressions import Builtin, ImplicitProduct, Name, Node, Product, Sum, name_of, walk
from symode.language.syntax.statements import Draft, Entry, Relation, Unknown, expressions_of
from symode.system.records import part_names

# The `Builtin` that SymPy's `I` becomes.
IMAGINARY_UNIT = "I"


def has_suffix_j(node: Node) -> bool:
    """Tell whether the node reads like `0.5j`."""
    match node:
        case ImplicitProduct(_, Name("j", 0), False):
            return True
    return False


def j_is_a_name(draft: Draft) -> bool:
    """Tell whether the problem has a `j` of its own, so that `2j` is a product. `j = 1j` does not count."""
    if any(_defines_unit(entry) for entry in draft.entries):
        return False
    nodes = list(_nodes(draft.entries))
    suffixes = sum(map(has_suffix_j, nodes))
    return sum(name_of(node) == "j" for node in nodes) > suffixes


def is_complex(draft: Draft) -> bool:
    """Tell whether the problem holds an imaginary number."""
    found = [node for node in _nodes(draft.entries) if has_suffix_j(node) or _is_sympy_unit(node)]
    return bool(found) and (any(map(_is_sympy_unit, found)) or not j_is_a_name(draft))


def with_complex_unknowns(draft: Draft) -> Draft:
    """Replace `fit: w = 1 + 2j` by the unknowns re(w) and im(w), and a definition of w."""
    entries: list[Entry] = []
    for entry in draft.entries:
        match entry:
            case Unknown(Name(name, 0) as target, start, low, _, place) if start and any(
                has_suffix_j(node) or _is_sympy_unit(node) for node in walk(start)
            ):
                if low:
                    raise ProblemError(f"the complex unknown {name} takes no bounds. Fit its parts instead.", place)
                real, imaginary = (Name(part, 0, place) for part in part_names(name))
                value = Sum((real, Product((Builtin(IMAGINARY_UNIT, (), place), imaginary), place)), place)
                entries.append(Relation("definition", target, value, place))
                entries.append(Unknown(real, Builtin("re", (start,), place), None, None, place, entry.per))
                entries.append(Unknown(imaginary, Builtin("im", (start,), place), None, None, place, entry.per))
            case _:
                entries.append(entry)
    return replace(draft, entries=tuple(entries))


def _nodes(entries: tuple[Entry, ...]) -> Iterator[Node]:
    return walk(*(root for entry in entries for root in expressions_of(entry)))


def _is_sympy_unit(node: Node) -> bool:
    return isinstance(node, Builtin) and node.name == IMAGINARY_UNIT


def _defines_unit(entry: Entry) -> bool:
    return isinstance(entry, Relation) and name_of(entry.left) == "j" and any(map(has_suffix_j, walk(entry.right)))
