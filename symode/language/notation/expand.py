"""From a draft with indices, sums, vectors and matrices to one of scalars, and the record of what belongs together."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, cast

import sympy as sp

from symode.errors import Place, ProblemError
from symode.language.notation import array_functions
from symode.language.notation.arrays import entries_of
from symode.language.notation.budget import Budget
from symode.language.notation.declarations import Declarations
from symode.language.notation.entries import Entries, Reference
from symode.language.notation.expander import Expander
from symode.language.notation.repetition import repetition
from symode.language.notation.sharing import Sharing
from symode.language.notation.statements import written_out
from symode.language.syntax.expressions import (
    Builtin,
    Call,
    Comprehension,
    Index,
    Node,
    Subscript,
    Vector,
    is_plain_name,
    name_of,
    walk,
)
from symode.language.syntax.statements import Draft, Entry, Relation, Repeated, Unknown, Varied, expressions_of
from symode.system import limits
from symode.system.records import Group, System, jet, part_names

# A vector equation with more entries than this is shown as it was written.
_SHOWN_ENTRIES = 6


@dataclass(frozen=True)
class Expansion:
    """A `draft` of scalars. `origins` has the written statement of each of its own, and `references` its entries."""

    draft: Draft
    origins: Mapping[Entry, Entry] = field(default_factory=dict)
    references: Mapping[str, Reference] = field(default_factory=dict)
    entries: Entries = field(default_factory=Entries)
    # The variables that stand for long sums.
    sums: frozenset[str] = frozenset()
    short_forms: Mapping[Place, str] = field(default_factory=dict)
    expander: Expander | None = None

    def scalars_of(self, node: Node) -> list[Node]:
        """Write out a formula of the draft's names, row by row if it is an array."""
        return entries_of(self.expander.value(node, {})) if self.expander else [node]

    def written(self, entry: Entry) -> Entry:
        """Return the written statement that one of scalars comes from."""
        return self.origins.get(entry, entry)

    def with_entries(self, names: set[str]) -> set[str]:
        """Add to some names those of their entries."""
        return names | {name for name, reference in self.references.items() if reference.name in names}

    def with_groups(self, system: System) -> System:
        """Record which variables and outputs belong together, and sort each group of variables by its indices."""
        if not self.references:
            return system
        system = self._without_sums(system)
        variable_groups = self._groups(system.variables, system)
        orders = dict(zip(system.variables, system.orders, strict=True))
        turns = {member: iter(group.members) for group in variable_groups for member in group.members[:1]}
        turns |= {member: turns[group.members[0]] for group in variable_groups for member in group.members}
        variables = tuple(next(turns[name]) if name in turns else name for name in system.variables)
        return replace(
            system,
            short_forms=self.short_forms,
            variables=variables,
            orders=tuple(orders[name] for name in variables),
            groups=(*variable_groups, *self._groups([output.name for output in system.outputs], system)),
        )

    def _without_sums(self, system: System) -> System:
        """Take the variables that stand for sums, and their equations, out from among the user's."""
        names = {name for whole in self.sums for name in (whole, *part_names(whole))} & set(system.variables)
        equations = list(system.equations)
        shared = []
        for name in sorted(names):
            # Their equations come after all that use them.
            own = next(each for each in reversed(equations) if jet(name) in sp.Add.make_args(each.expression))
            equations.remove(own)
            shared.append(replace(own, expression=jet(name) - own.expression, name=name))
        orders = {name: order for name, order in zip(system.variables, system.orders, strict=True) if name not in names}
        return replace(
            system,
            variables=tuple(orders),
            orders=tuple(orders.values()),
            equations=tuple(equations),
            shared_sums=tuple(shared),
            complex_names=system.complex_names - self.sums,
        )

    def _groups(self, names: Iterable[str], system: System) -> list[Group]:
        """Group the names. Of a complex array, the real parts form one group and the imaginary parts another."""
        parts = {part: (whole, k) for whole in system.complex_names for k, part in enumerate(part_names(whole))}
        found: dict[tuple[str, int, int], dict[tuple[int, ...], str]] = {}
        for name in names:
            whole, part = parts.get(name, (name, None))
            reference = self.references.get(whole)
            if reference and reference.indices:
                stem = reference.name if part is None else part_names(reference.name)[part]
                key = stem, len(reference.indices), self.entries.rank(reference)
                found.setdefault(key, {})[reference.indices] = name
        return [
            Group(stem, tuple(map(members.__getitem__, sorted(members))), tuple(sorted(members)), cast(_Rank, rank))
            for (stem, _, rank), members in found.items()
        ]


_Rank = Literal[0, 1, 2]


def expand(draft: Draft) -> Expansion:
    """Write the draft out. One that holds only scalars is kept as it is."""
    if not any(map(_has_notation, draft.entries)):
        return Expansion(draft)
    try:
        return _expansion(draft)
    except RecursionError:
        message = f"with its definitions written out, this is nested past the limit of {limits.TREE_DEPTH} operations."
        raise ProblemError(message, draft.entries[0].place) from None


def _expansion(draft: Draft) -> Expansion:
    statements = list(map(repetition, draft.entries))
    declarations = Declarations(statements)
    expander = declarations.expander
    expander.budget = Budget()
    sharing = Sharing(declarations)
    origins: dict[Entry, Entry] = {}
    short_forms = {}
    for statement in statements:
        if statement not in declarations.function_statements:
            copies = list(written_out(statement, expander, sharing))
            origins |= dict.fromkeys(copies, statement.written)
            if len(copies) > (1 if statement.indices else _SHOWN_ENTRIES) and (text := statement.text()):
                short_forms[statement.entry.place] = text
    expander.functions.write_uncalled()
    entries = _with_overrides(
        [*origins, *expander.functions.written.values(), *sharing.formulas, *sharing.sums.values()]
    )
    _check_size(entries)
    scalars = replace(draft, entries=tuple(entries))
    sums = frozenset(sharing.sums)
    return Expansion(scalars, origins, expander.references, expander.entries, sums, short_forms, expander)


def _has_notation(entry: Entry) -> bool:
    return isinstance(entry, Repeated) or any(
        isinstance(node, Subscript | Vector | Comprehension | Index)
        or (isinstance(node, Call | Builtin) and node.name in array_functions.NAMES)
        for node in walk(*expressions_of(entry))
    )


def _with_overrides(entries: Sequence[Entry]) -> list[Entry]:
    """Put each override of an entry of a constant in the place of the statement that gave that entry its value."""
    kept: list[Entry] = []
    positions: dict[str, int] = {}
    for entry in entries:
        match entry:
            case Relation("override", target) if is_plain_name(target):
                name = name_of(target)
                if name not in positions:
                    hint = f"For a variable, override its initial value, as in {name}(0)."
                    raise ProblemError(f"'{name}' is not a constant of this problem. {hint}", entry.place)
                kept[positions[name]] = replace(entry, kind="definition")
                continue
            case Relation("relation" | "definition", target) | Unknown(target) | Varied(target) if is_plain_name(
                target
            ):
                positions[name_of(target)] = len(kept)
        kept.append(entry)
    return kept


def _check_size(entries: Iterable[Entry]) -> None:
    """Count the nodes as later steps will meet them. The entries of a matrix product share theirs, many times over."""
    budget = Budget()
    for entry in entries:
        level = expressions_of(entry)
        while level:
            budget.spend(len(level), entry.place)
            level = [child for node in level for child in node.children]
