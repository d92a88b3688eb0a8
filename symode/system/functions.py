"""Applying functions by name, with their other spellings; and comparisons, for `Piecewise` and events."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sympy as sp
from mpmath.libmp import NoConvergence, dps_to_prec, mpf_cos, mpf_exp, mpf_mul, mpf_sin, mpf_tanh, round_nearest

from symode.errors import ProblemError
from symode.system import limits
from symode.system.arithmetic import NOT_FINITE, PRECISION, add, inexact, multiply, power, settle, subtract
from symode.system.function_table import FUNCTIONS, Function, Varying, record_of

_CIRCULAR = ("sin", "cos", "tan", "cot", "sec", "csc")
_ANGULAR = (*_CIRCULAR, *(name + "h" for name in _CIRCULAR))

# The series behind the functions that torch lacks take long, or fail, on larger arguments.
_CONSTANT_ARGUMENT = 1000

# The functions of which an indexed condition takes thousands of values.
_DIRECT = {"exp": mpf_exp, "sin": mpf_sin, "cos": mpf_cos, "tanh": mpf_tanh}
_BITS = dps_to_prec(PRECISION)

# These are written in terms of the others.
_DERIVED: dict[str, tuple[int, Callable[..., sp.Expr]]] = {
    "sqrt": (1, lambda x: power(x, sp.S.Half)),
    "cbrt": (1, lambda x: multiply([apply("sign", [x]), power(apply("Abs", [x]), sp.Rational(1, 3))])),
    "root": (2, lambda x, n: power(x, power(n, sp.S.NegativeOne))),
    "log10": (1, lambda x: apply("log", [x, sp.Integer(10)])),
    "log2": (1, lambda x: apply("log", [x, sp.Integer(2)])),
    "hypot": (2, lambda x, y: power(add([multiply([x, x]), multiply([y, y])]), sp.S.Half)),
    "clip": (3, lambda x, low, high: apply("Min", [apply("Max", [x, low]), high])),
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
# A view, so that it holds the functions that are registered later too.
NAMES = ChainMap[str, Any](FUNCTIONS, _DERIVED, _SPELLINGS).keys()
CONSTANT_ONLY = frozenset(name for name, function in FUNCTIONS.items() if function.varying is not Varying.ANYTHING)
OF_TIME = frozenset(name for name, function in FUNCTIONS.items() if function.varying is Varying.TIME)

_COMPARISONS = {"<": sp.Lt, "<=": sp.Le, ">": sp.Gt, ">=": sp.Ge, "=": sp.Eq, "==": sp.Eq, "!=": sp.Ne}


def apply(spelling: str, arguments: Sequence[sp.Expr]) -> sp.Expr:
    """Call a function by name. With constant arguments it is evaluated; with others SymPy may not rewrite it."""
    name = _SPELLINGS.get(spelling, spelling)
    if name in _DERIVED:
        count, definition = _DERIVED[name]
        check_count(spelling, len(arguments), count, count)
        return definition(*arguments)
    function = FUNCTIONS[name]
    check_count(spelling, len(arguments), *function.arguments)
    if name == "log" and len(arguments) == 2:
        return multiply([apply(name, arguments[:1]), power(apply(name, arguments[1:]), sp.S.NegativeOne)])
    if name == "Heaviside" and not all(value.is_number and 0 <= value <= 1 for value in arguments[1:]):
        raise ProblemError("the second argument of Heaviside is its value at zero, a number from 0 to 1.")
    if name == "Mod" and arguments[1] == 0:
        raise ProblemError(NOT_FINITE)
    if all(argument.is_number for argument in arguments):
        return _evaluate(function, arguments)
    if name in ("Max", "Min") and len(arguments) == 1:
        raise ProblemError(
            f"{spelling} compares two or more values, as in {spelling}(y, 0). For a peak in time, write \"when y' = 0: "
            'record", and read the table of events.'
        )
    fixed = {Varying.ANYTHING: [], Varying.TIME: arguments[:-1], Varying.NOTHING: arguments}[function.varying]
    if not all(argument.is_number for argument in fixed):
        raise ProblemError(f"{name} can be used with constant arguments only. State its differential equation instead.")
    if name == "exp":
        # SymPy would later split a Float off the exponent, and exp(2000.5 - t) would overflow.
        offset, rest = arguments[0].as_coeff_Add()
        arguments = [sp.Rational(offset) + rest] if offset.is_Float and abs(offset) > 1 else arguments
    return function.symbolic(*arguments, evaluate=False)


def product(factors: Sequence[sp.Expr]) -> sp.Expr:
    """Multiply, and read v/abs(v) and abs(v)/v as sign(v), which has a value at zero and can be slid along."""
    result = multiply(factors)
    parts = list(sp.Mul.make_args(result))
    for part in parts:
        base, exponent = part.args if part.is_Pow else (part, sp.S.One)
        if isinstance(base, sp.Abs) and exponent in (1, -1) and (other := power(base.args[0], -exponent)) in parts:
            return multiply([apply("sign", base.args), *(each for each in parts if each not in (part, other))])
    return result


def reapplied(node: sp.Basic, parts: list[sp.Expr]) -> sp.Basic:
    """Form the same operation on new parts, with bounded arithmetic."""
    if node.is_Add:
        return add(parts)
    if node.is_Mul:
        return multiply(parts)
    if node.is_Pow:
        return power(*parts)
    if node.is_Relational:
        return compare(node.rel_op, *parts)
    if isinstance(node, sp.polygamma) and not parts[1].is_number:
        return node.func(*parts, evaluate=False)
    return apply(type(node).__name__, parts) if record_of(node.func) else node.func(*parts)


def is_analytic(node: sp.Basic) -> bool:
    """Tell whether it calls a function of the table that has a meaning for complex arguments."""
    function = record_of(node.func)
    return function is not None and not function.nonsmooth and function.symbolic is not sp.atan2


def check_count(spelling: str, count: int, least: int, most: int) -> None:
    """Refuse a call with too few or too many arguments."""
    if least <= count <= most:
        return
    wanted = f"{least}" if least == most else f"{least} or {'more' if most == limits.SIZE else most}"
    plural = "s" if most > 1 else ""
    hint = " Decimals take a point, not a comma." if count > most else ""
    raise ProblemError(f"{spelling} takes {wanted} argument{plural}, not {count}.{hint}")


def _macaulay(distance: sp.Expr, order: sp.Expr) -> sp.Expr:
    """Build the bracket <x - a>^n of beam theory."""
    if not (order.is_Integer and order >= 0):
        raise ProblemError("SingularityFunction needs a whole order of 0 or more. Integrate a point load once.")
    return multiply([power(distance, order), apply("Heaviside", [distance, sp.S.One])])


def _evaluate(function: Function, arguments: Sequence[sp.Expr]) -> sp.Expr:
    """Compute a function of constants."""
    name = function.name
    if function.varying is not Varying.ANYTHING and any(abs(argument) > _CONSTANT_ARGUMENT for argument in arguments):
        raise ProblemError(f"the arguments of {name} are limited to a magnitude of {_CONSTANT_ARGUMENT}.")
    if name in _DIRECT and (direct := _directly(name, arguments[0])) is not None:
        return settle(direct)
    # Exact arguments give sin(pi) = 0 and Mod(0.3, 0.1) = 0, but would send gamma(10^9) into a factorial.
    exact = function.nonsmooth or (name in _CIRCULAR and (2 * arguments[0] / sp.pi).is_Integer)
    try:
        return settle(function.symbolic(*(arguments if exact else map(inexact, arguments))))
    except ProblemError:
        raise
    except (ValueError, ArithmeticError, NoConvergence):
        raise ProblemError(f"{name} has no finite value here.") from None


def _directly(name: str, argument: sp.Expr) -> sp.Expr | None:
    """Compute one of `_DIRECT` by mpmath, without SymPy's search for special values. None where it may have one."""
    factor, rest = argument.as_coeff_Mul()
    is_quarter_turn = rest is sp.pi and (2 * factor).is_Integer
    if argument is sp.S.Zero or is_quarter_turn:
        return None
    scale = rest if rest is sp.pi or rest is sp.S.One else inexact(rest)
    value = mpf_mul(factor._as_mpf_val(_BITS), scale._as_mpf_val(_BITS), _BITS, round_nearest)
    return sp.Float._new(_DIRECT[name](value, _BITS, round_nearest), _BITS)


def compare(operator: str, left: sp.Expr, right: sp.Expr) -> sp.Basic:
    """Build a comparison. One that holds a `Piecewise` becomes a Boolean expression of comparisons that hold none."""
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
    """Build a `Piecewise`. A value is formed only if it can apply, since 1/a may be guarded by a > 0."""
    kept = []
    for value, condition in pieces:
        if condition is not sp.false:
            kept.append((value(), condition))
        if condition is sp.true:
            break
    if not kept:
        raise ProblemError("no piece of this Piecewise applies. End it with (value, True).")
    return kept[0][0] if kept[0][1] is sp.true else sp.Piecewise(*kept, evaluate=False)
