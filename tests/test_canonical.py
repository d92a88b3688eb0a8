"""The quick constructors of sums, products and powers give what SymPy's own give."""

import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from symode.system import canonical

x, y = sp.symbols("x y", real=True)
NUMBERS = [0, 1, -1, 2, sp.Rational(-3, 4), sp.Float(2.5), sp.pi, sp.sqrt(2)]
FACTORS = [x, y, x**2, 1 / x, sp.sqrt(x), x**y, 2**x, 3**x, sp.exp(x), sp.exp(-x), sp.sin(x), abs(x), abs(x) ** 3]
COMPOUNDS = [x + y, x - 1, -x - y, 1 / (x + y), 2 * x * y, -x / y, sp.sqrt(x * y), sp.pi * (x + y), 2.5 * x + y]
PARTS = st.lists(st.sampled_from([sp.sympify(part) for part in NUMBERS + FACTORS + COMPOUNDS]), max_size=4)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(PARTS, st.sampled_from([-2, -1, 0, 1, 3, sp.S.Half]))
def test_they_agree_with_sympy(parts, exponent):
    assert canonical.total(parts) == sp.Add(*parts)
    assert canonical.product(parts) == sp.Mul(*parts)
    for expression in (sp.Add(*parts), sp.Mul(*parts)):
        assert canonical.negative(expression) == -expression
        assert canonical.raised(expression, sp.S(exponent)) == expression**exponent
