from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sympy as sp
import torch

from symode.compiler.codegen.blocks import Block
from symode.compiler.codegen.source import lower, source
from symode.compiler.codegen.tape import Tape
from symode.system.function_table import FUNCTIONS

x, y = sp.symbols("x y", real=True)
POINTS = [(0.3, 1.7), (0.8, 2.25)]
ABOVE_ONE = (sp.acosh, sp.acoth, sp.asec, sp.acsc)
UNARY = [f.symbolic for f in FUNCTIONS.values() if f.code and f.symbolic.nargs == {1}]
EXPRESSIONS = [
    *(f(y) if f in ABOVE_ONE else f(x) for f in UNARY),
    sp.log(x * y),
    sp.gamma(-y),
    sp.besselj(0, y) * sp.besselk(1.5, x) + sp.bessely(2, y) + sp.besseli(1, x),
    sp.LambertW(y),
    sp.sqrt(2) * sp.sqrt(x) / y**3 + x**y - 2**x,
    sp.atan2(x, -y) + sp.atan2(1, y),
    sp.Max(x, 0.5, y - 1.5) * sp.Min(y, 2),
    sp.Mod(y, x) + sp.Mod(7 * x, 2),
    sp.Heaviside(x - 0.5) * y**4,
    sp.Abs(sp.log(x)),
    sp.Piecewise((x**2, (x < 0.5) & (y > 0)), (sp.sqrt(y - 2), (y > 2) | (x > 5)), (1, True)),
]


def truth(expression, a, b):
    return float(expression.subs({x: sp.Float(a, 40), y: sp.Float(b, 40)}))


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=str)
def test_values_on_both_targets_and_partial_derivatives(expression):
    columns = torch.tensor(POINTS, dtype=torch.float64)
    expected = [truth(expression, *point) for point in POINTS]
    assert lower([expression], [x, y], "numpy")(*np.array(POINTS).T)[0] == pytest.approx(expected, rel=1e-13)
    values, partials = Block([expression], [x, y], 2).linearise(columns)
    assert values[:, 0].tolist() == pytest.approx(expected, rel=1e-13)
    taped = Block([expression], [x, y], 2).linearise(np.array(POINTS))
    assert taped[0][:, 0] == pytest.approx(expected, rel=1e-13)
    assert taped[1] == pytest.approx(partials.numpy(), rel=1e-13)
    h = 1e-6
    for (a, b), found in zip(POINTS, partials[:, 0].tolist(), strict=True):
        by_x = (truth(expression, a + h, b) - truth(expression, a - h, b)) / (2 * h)
        by_y = (truth(expression, a, b + h) - truth(expression, a, b - h)) / (2 * h)
        assert found == pytest.approx([by_x, by_y], rel=1e-7, abs=1e-8)


def test_numbers_keep_every_digit_and_names_never_reach_the_code():
    hostile = sp.Symbol("import os", real=True)
    assert "import os" not in source([hostile / 3], [hostile], "numpy")
    assert lower([hostile / 3 + sp.pi], [hostile], "numpy")(1.0) == [1 / 3 + np.pi]


def test_a_large_block_is_sparse_and_agrees_with_its_closed_form():
    u = sp.symbols("u:200", real=True)
    block = Block([u[i] ** 2 - 3 * u[i - 1] + 1 for i in range(200)], u, 200)
    columns = torch.linspace(0, 1, 400, dtype=torch.float64).view(2, 200)
    values, entries = block.linearise_sparse(columns)
    torch.testing.assert_close(values, columns**2 - 3 * columns.roll(1, 1) + 1)
    rows, by = block.pattern
    torch.testing.assert_close(entries, torch.where(torch.tensor(rows == by), 2 * columns[:, by], -3.0))


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_an_infinite_slope_does_not_spoil_the_values(kind):
    values, _ = Block([sp.sqrt(x) + y], [x, y], 2).linearise(kind(np.array([[0.0, 2.0]])))
    assert values.item() == 2.0


def test_like_operations_share_a_call_and_keep_their_own_numbers():
    u = sp.symbols("u:40", real=True)
    terms = [sp.Piecewise((sp.sin((i + 2) * u[i] - u[i - 1]), u[i] > 0.5), (sp.sqrt(u[i]), True)) for i in range(40)]
    assert len(Tape(terms, u, ()).bind(3)[1]) < 20
    # More points than one buffer holds.
    points = np.random.default_rng(0).uniform(size=(2000, 40))
    expected = np.where(points > 0.5, np.sin(np.arange(2, 42) * points - np.roll(points, 1, 1)), np.sqrt(points))
    np.testing.assert_allclose(Block(terms, u)(points), expected, rtol=0, atol=1e-13)


def test_results_from_a_tape_outlast_later_calls_and_other_threads():
    block, inputs = Block([sp.sin(x) * y], [x, y]), np.random.default_rng(0).normal(size=(400, 500, 2))
    with ThreadPoolExecutor(4) as pool:
        results = np.array(list(pool.map(block, inputs)))
    np.testing.assert_allclose(results[..., 0], np.sin(inputs[..., 0]) * inputs[..., 1], rtol=1e-14)
