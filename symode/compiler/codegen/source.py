"""A program as the source of a Python function, for NumPy or torch. It holds generated names and numbers only."""

import math
from collections.abc import Callable, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import sympy as sp

from symode.compiler.codegen.instructions import Constant, Instruction, Operand, Product, Sum, Target, translate
from symode.system.function_table import EXTERNAL

# For each target: the import of its arrays, then those of its special functions.
_IMPORTS = {
    "numpy": ("import numpy as xp", "from scipy import special, special as sci"),
    "torch": ("import torch as xp", "from torch import special", "from scipy import special as sci"),
}
# Python compiles a long sum by recursion, so sums are cut into lines of this many terms.
_TERMS_PER_LINE = 50
# These have the same name and meaning in `math` and in NumPy.
_IN_MATH = ("sqrt", "pow", "exp", "log", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh")
_FOR_FLOATS = SimpleNamespace(**vars(np) | {name: getattr(math, name) for name in _IN_MATH})
_FOR_FLOATS.abs = abs
_FOR_FLOATS.where = lambda condition, chosen, other: chosen if condition else other


def header(target: Target) -> str:
    """Write the imports that the code from `source` needs."""
    return "\n".join(_IMPORTS[target]) + "\n"


def source(expressions: Sequence[sp.Basic], arguments: Sequence[sp.Symbol], target: Target, name: str = "f") -> str:
    """Write a function of the arguments that returns the list of the expressions' values. Constants stay floats."""
    program = translate(expressions, arguments, target)
    names = [f"x{i}" for i in range(len(arguments))] + [f"v{i}" for i in range(len(program.instructions))]

    def text(operand: Operand) -> str:
        return constant_code(operand, target) if isinstance(operand, Constant) else names[operand.number]

    lines = [f"def {name}({', '.join(names[: len(arguments)])}):"]
    for result, instruction in zip(names[len(arguments) :], program.instructions, strict=True):
        lines += _assignments(result, instruction, text)
    lines.append(f"return [{', '.join(map(text, program.results))}]")
    return "\n    ".join(lines) + "\n"


def lower(expressions: Sequence[sp.Basic], arguments: Sequence[sp.Symbol], target: Target) -> Callable[..., list[Any]]:
    """Return the function that `source` writes, ready to call on arrays of the target."""
    return define(source(expressions, arguments, target), target)


def define(code: str, target: Target) -> Callable[..., Any]:
    """Run generated code, and return the function `f` that it defines."""
    # SciPy is slow to import, and few equations need its special functions.
    imports = _IMPORTS[target] if "special." in code or "sci." in code else _IMPORTS[target][:1]
    namespace: dict[str, Any] = {"external": EXTERNAL}
    exec("\n".join([*imports, code]), namespace)
    function: Callable[..., Any] = namespace["f"]
    return function


def for_floats(function: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """Return a function that was lowered for NumPy as one for Python floats, on which it is about ten times faster.

    Where NumPy gives an infinity or NaN, this may raise ArithmeticError or ValueError.
    """
    return FunctionType(function.__code__, function.__globals__ | {"xp": _FOR_FLOATS}, closure=function.__closure__)


def constant_code(constant: Constant, target: Target) -> str:
    """Write a constant with all of its digits."""
    value = constant.value
    literal = repr(value)
    if not 0 <= value < math.inf:
        literal = f"({literal})".replace("inf", "xp.inf").replace("nan", "xp.nan")
    if target == "torch" and constant.as_tensor:
        return f"xp.scalar_tensor({literal}, dtype=xp.{'bool' if isinstance(value, bool) else 'float64'})"
    return literal


def _assignments(result: str, instruction: Instruction, text: Callable[[Operand], str]) -> list[str]:
    """Write the lines that set the variable `result`."""
    if isinstance(instruction, Sum):
        terms = [f"+ {text(term)}" for term in instruction.added]
        terms += [f"- {text(term)}" for term in instruction.subtracted]
        parts = [" ".join(terms[first : first + _TERMS_PER_LINE]) for first in range(0, len(terms), _TERMS_PER_LINE)]
        return [f"{result} = {parts[0].removeprefix('+ ')}", *(f"{result} = {result} {part}" for part in parts[1:])]
    if isinstance(instruction, Product):
        numerator = " * ".join(map(text, instruction.factors))
        return [f"{result} = {' / '.join([numerator, *map(text, instruction.divisors)])}"]
    return [f"{result} = {instruction.template.format(*map(text, instruction.operands))}"]
