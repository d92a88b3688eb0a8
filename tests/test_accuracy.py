"""Errors that leave no trace in a residual: in modes that regrow, in output columns, and in small variables."""

import numpy as np
import pytest
from random_problems import manufactured
from scipy import integrate

import symode
from symode.compiler.pipeline import analyse
from symode.training import outcome
from symode.training.ivp import legs, stepper
from symode.training.solve import solve_member

TOL = 1e-6


def solved(text, **options):
    return symode.solve(symode.parse(text), reference=False, **options)


def refused(text, **options):
    with pytest.raises(symode.NotConverged) as caught:
        solved(text, **options)
    return caught.value.solution


def error(found, truth):
    return np.abs(found - truth).max() / np.abs(truth).max()


def rotation(folds):
    """A rotation about (1, 1) that decays by exp(-folds) until t = 1, and is back at its first size at t = 2."""
    text = f"""
        x' = {2 * folds}*(t - 1)*(x - 1) - 500*(y - 1); x(0) = 2
        y' = 500*(x - 1) + {2 * folds}*(t - 1)*(y - 1); y(0) = 1
        t in [0, 2]
    """
    return text, lambda t: 1 + np.exp(folds * (t**2 - 2 * t)) * np.cos(500 * t)


def test_a_rotation_that_dies_down_and_regrows_is_followed():
    text, truth = rotation(16)
    times = np.linspace(0, 2, 999)
    assert error(solved(text)(times)[0], truth(times)) < TOL


def test_a_rotation_that_regrows_from_below_rounding_is_refused_and_trusted_only_where_it_is_right():
    text, truth = rotation(50)
    solution = refused(text)
    assert solution.report.cause == "sensitive"
    times = np.linspace(*solution.report.trusted, 999)
    assert 1.3 < times[-1] < 1.9
    assert error(solution(times)[0], truth(times)) < TOL


def test_a_delay_that_turns_unstable_is_refused_before_its_mode_shows():
    # Past t = 5 pi the slow solution near 1/t is unstable. The true y(35) is 716.7.
    solution = refused("y' = 1 - t*y(t - 0.1); history: y = 0; t in [0, 35]")
    assert 20 < solution.report.trusted[1] < 29


def test_a_chaotic_problem_gets_a_curve_on_its_attractor_over_the_whole_span():
    solution = refused("x' = 10*(y - x); y' = x*(28 - z) - y; z' = x*y - 8/3*z; x(0) = y(0) = z(0) = 1; t in [0, 60]")
    assert solution.span == (0, 60)
    assert 20 < solution.report.trusted[1] < 35
    assert solution(np.linspace(40, 60, 2000))[2].mean() == pytest.approx(23.5, abs=1.5)


def test_the_logarithm_of_a_tail_is_right_until_the_tail_underflows():
    solution = solved("y' = -y; y(0) = 1; L = log(y); t in [0, 1000]")
    times = np.linspace(0, 600, 61)
    assert error(solution.outputs(times)["L"], -times) < TOL
    assert np.isnan(solution.outputs([800, 1000])["L"]).all()
    assert "the output L cannot be had to the tolerance" in solution.report.notes[0]


@pytest.mark.parametrize("conditions", ["y(0) = 0; y'(0) = 1", "y(0) = 0; y(2) = sin(2)"])
def test_only_the_cells_at_a_pole_or_at_zero_over_zero_are_empty(conditions):
    solution = solved(f"y'' = -y; {conditions}; T = y/y'; q = y/t; E = y^2 + y'^2 - 1; t in [0, 2]")
    times = np.array([0, 0.01, 1, 1.56, np.pi / 2, 1.58, 2])
    outputs = solution.outputs(times)
    assert np.isnan(outputs["T"]).tolist() == [False] * 4 + [True, False, False]
    assert np.isnan(outputs["q"]).tolist() == [True] + [False] * 6
    assert np.delete(outputs["T"], 4) == pytest.approx(np.tan(np.delete(times, 4)), rel=TOL, abs=TOL)
    assert outputs["q"][1:] == pytest.approx(np.sinc(times[1:] / np.pi), abs=TOL)
    assert np.abs(outputs["E"]).max() < TOL
    assert len(solution.report.notes) == 2


def test_a_deep_network_leaves_empty_the_cells_that_it_cannot_vouch_for():
    times = np.linspace(0, 20, 201)
    logarithms = solved("y' = -y; y(0) = 1; L = log(y); t in [0, 20]", network="mlp").outputs(times)["L"]
    filled = ~np.isnan(logarithms)
    assert filled[:40].all()
    assert not filled[-1]
    assert error(logarithms[filled], -times[filled]) < 1e-4


@pytest.mark.parametrize("count", [1, 12])
def test_a_small_variable_is_judged_on_its_own_scale_among_any_number_of_large_ones(count):
    large = "".join(f"p{i}' = -p{i}; p{i}(0) = 1e10\n" for i in range(count))
    solution = solved(f"z' = 5e-41*cos(50*t); z(0) = 0\n{large}t in [0, 10]")
    times = np.linspace(0, 10, 777)
    assert error(solution(times)[0], 1e-42 * np.sin(50 * times)) < TOL


