"""The functions of vectors and matrices, and the sums and products over a range, by name."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from symode.errors import Place, ProblemError
from symode.language.notation.arrays import Algebra, Value, described, entries_of, entrywise, shape_of
from symode.language.notation.constants import Scope
from symode.language.syntax.expressions import Builtin, Comprehension, Index, Name, Node, Tuple
from symode.system import limits
from symode.system.functions import check_count

if TYPE_CHECKING:
    from symode.language.notation.expander import Expander

# Each with the number of its arguments.
_OF_ARRAYS: dict[str, tuple[int, Callable[..., Value]]] = {
    "dot": (2, Algebra.dot),
    "cross": (2, Algebra.cross),
    "outer": (2, Algebra.outer),
    "kron": (2, Algebra.kron),
    "norm": (1, Algebra.norm),
    "trace": (1, Algebra.trace),
    "det": (1, Algebra.det),
    "inv": (1, Algebra.inv),
    "transpose": (1, Algebra.transpose),
    "adjoint": (1, Algebra.adjoint),
    "Matrix": (1, lambda _, value: value),
}
_OF_SIZES = ("eye", "zeros", "ones")
SUMS = ("sum", "Sum", "summation")
_PRODUCTS = ("prod", "product", "Product")
EXTREMES = ("max", "Max", "min", "Min")
# Without the extremes, which are functions of scalars too.
NAMES = frozenset([*_OF_ARRAYS, *_OF_SIZES, *SUMS, *_PRODUCTS, "diag", "KroneckerDelta"])


def apply(expander: "Expander", name: str, arguments: Sequence[Node], scope: Scope, place: Place) -> Value:
    """Call one of `NAMES` or of `EXTREMES`."""
    algebra = Algebra(expander.budget, place)
    if name in (*SUMS, *_PRODUCTS, *EXTREMES):
        terms = _terms(expander, name, arguments, scope, place)
        if name in SUMS:
            return algebra.add(terms)
        if name in _PRODUCTS:
            return algebra.multiply(terms)
        if not terms:
            raise ProblemError(f"the range of this {name} is empty.", place)
        extreme: Value = entrywise(lambda parts: Builtin(name, tuple(parts), place), terms, name, place)
        return extreme if len(terms) > 1 else terms[0]
    if name == "KroneckerDelta":
        check_count(name, len(arguments), 2, 2)
        first, second = (expander.constants.integer(argument, scope) for argument in arguments)
        return algebra.one if first == second else algebra.zero
    if name in _OF_SIZES:
        check_count(name, len(arguments), 1, 1 if name == "eye" else 2)
        return _of_size(algebra, name, [expander.constants.integer(argument, scope) for argument in arguments])
    values = [expander.value(argument, scope) for argument in arguments]
    if name == "diag":
        check_count(name, len(values), 1, limits.SIZE)
        return algebra.diag(*values)
    count, operation = _OF_ARRAYS[name]
    check_count(name, len(values), count, count)
    return operation(algebra, *values)


def comprehension_of(arguments: Sequence[Node]) -> Comprehension | None:
    """Read the arguments of `sum(a for j in 1..N)`, or of SymPy's `Sum(a, (j, 1, N))`, whose first range is inmost."""
    match arguments:
        case [Comprehension() as only]:
            return only
        case [body, *ranges] if ranges:
            indices = []
            for given in reversed(ranges):
                match given:
                    case Tuple((Name(name, 0) | Index(name), low, high)):
                        indices.append(Index(name, low, high, None, given.place))
                    case Tuple((Index() as index,)) | (Index() as index):
                        indices.append(index)
                    case _:
                        return None
            return Comprehension(body, tuple(indices), body.place)
    return None


def _terms(expander: "Expander", name: str, arguments: Sequence[Node], scope: Scope, place: Place) -> list[Value]:
    is_extreme = name in EXTREMES
    if (comprehension := comprehension_of(arguments)) and not (is_extreme and len(arguments) > 1):
        return expander.terms(comprehension, scope)
    values = [expander.value(argument, scope) for argument in arguments]
    if is_extreme and len(values) > 1:
        return values
    if len(values) != 1 or not shape_of(values[0]):
        given = described(shape_of(values[0])) if len(values) == 1 else f"{len(values)} arguments"
        raise ProblemError(f"{name} takes a vector, or reads {name}(u[j] for j in 1..N). This has {given}.", place)
    return [*entries_of(values[0])]


def _of_size(algebra: Algebra, name: str, sizes: list[int]) -> Value:
    if min(sizes) < 1:
        raise ProblemError(f"the size of {name} must be 1 or more, not {min(sizes)}.", algebra.place)
    if name == "eye":
        return algebra.eye(sizes[0])
    shape = tuple(sizes[:1] if sizes[1:] == [1] else sizes)
    return algebra.filled(shape, lambda *_: algebra.one if name == "ones" else algebra.zero)
