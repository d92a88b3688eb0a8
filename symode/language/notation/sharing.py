"""What the copies of a repeated equation share: its formula, and the long sums that they all hold.

The formula becomes a function, which is built once and then only has its symbols renamed. A long sum becomes a hidden
algebraic variable, so that N equations which each depend on N variables take work in proportion to N.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from symode.errors import ProblemError
from symode.language.notation.array_functions import SUMS, comprehension_of
from symode.language.notation.arrays import shape_of
from symode.language.notation.constants import Scope
from symode.language.notation.declarations import Declarations
from symode.language.notation.entries import Reference
from symode.language.notation.separation import separated
from symode.language.notation.targets import Target, target_of
from symode.language.notation.trees import parts_of, with_parts
from symode.language.syntax.expressions import (
    And,
    Builtin,
    Call,
    Comparison,
    Derivative,
    ImplicitProduct,
    Inverse,
    Name,
    Negative,
    Node,
    Not,
    Number,
    Or,
    Power,
    Product,
    Subscript,
    Substitution,
    Sum,
    free_names,
    name_of,
    primes_of,
    spelling_of,
    walk,
)
from symode.language.syntax.statements import Relation
from symode.system import functions

# Sharing starts at this many copies of an equation, and a sum is long if it holds this many variables.
MANY = 32
# The names of the functions start so.
SHARED_FORMULA = "formula("
_ARITHMETIC = (Sum, Product, ImplicitProduct, Negative, Inverse)


class Sharing:
    """`formulas` has the definitions of the functions that it has made, and `sums` the equation of each variable.

    Their names hold round brackets, as no name of the user's can.
    """

    def __init__(self, declarations: Declarations) -> None:
        self.formulas: list[Relation] = []
        self.sums: dict[str, Relation] = {}
        self._expander = declarations.expander
        self._variables = declarations.differentiated
        self._time = declarations.time
        self._hidden: dict[object, Node] = {}

    def with_shared_sums(self, equation: Relation, scopes: Sequence[Scope]) -> Relation:
        """Replace the long sums in a differential equation that are the same for all its copies."""
        left = target_of(equation.left)
        is_definition = left is not None and not left.is_derivative
        targets = filter(None, map(target_of, walk(equation.left, equation.right)))
        derivatives = [target for target in targets if target.is_derivative]
        if is_definition or not derivatives or not all(map(self._is_at_present, derivatives)):
            return equation
        indices = set(scopes[0])

        def visit(node: Node) -> Node:
            is_sum = isinstance(node, Call | Builtin) and node.name in SUMS and self._expander.is_array_function(node)
            if free_names(node).isdisjoint(indices) and not self._is_plain(node):
                return self._shared(node) or node
            if is_sum and (comprehension := comprehension_of(node.children)):
                return separated(comprehension, scopes, self._expander, self._shared) or node
            return with_parts(node, list(map(visit, parts_of(node)))) if self._is_plain(node) else node

        return replace(equation, left=visit(equation.left), right=visit(equation.right))

    def _is_at_present(self, target: Target) -> bool:
        """Tell `y` and `y(t)` from a value at a point or at an earlier time."""
        return not target.is_substituted and all(spelling_of(node) == self._time for node in target.head.children)

    def _shared(self, node: Node) -> Node | None:
        """Write a scalar out, with variables for the long sums in it. Return None if it has none."""
        value = self._expander.value(node, {})
        return self._with_variables(value) if isinstance(value, Node) and self._count_variables(value) >= MANY else None

    def _with_variables(self, node: Node) -> Node:
        """Replace the sums alone, and not the definitions around them: an angle such as atan2(S, C) may jump."""
        if isinstance(node, Sum) and len(node.operands) >= MANY and self._count_variables(node) >= MANY:
            key = tuple(_spelling(node))
            if key not in self._hidden:
                name = f"sum({len(self.sums) + 1})"
                self._hidden[key] = Name(name, 0, node.place)
                self.sums[name] = Relation("equation", self._hidden[key], node, node.place)
            return self._hidden[key]
        constants = self._expander.constants
        if isinstance(node, Name) and node.name in constants.definitions and self._count_variables(node) >= MANY:
            if node.name not in self._hidden:
                self._hidden[node.name] = self._with_variables(constants.definition(node.name))
            return self._hidden[node.name]
        is_function = isinstance(node, Call | Builtin) and node.name in functions.NAMES
        if is_function or isinstance(node, (*_ARITHMETIC, Power)):
            return with_parts(node, list(map(self._with_variables, parts_of(node))))
        return node

    def _count_variables(self, root: Node) -> int:
        """Count the variables in a node and in the definitions that it uses; none unless all are present values."""
        expander = self._expander
        seen: set[str] = set()
        count = 0
        pending = [root]
        while pending:
            for node in walk(pending.pop()):
                name = name_of(node)
                if isinstance(node, Derivative | Substitution) or primes_of(node) or self._is_at_other_time(node):
                    return 0
                if name in seen:
                    continue
                seen.add(name)
                if name in expander.constants.definitions:
                    pending.append(expander.constants.definition(name))
                elif expander.references.get(name, Reference(name)).name in self._variables:
                    count += 1
                elif name in expander.functions.written:
                    pending.append(expander.functions.written[name].right)
        return count

    def _is_at_other_time(self, node: Node) -> bool:
        if not isinstance(node, Call) or node.name in self._expander.functions.written:
            return False
        is_value = self._expander.references.get(node.name, Reference(node.name)).name in self._expander.own_names
        return is_value and list(map(spelling_of, node.arguments)) != [self._time]

    def formula(self, equation: Relation, scope: Scope) -> Callable[[Scope], Relation] | None:
        """Return what makes the copies of a scalar equation as calls of one function; None if it gains nothing."""
        keeps_left = target_of(equation.left) is not None
        place = equation.right.place
        whole = equation.right if keeps_left else Sum((equation.left, Negative(equation.right, place)), place)
        holes: dict[object, tuple[Name, Node]] = {}
        body = self._with_holes(whole, set(scope), holes)
        if not holes or not body.children:
            return None
        formals = tuple(formal for formal, _ in holes.values())
        arguments = [argument for _, argument in holes.values()]
        expander = self._expander
        try:
            values = [expander.value(part, scope) for part in (equation.left, *arguments)]
            written = expander.value(body, {formal.name: formal for formal in formals})
        except ProblemError:
            # The copies will meet the error themselves, if it does not come from an argument that must be known.
            return None
        if not isinstance(written, Node) or any(map(shape_of, values)):
            return None
        name = f"{SHARED_FORMULA}{len(self.formulas) + 1})"
        self.formulas.append(Relation("definition", Call(name, 0, formals, place), written, equation.place))

        def copy(inner: Scope) -> Relation:
            call = Call(name, 0, tuple([expander.scalar(argument, inner) for argument in arguments]), place)
            if keeps_left:
                return Relation(equation.kind, expander.scalar(equation.left, inner), call, equation.place)
            return Relation(equation.kind, Sum((call,), place), Number("0", place), equation.place)

        return copy

    def _with_holes(self, node: Node, indices: set[str], holes: dict[object, tuple[Name, Node]]) -> Node:
        """Put a formal argument for each entry, and for each other part that depends on the indices."""
        if free_names(node).isdisjoint(indices):
            return node
        has_entry = any(isinstance(inner, Subscript) for inner in walk(node))
        has_fixed_exponent = not isinstance(node, Power) or free_names(node.exponent).isdisjoint(indices)
        if has_entry and has_fixed_exponent and self._is_plain(node):
            return with_parts(node, [self._with_holes(part, indices, holes) for part in parts_of(node)])
        formal = Name(f"argument({len(holes) + 1})", 0, node.place)
        return holes.setdefault(tuple(_spelling(node)), (formal, node))[0]

    def _is_plain(self, node: Node) -> bool:
        """Tell whether the node only computes with the values of its parts, whatever they are."""
        if isinstance(node, Call | Builtin):
            is_own = isinstance(node, Call) and node.name in self._expander.own_names
            if is_own:
                return Reference(node.name) in self._expander.functions
            return (
                len(node.arguments) == 1 and node.name in functions.NAMES and node.name not in functions.CONSTANT_ONLY
            )
        has_test = any(isinstance(part, Comparison | And | Or | Not) for part in node.children)
        return isinstance(node, (*_ARITHMETIC, Power)) and not has_test


def _spelling(root: Node) -> Iterator[object]:
    """Yield what two trees have in common if they are written alike."""
    for node in walk(root):
        yield type(node), len(node.children), *(value for value in vars(node).values() if isinstance(value, str | int))
