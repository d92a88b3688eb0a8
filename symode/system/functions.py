"""The table of functions, and comparisons for `Piecewise` and events."""

from collections.abc import Callable, Iterable, Sequence

import sympy as sp
from mpmath.libmp import NoConvergence

from symode.errors import ProblemError
from symode.system import limits
from symode.system.arithmetic import NOT_FINITE, add, inexact, multiply, power, settle, subtract

_CIRCULAR = ("sin", "cos", "tan", "cot", "sec", "csc")
_ANGULAR = (*_CIRCULAR, *(name + "h" for name in _CIRCULAR))
_MANY = limits.SIZE

# Least and most arguments. These functions remain in the expressions, under SymPy's names.
_SMOOTH = {
    **dict.fromkeys((*_ANGULAR, *("a" + name for name in _ANGULAR)), (1, 1)),
    **dict.fromkeys(("exp", "sinc", "erf", "erfc", "gamma", "loggamma"), (1, 1)),
    "log": (1, 2),
    "atan2": (2, 2),
}
_BROKEN = {
    **dict.fromkeys(("Abs", "sign", "floor", "ceiling", "frac"), (1, 1)),
    **dict.fromkeys(("Max", "Min"), (1, _MANY)),
    "Heaviside": (1, 2),
    "Mod": (2, 2),
}
# These have no lowered form that torch can differentiate, so their arguments must be constant.
CONSTANT_ONLY = {
    **dict.fromkeys(("factorial", "zeta", "digamma", "LambertW", "erfi", "erfinv", "erfcinv"), (1, 1)),
    **dict.fromkeys(("airyai", "airybi", "airyaiprime", "airybiprime", "elliptic_k", "elliptic_e"), (1, 1)),
    **dict.fromkeys(("Ei", "Si", "Ci", "Shi", "Chi", "li", "fresnels", "fresnelc"), (1, 1)),
    **dict.fromkeys(("besselj", "bessely", "besseli", "besselk", "binomial", "beta", "expint"), (2, 2)),
    **dict.fromkeys(("polygamma", "lowergamma", "uppergamma", "elliptic_f"), (2, 2)),
}
# Of those, these may have a last argument that varies, though in an equation only with time.
OF_TIME = (
    *("besselj", "bessely", "besseli", "besselk", "airyai", "airybi", "airyaiprime", "airybiprime"),
    *("LambertW", "Ei", "Si", "Ci", "erfi", "fresnels", "fresnelc"),
)
# The series behind those functions take long, or fail, on larger arguments.
_CONSTANT_ARGUMENT = 1000

# These are written in terms of the others.
_DERIVED: dict[str, tuple[int, Callable[..., sp.Expr]]] = {
    "sqrt": (1, lambda x: power(x, sp.S.Half)),
    "cbrt": (1, lambda x: multiply([apply("sign", [x]), power(apply("Abs", [x]), sp.Rational(1, 3))])),
    "root": (2, lambda x, n: power(x, power(n, sp.S.NegativeOne))),
    "log10": (1, lambda x: apply("log", [x, sp.Integer(10)])),
    "log2": (1, lambda x: apply("log", [x, sp.Integer(2)])),
    "hypot": (2, lambda x, y: power(add([multiply([x, x]), multiply([y, y])]), sp.S.Half)),
    "SingularityFunction": (3, lambda x, start, n: _macaulay(subtract(x, start), n)),
    "Pow": (2, power),
    "Rational": (2, lambda p, q: multiply([p, power(q, sp.S.NegativeOne)])),
    "Integer": (1, lambda x: x),
    "Float": (1, lambda x: x),
}
_SPELLINGS = {
    **{"arc" + name: "a" + name for name in _ANGULAR},
    **{"ar" + name + "h": "a" + name + "h" for name in _CIRCULAR},
    **{name.lower(): name for name in ("Abs", "Max", "Min", "Heaviside", "Mod", "Pow")},
    "ln": "log",
    "arctan2": "atan2",
    "sgn": "sign",
    "ceil": "ceiling",
    "fabs": "Abs",
    "lgamma": "loggamma",
    "maximum": "Max",
    "minimum": "Min",
    "cosec": "csc",
}
_ARGUMENTS = _SMOOTH | _BROKEN | CONSTANT_ONLY | {name: (count, count) for name, (count, _) in _DERIVED.items()}
NAMES = frozenset(_ARGUMENTS) | frozenset(_SPELLINGS)

_COMPARISONS = {"<": sp.Lt, "<=": sp.Le, ">": sp.Gt, ">=": sp.Ge, "=": sp.Eq, "==": sp.Eq, "!=": sp.Ne}


