"""Every function of the table against mpmath, where it is real and where it is not."""

import numpy as np
import pytest
import sympy as sp
import torch

import symode
from symode.compiler.codegen.source import lower
from symode.system.function_table import FUNCTIONS

u = sp.Symbol("u", real=True)
POINTS = np.array([-7.3, -2.5, -0.9, -0.2, 0.05, 0.6, 1.4, 3.0, 11.7])
CALLS = [f.symbolic(u) for f in FUNCTIONS.values() if f.code and not f.nonsmooth and f.arguments[0] == 1]
CALLS += [sp.polygamma(order, u) for order in range(3)]
CALLS += [f(order, u) for f in (sp.besselj, sp.bessely, sp.besseli, sp.besselk) for order in (1, sp.Rational(1, 3))]


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_a_function_is_accurate_where_it_is_real_and_nan_elsewhere(call):
    truth = np.array([complex(call.subs(u, sp.Float(point, 40))) for point in POINTS])
    expected = np.where(np.abs(truth.imag) < 1e-30 * np.abs(truth), truth.real, np.nan)
    with np.errstate(all="ignore"):
        for target, points in (("numpy", POINTS), ("torch", torch.from_numpy(POINTS))):
            assert np.asarray(lower([call], [u], target)(points)[0]) == pytest.approx(expected, rel=1e-12, nan_ok=True)


@pytest.mark.parametrize(
    ("rate", "end"), [("LambertW(-t)", 1 / np.e), ("loggamma(0.5 - t)", 0.5), ("Ci(0.5 - t)", 0.5)]
)
def test_a_solution_ends_where_a_function_turns_complex(rate, end):
    with pytest.raises(symode.NotConverged) as refusal:
        symode.solve(symode.parse(f"y' = {rate}; y(0) = 0; t in [0, 1]"), reference=False)
    assert refusal.value.solution.span[1] == pytest.approx(end, rel=1e-6)
