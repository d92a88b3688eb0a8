"""Complex expressions, and their real and imaginary parts.

While a complex problem is read, its symbols are real to SymPy, and so is the imaginary unit. Sums, products and whole
powers obey the same rules either way. What does not is written with `re` and `im`, which SymPy cannot see into.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial, reduce
from typing import NamedTuple

import sympy as sp
from sympy.core.function import AppliedUndef

from symode.errors import ProblemError
from symode.system import functions
from symode.system.arithmetic import add, inexact, multiply, power, settle, subtract
from symode.system.calculus import LinearOperator

UNIT = sp.Symbol("1j", real=True)

# The series behind special functions take long on larger arguments.
_LARGEST_ARGUMENT = 1000


class re(LinearOperator):
    """The real part. That of a constant is evaluated."""

    @classmethod
    def eval(cls, value: sp.Expr) -> sp.Expr | None:
        return Splitter({})(value).real if value.free_symbols <= {UNIT} else None


class im(LinearOperator):
    """The imaginary part. That of a constant is evaluated."""

    @classmethod
    def eval(cls, value: sp.Expr) -> sp.Expr | None:
        return Splitter({})(value).imaginary if value.free_symbols <= {UNIT} else None


def cartesian(value: sp.Expr) -> sp.Expr:
    """Write a value as re + 1j*im, so that no rule for real numbers, such as sqrt(x^2) = |x|, is applied to it."""
    return add([re(value), multiply([UNIT, im(value)])])


def is_analytic(expression: sp.Expr, symbol: sp.Symbol) -> bool:
    """Tell whether it depends on the symbol as a whole, and not on its parts, its modulus or its conjugate."""
    wholes = {cartesian(part.args[0]): part.args[0] for part in expression.atoms(re)}

    @cache
    def takes_a_part(node: sp.Basic) -> bool:
        if node in wholes:
            return takes_a_part(wholes[node])
        return bool(node.has(symbol)) if isinstance(node, re | im) else any(map(takes_a_part, node.args))

    return not wholes or not takes_a_part(expression)


def _modulus(value: sp.Expr) -> sp.Expr:
    return functions.apply("hypot", [re(value), im(value)])


# The functions that tell a number from its conjugate.
PART_FUNCTIONS: dict[str, Callable[[sp.Expr], sp.Expr]] = {
    "re": re,
    "im": im,
    "conjugate": lambda value: subtract(re(value), multiply([UNIT, im(value)])),
    "arg": lambda value: functions.apply("atan2", [im(value), re(value)]),
}
PART_FUNCTIONS |= {"conj": PART_FUNCTIONS["conjugate"], "real": re, "imag": im, "angle": PART_FUNCTIONS["arg"]}


def apply(name: str, arguments: list[sp.Expr]) -> sp.Expr:
    """Call a function of `functions.NAMES` or `PART_FUNCTIONS` on arguments that may be complex."""
    is_modulus = name in ("abs", "Abs", "fabs")
    if name in PART_FUNCTIONS or is_modulus:
        functions.check_count(name, len(arguments), 1, 1)
        return _modulus(arguments[0]) if is_modulus else PART_FUNCTIONS[name](arguments[0])
    if name == "sqrt" and len(arguments) == 1:
        return raised(arguments[0], sp.S.Half)
    if name in ("log", "ln") and len(arguments) == 1 and _is_negative_number(arguments[0]):
        return add([functions.apply(name, [-arguments[0]]), multiply([UNIT, sp.pi])])
    return functions.apply(name, [cartesian(argument) for argument in arguments])


def raised(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    """Return the principal value of base^exponent."""
    if exponent.is_Integer:
        return power(base, exponent)
    if _is_negative_number(base):
        angle = multiply([sp.pi, exponent])
        turn = add([apply("cos", [angle]), multiply([UNIT, apply("sin", [angle])])])
        return multiply([power(-base, exponent), turn])
    return power(cartesian(base), exponent)


def _is_negative_number(value: sp.Expr) -> bool:
    return bool(value.is_number and value.is_negative)


class Parts(NamedTuple):
    """The real and the imaginary part of a value, both real expressions."""

    real: sp.Expr
    imaginary: sp.Expr = sp.S.Zero

    @property
    def is_complex(self) -> bool:
        return self.imaginary is not sp.S.Zero

    @property
    def squared_modulus(self) -> sp.Expr:
        return add([multiply([part, part]) for part in self])


class Splitter:
    """Splits expressions into their parts. `known` has the parts of the symbols that are complex; others are real."""

    def __init__(self, known: Mapping[sp.Symbol, Parts]) -> None:
        self._known: dict[sp.Basic, Parts] = {UNIT: Parts(sp.S.Zero, sp.S.One), **known}

    def __call__(self, value: sp.Basic) -> Parts:
        if value not in self._known:
            self._known[value] = self._of_operation(value) if value.args else Parts(value)
        return self._known[value]

    def real(self, value: sp.Basic, what: str) -> sp.Basic:
        """Return a value or a comparison that has to be real. `what` names it in the error."""
        parts = self(value)
        if parts.is_complex:
            raise ProblemError(f"{what} must be real, but this is complex. Take re(...), im(...) or abs(...).")
        return parts.real

    def _of_operation(self, node: sp.Basic) -> Parts:
        if isinstance(node, sp.Piecewise):
            return self._of_branches(node)
        if node.is_Relational:
            left, right = (self.real(side, "each side of a comparison") for side in node.args)
            return Parts(functions.compare(node.rel_op, left, right))
        operands = [self(argument) for argument in node.args]
        if isinstance(node, re | im):
            return Parts(operands[0].real if isinstance(node, re) else operands[0].imaginary)
        if all(parts == (argument, 0) for parts, argument in zip(operands, node.args, strict=True)):
            return Parts(node)
        if node.is_Add:
            return Parts(add(parts.real for parts in operands), add(parts.imaginary for parts in operands))
        if node.is_Mul:
            scale = multiply(parts.real for parts in operands if not parts.is_complex)
            return reduce(_product, (parts for parts in operands if parts.is_complex), Parts(scale))
        if node.is_Pow:
            return _power(*operands)
        if not any(parts.is_complex for parts in operands):
            return Parts(functions.reapplied(node, [parts.real for parts in operands]))
        return _of_function(node, operands)

    def _of_branches(self, node: sp.Piecewise) -> Parts:
        tests = [self(test).real for _, test in node.args]

        def part(index: int) -> sp.Expr:
            values = [self(value)[index] for value, _ in node.args]
            if index and not any(values):
                return sp.S.Zero
            return functions.piecewise(zip((partial(sp.S, value) for value in values), tests, strict=True))

        return Parts(part(0), part(1))


def _of_function(node: sp.Basic, operands: list[Parts]) -> Parts:
    """Split a function of which some argument is complex."""
    name = type(node).__name__
    if name in _ELEMENTARY and not isinstance(node, AppliedUndef):
        return _ELEMENTARY[name](*operands)
    small = all(part.is_number and abs(part) <= _LARGEST_ARGUMENT for parts in operands for part in parts)
    if small and functions.is_analytic(node):
        value = inexact(node.func(*(inexact(x) + sp.I * inexact(y) for x, y in operands)))
        return Parts(*map(settle, value.as_real_imag()))
    raise ProblemError(f"the arguments of {name} must be real, but one is complex. Take re(...), im(...) or abs(...).")


def _product(first: Parts, second: Parts) -> Parts:
    a, b = first
    c, d = second
    return Parts(subtract(multiply([a, c]), multiply([b, d])), add([multiply([a, d]), multiply([b, c])]))


def _reciprocal(z: Parts) -> Parts:
    scale = power(z.squared_modulus, sp.S.NegativeOne)
    return _product(Parts(scale), Parts(z.real, -z.imaginary))


def _power(base: Parts, exponent: Parts) -> Parts:
    if exponent.is_complex:
        return _exp(_product(exponent, _log(base)))
    if not base.is_complex:
        return Parts(power(base.real, exponent.real))
    if exponent.real.is_Integer:
        return _whole_power(base, int(exponent.real))
    angle = multiply([exponent.real, _log(base).imaginary])
    return _polar(power(base.squared_modulus, exponent.real / 2), angle)


def _whole_power(z: Parts, n: int) -> Parts:
    """Raise by repeated squaring."""
    if n < 0:
        return _whole_power(_reciprocal(z), -n)
    if n <= 1:
        return z if n else Parts(sp.S.One)
    root = _whole_power(z, n // 2)
    square = _product(root, root)
    return _product(square, z) if n % 2 else square


def _call(name: str, argument: sp.Expr) -> sp.Expr:
    return functions.apply(name, [argument])


def _polar(modulus: sp.Expr, angle: sp.Expr) -> Parts:
    return _product(Parts(modulus), Parts(_call("cos", angle), _call("sin", angle)))


def _exp(z: Parts) -> Parts:
    return _polar(_call("exp", z.real), z.imaginary)


def _log(z: Parts) -> Parts:
    return Parts(_call("log", z.squared_modulus) / 2, functions.apply("atan2", [z.imaginary, z.real]))


def _hyperbolic(even: sp.Expr, odd: sp.Expr, y: sp.Expr) -> Parts:
    """Return even*cos(y) + 1j*odd*sin(y), which is cosh(x + 1j*y) if these are cosh(x) and sinh(x)."""
    return Parts(multiply([even, _call("cos", y)]), multiply([odd, _call("sin", y)]))


def _cosh(z: Parts) -> Parts:
    return _hyperbolic(_call("cosh", z.real), _call("sinh", z.real), z.imaginary)


def _sinh(z: Parts) -> Parts:
    return _hyperbolic(_call("sinh", z.real), _call("cosh", z.real), z.imaginary)


def _tanh(z: Parts) -> Parts:
    # Both sinh and cosh are divided by cosh(x), so that neither overflows.
    ratio = _call("tanh", z.real)
    return _product(_hyperbolic(ratio, sp.S.One, z.imaginary), _reciprocal(_hyperbolic(sp.S.One, ratio, z.imaginary)))


def _times_i(z: Parts) -> Parts:
    return Parts(-z.imaginary, z.real)


def _over_i(z: Parts) -> Parts:
    return Parts(z.imaginary, -z.real)


def _reciprocal_of(name: str) -> Callable[[Parts], Parts]:
    return lambda z: _reciprocal(_ELEMENTARY[name](z))


_ELEMENTARY: dict[str, Callable[[Parts], Parts]] = {
    "exp": _exp,
    "log": _log,
    "cosh": _cosh,
    "sinh": _sinh,
    "tanh": _tanh,
    "cos": lambda z: _cosh(_times_i(z)),
    "sin": lambda z: _over_i(_sinh(_times_i(z))),
    "tan": lambda z: _over_i(_tanh(_times_i(z))),
    "sech": _reciprocal_of("cosh"),
    "csch": _reciprocal_of("sinh"),
    "coth": _reciprocal_of("tanh"),
    "sec": _reciprocal_of("cos"),
    "csc": _reciprocal_of("sin"),
    "cot": _reciprocal_of("tan"),
}