def apply(spelling: str, arguments: Sequence[sp.Expr]) -> sp.Expr:
    """A function of the table. With constant arguments it is evaluated; with others SymPy is kept from rewriting it."""
    name = _SPELLINGS.get(spelling, spelling)
    least, most = _ARGUMENTS[name]
    if not least <= len(arguments) <= most:
        wanted = f"{least}" if least == most else f"{least} or {'more' if most == _MANY else most}"
        comma = " Decimals take a point, not a comma." if len(arguments) > most else ""
        raise ProblemError(f"{spelling} takes {wanted} argument{'s' * (most > 1)}, not {len(arguments)}.{comma}")
    if name in _DERIVED:
        return _DERIVED[name][1](*arguments)
    if name == "log" and len(arguments) == 2:
        return multiply([apply(name, arguments[:1]), power(apply(name, arguments[1:]), sp.S.NegativeOne)])
    if name == "Heaviside" and not all(value.is_number and 0 <= value <= 1 for value in arguments[1:]):
        raise ProblemError("the second argument of Heaviside is its value at zero, a number from 0 to 1.")
    if name == "Mod" and arguments[1] == 0:
        raise ProblemError(NOT_FINITE)
    if all(argument.is_number for argument in arguments):
        return _evaluate(name, arguments)
    if name in CONSTANT_ONLY and not (name in OF_TIME and all(order.is_number for order in arguments[:-1])):
        raise ProblemError(f"{name} can be used with constant arguments only. State its differential equation instead.")
    if name == "exp":
        # SymPy would later split a Float off the exponent, and exp(2000.5 - t) would overflow.
        offset, rest = arguments[0].as_coeff_Add()
        arguments = [sp.Rational(offset) + rest] if offset.is_Float and abs(offset) > 1 else arguments
    return getattr(sp, name)(*arguments, evaluate=False)


def _macaulay(distance: sp.Expr, order: sp.Expr) -> sp.Expr:
    """The bracket <x - a>^n of beam theory."""
    if not (order.is_Integer and order >= 0):
        raise ProblemError("SingularityFunction needs a whole order of 0 or more. Integrate a point load once.")
    return multiply([power(distance, order), apply("Heaviside", [distance, sp.S.One])])


def _evaluate(name: str, arguments: Sequence[sp.Expr]) -> sp.Expr:
    if name in CONSTANT_ONLY and any(abs(argument) > _CONSTANT_ARGUMENT for argument in arguments):
        raise ProblemError(f"the arguments of {name} are limited to a magnitude of {_CONSTANT_ARGUMENT}.")
    # Exact arguments give sin(pi) = 0 and Mod(0.3, 0.1) = 0, but would send gamma(10^9) into a factorial.
    exact = name in _BROKEN or (name in _CIRCULAR and (2 * arguments[0] / sp.pi).is_Integer)
    try:
        return settle(getattr(sp, name)(*(arguments if exact else map(inexact, arguments))))
    except ProblemError:
        raise
    except (ValueError, ArithmeticError, NoConvergence):
        raise ProblemError(f"{name} has no finite value here.") from None


def compare(operator: str, left: sp.Expr, right: sp.Expr) -> sp.Basic:
    relation = _COMPARISONS[operator]
    gap = subtract(left, right)
    if gap.is_number:
        return relation(gap, 0)
    if not gap.has(sp.Piecewise):
        return relation(left, right, evaluate=False)
    if sum(len(inner.args) for inner in gap.atoms(sp.Piecewise)) > limits.COMPARED_PIECES:
        raise ProblemError(f"a comparison may hold at most {limits.COMPARED_PIECES} pieces of Piecewise.")
    # One comparison for each piece, under the condition that selects it.
    inner = min(gap.atoms(sp.Piecewise), key=lambda piece: (-piece.count(sp.Piecewise), sp.default_sort_key(piece)))
    cases, earlier = [], sp.false
    for value, condition in inner.args:
        cases.append(sp.And(~earlier, condition, compare(operator, settle(gap.xreplace({inner: value})), sp.S.Zero)))
        earlier |= condition
    return sp.Or(*cases).to_nnf(simplify=False)


def piecewise(pieces: Iterable[tuple[Callable[[], sp.Expr], sp.Basic]]) -> sp.Expr:
    """`Piecewise` of (value, condition) pairs. A value is formed only if it can apply: 1/a may be guarded by a > 0."""
    kept = []
    for value, condition in pieces:
        if condition is not sp.false:
            kept.append((value(), condition))
        if condition is sp.true:
            break
    if not kept:
        raise ProblemError("no piece of this Piecewise applies. End it with (value, True).")
    return kept[0][0] if kept[0][1] is sp.true else sp.Piecewise(*kept, evaluate=False)