def test_masses_that_a_wave_has_not_reached_are_measured_against_it():
    count = 60
    lines = [f"q{i}'' = exp(q{(i - 1) % count} - q{i}) - exp(q{i} - q{(i + 1) % count})" for i in range(count)]
    lines += [f"q{i}(0) = 0; q{i}'(0) = {int(i == 0)}" for i in range(count)]
    solution = solved("\n".join([*lines, "t in [0, 6]"]))

    def toda(_, state):
        forces = np.expm1(np.roll(state[:count], 1) - state[:count])
        return np.append(state[count:], forces - np.roll(forces, -1))

    times = np.linspace(0, 6, 50)
    start = np.eye(2 * count)[count]
    truth = integrate.solve_ivp(toda, (0, 6), start, "DOP853", times, rtol=1e-13, atol=1e-25).y
    found = dict(zip(solution.variables, solution(times), strict=True))
    assert max(error(found[f"q{i}"], truth[i]) for i in range(-10 % count, count)) < TOL
    assert np.abs(found["q30"]).max() < 1e-13
    assert solution.report.details["windows"] < 40


def test_an_epidemic_comes_back_from_a_trough_of_1e_minus_31():
    solution = solved(
        "S' = m - 500*S*J - m*S; J' = 500*S*J - (50 + m)*J; m = 1/70; S(0) = 0.2; J(0) = 1e-4; t in [0, 30]"
    )

    def in_logarithms(_, state):
        return [(1 - state[0]) / 70 - 500 * state[0] * np.exp(state[1]), 500 * state[0] - 50 - 1 / 70]

    times = np.linspace(0, 30, 3000)
    truth = integrate.solve_ivp(in_logarithms, (0, 30), [0.2, np.log(1e-4)], "LSODA", times, rtol=1e-12, atol=1e-13).y
    assert truth[1].min() < np.log(1e-30)
    assert error(solution(times)[solution.variables.index("J")], np.exp(truth[1])) < TOL


@pytest.mark.parametrize(
    "text",
    [
        "z' = z*(1 - z(t - 1)); history: z = 1; z(0) = 0",
        "z' = -2*z(t - 1); history: z = 0",
        "z' = 1000*z + x*z; x' = -x; z(0) = 0; x(0) = 1",
        "z'' = -1e8*z + 3*z'; x' = -x; z(0) = z'(0) = 0; x(0) = 1",
    ],
)
def test_a_variable_that_is_exactly_zero_stays_so_in_few_windows_however_unstable(text):
    solution = solved(f"{text}; t in [0, 1000]")
    assert not solution(np.linspace(0, 1000, 99))[0].any()
    assert solution.report.details["windows"] < 30


def test_with_delays_time_is_set_aside_for_the_estimate(monkeypatch):
    """The clock is moved by the work alone: a second for each window marched, and half of one for each estimated."""

    class Clock:
        now = 0.0

        def perf_counter(self):
            return self.now

    clock = Clock()

    def charged(function, cost):
        def wrapper(*arguments, **keywords):
            clock.now += cost(*arguments)
            return function(*arguments, **keywords)

        return wrapper

    monkeypatch.setattr(outcome, "time", clock)
    monkeypatch.setattr(legs, "time", clock)
    monkeypatch.setattr(stepper.Stepper, "append", charged(stepper.Stepper.append, lambda *_: 1))
    feed = charged(legs.DelayEstimator.feed, lambda _, curve, __: len(curve.states) / 2)
    monkeypatch.setattr(legs.DelayEstimator, "feed", feed)
    model = analyse(symode.parse("x' = -x(t - 1) + sin(30*t); history: x = 0; t in [0, 1e4]").system)
    trained = solve_member(model, TOL, outcome.Budget(100, started=0.0))
    assert trained.failure.cause == "out_of_time"
    assert trained.trusted == trained.span
    assert 60 < clock.now <= 102


def test_variables_in_very_different_units_are_not_taken_for_a_front():
    problem = manufactured.generate(528)
    assert problem.error(solved(problem.text, tol=problem.tol)) <= problem.tol


@pytest.mark.parametrize("rate", ["(exp(1e-17*t) - 1)/(1 + t)", "log(1 + 1e-17*t)", "(sqrt(1 + 1e-17*y) - 1)*cos(t)"])
def test_a_term_that_rounding_wipes_out_inside_a_product_is_refused(rate):
    assert refused(f"y' = 1e17*{rate}; y(0) = 1; t in [0, 5]").report.cause in ("precision", "sensitive")


def test_an_output_whose_error_is_noise_on_a_plateau_takes_few_samples():
    text = "x' = 1; history: x = 0; z = x(t - 1); y = x(t - z); t in [0, 2]"
    outputs = symode.solve(symode.parse(text), reference=False).outputs([0.5, 1.5, 2.0])
    np.testing.assert_allclose(outputs["y"], [0.5, 1, 1], rtol=1e-6)


def test_a_faint_second_solution_from_zero_is_noticed():
    """y' = y^0.9 is solved by (t/10)^10 too. With an exponent above 1, zero is the only solution."""
    with pytest.raises(symode.NotConverged) as caught:
        symode.solve(symode.parse("y' = y^0.9; y(0) = 0; t in [0, 1]"))
    assert caught.value.solution.report.cause == "not_unique"
    assert symode.solve(symode.parse("y' = 20*y + y^1.5; y(0) = 0; t in [0, 1]"))(1.0)[0] == 0
