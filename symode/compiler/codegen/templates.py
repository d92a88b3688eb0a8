"""The code for each SymPy operation, as a template: `{0}` and `{1}` are its operands, and `xp` is NumPy or torch."""

import sympy as sp

from symode.system.calculus import gradients as gradients
from symode.system.function_table import Function, Varying, record_of

# Functions of any number of arguments whose template takes two.
ASSOCIATIVE = (sp.Max, sp.Min, sp.And, sp.Or, sp.Xor)

# The operations that are not in the table of functions.
_OPERATORS = {
    # What SymPy makes of Abs and sign where it cannot tell that an argument is real.
    sp.re: "{0}",
    sp.conjugate: "{0}",
    sp.im: "0.0 * {0}",
    sp.StrictLessThan: "{0} < {1}",
    sp.LessThan: "{0} <= {1}",
    sp.StrictGreaterThan: "{0} > {1}",
    sp.GreaterThan: "{0} >= {1}",
    sp.Equality: "{0} == {1}",
    sp.Unequality: "{0} != {1}",
    sp.And: "xp.logical_and({0}, {1})",
    sp.Or: "xp.logical_or({0}, {1})",
    sp.Xor: "xp.logical_xor({0}, {1})",
    sp.Not: "xp.logical_not({0})",
    sp.ITE: "xp.where({0}, {1}, {2})",
}


def template(operation: object, target: str) -> str | None:
    """Look up the template of a SymPy class for "numpy" or "torch"; None if it has none."""
    function = record_of(operation)
    if function is None or function.code is None:
        return _OPERATORS.get(operation)
    code = _torch_code(function, function.code) if target == "torch" else function.code
    if function.real_from is None:
        return code
    return f"xp.where({{0}} < {function.real_from!r}, xp.nan, {code})"


def _torch_code(function: Function, numpy_code: str) -> str:
    if function.varying is not Varying.TIME:
        return function.torch_code or numpy_code
    # SciPy computes it, and the result takes the type and the device of the last argument.
    last = "{1}" if "{1}" in numpy_code else "{0}"
    return "xp.as_tensor(" + numpy_code.replace("}", "}.numpy(force=True)") + f").to({last})"
