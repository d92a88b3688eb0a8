"""The reference's first solve, by the compiled driver, against closed forms."""

import numpy as np
import pytest
from test_reference import KINDS, error

from symode.compiler.pipeline import analyse
from symode.compiler.runtime.dynamics import dynamics_of
from symode.language import parse
from symode.reference import WorkLimit, reference_solves
from symode.reference.bands import band_of
from symode.reference.driver import Driver
from symode.reference.floats import float_solver, solve
from symode.reference.result import GaveUp

pytestmark = pytest.mark.filterwarnings("error")

SUITED = [
    *("oscillator", "from the middle", "from tiny", "tiny from zero", "stiff", "singular start"),
    *("pulse", "odd pulse", "pulse in a state", "pulse train", "square wave", "switch backward", "state switch"),
    *("bounces", "resets", "index 3", "singular mass", "step through a capacitor", "bounce on a circle"),
]
CHAIN = """
u[i]' = 1e4*(u[i-1] - 2*u[i] + u[i+1]) for i in 1..300
u[0] = 0, u[301] = 0
u[i](0) = sin(pi*i/301) for i in 1..300
t in [0, 1]
"""


def first_reference(text, work=2e6):
    """Solve at evenly spaced times, with a guess that knows nothing."""
    model = analyse(parse(text).system)

    def guess(times, order):
        return np.zeros((len(model.system.variables), len(times)))

    times = np.linspace(*model.system.span, 1001)
    return next(reference_solves(model, np.empty(0), 1e-6, WorkLimit(work), guess, None, times), None)


@pytest.mark.parametrize("kind", SUITED)
def test_one_compiled_solve_is_right_between_its_outputs(kind):
    text, _, truth = KINDS[kind]
    found = first_reference(text)
    assert (found.method, found.is_lone) == ("LSODA", True)
    assert error(found, truth) < 1e-7


def test_a_front_between_two_outputs_gets_times_of_its_own():
    found = first_reference("y' = y^2 - y^3; y(0) = 1e-5; t in [0, 1.7e5]")
    front = found(found.times)[0]
    assert ((front > 0.1) & (front < 0.9)).sum() > 5


@pytest.mark.parametrize(("end", "is_offered"), [(0.9, True), (2, False)])
def test_a_solve_that_damps_a_growing_mode_is_not_offered(end, is_offered):
    found = first_reference(f"y' = 1e9*(t - 1)*(y - sin(t)) + cos(t); y(0) = 0; t in [0, {end}]", work=2e4)
    assert bool(found and found.is_lone) == is_offered


def test_vode_takes_over_where_lsoda_stalls():
    # From this start, with these tolerances, LSODA never lengthens its first step.
    driver = Driver(lambda y, _: (y[1], -400 * y[0]), 1.0, 2.25e-11, np.array([2.25e-13, 2.25e-17]), 0.005, 5000, None)
    times = np.linspace(0, 1, 1001)
    run = driver.run(np.array([1.0, 0.0]), times, WorkLimit(1e5))
    np.testing.assert_allclose(run.table[:, 0], np.cos(20 * times), atol=1e-7)


def test_vode_stops_at_the_limit_of_work():
    driver = Driver(lambda y, _: (y[1], -400 * y[0]), 1.0, 2.25e-11, np.array([2.25e-13, 2.25e-17]), 0.005, 5000, None)
    times = np.linspace(0, 1, 1001)
    work = WorkLimit(1e5)
    driver.run(np.array([1.0, 0.0]), times, work)
    with pytest.raises(GaveUp, match="limit of work"):
        driver.run(np.array([1.0, 0.0]), times, WorkLimit(1e5 - work.remaining - 100))


def test_a_long_stiff_chain_takes_little_work():
    found = first_reference(CHAIN, work=1e5)
    decay = 4e4 * np.sin(np.pi / 602) ** 2
    assert found.is_lone
    assert error(found, lambda t: np.outer(np.sin(np.pi * np.arange(1, 301) / 301), np.exp(-decay * t))) < 1e-8


def test_a_ring_is_put_in_an_order_with_a_narrow_band():
    rows = [f"x{i}'' = x{(i + 1) % 80} - 2*x{i} + x{(i - 1) % 80}; x{i}(0) = {i}, x{i}'(0) = 0" for i in range(80)]
    assert band_of(analyse(parse("\n".join([*rows, "t in [0, 1]"])).system)).width < 16


def test_numpy_takes_over_where_floats_overflow():
    found = first_reference("y' = 1/(1 + exp(1e3*(1 - t))); y(0) = 0; t in [0, 2]")
    assert found.method == "LSODA"
    assert found(2.0)[0] == pytest.approx(1, rel=1e-8)


@pytest.mark.parametrize("start", [0, 1])
def test_a_stiff_system_of_many_states_gets_its_jacobian_from_formulas(start, monkeypatch):
    gaps = []
    run = Driver.run

    def checked(driver, states, times, work):
        differences = [np.subtract(driver.rates(states + unit, 0), driver.rates(states, 0)) for unit in np.eye(25)]
        gaps.append(np.abs(driver.jacobian(states, 0.0) - np.transpose(differences)).max())
        return run(driver, states, times, work)

    monkeypatch.setattr(Driver, "run", checked)
    rate = 1e4 if start else -1e4
    text = f"u[i]' = {rate}*(u[i] - i*t) + i + u[1] - t for i in 1..25; u[i]({start}) = i*{start} for i in 1..25"
    found = first_reference(text + "; t in [0, 1]")
    assert found([0.5])[:, 0] == pytest.approx(np.arange(1, 26) / 2, rel=1e-8)
    assert max(gaps) < 1e-6


@pytest.mark.parametrize(
    ("equation", "root"), [("2*w = x + w/2", 2 / 3), ("(1 + x)*w = 3*x", 1.5), ("w^3 + w = 10*x", 2.0)]
)
def test_floats_solve_for_an_algebraic_variable(equation, root):
    dynamics = dynamics_of(
        analyse(parse(f"x' = -w; 0 = {equation.replace('=', '- (')}); x(0) = 1; t in [0, 1]").system)
    )
    # x, x', w and the time
    assert float_solver(dynamics).highest(1.0, -2.1, 2.1, 0.0) == pytest.approx([-root, root], rel=1e-14)


def test_floats_leave_a_distant_root_to_the_damped_iteration():
    dynamics = dynamics_of(analyse(parse("x' = -w; 0 = atan(w - x); x(0) = 1; t in [0, 1]").system))
    point = np.array([1.0, 0.0, 5.0, 0.0])
    with pytest.raises(ArithmeticError):
        float_solver(dynamics).highest(*point.tolist())
    solve(dynamics, point)
    assert point[1:3] == pytest.approx([-1, 1])
