"""What makes a march cheap, checked against the plain way to the same result, or by counting."""

import numpy as np
import pytest

import symode
from symode.compiler.pipeline import analyse
from symode.compiler.runtime.start import initial_jets
from symode.training.collocation import frozen_modes, global_error
from symode.training.collocation.banded import BlockJacobian
from symode.training.collocation.scheme import scheme_for
from symode.training.collocation.window import LargeWindow, SparseIterate, SplitIterate, Window
from symode.training.ivp import legs, tightening, uniqueness
from symode.training.ivp.controller import Accuracy, StepController
from symode.training.outcome import Budget


def calls_of(monkeypatch, owner, name):
    """Return a list that gets the arguments of each call of a function."""
    calls = []
    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(given) or function(*given, **named))
    return calls


def scheme_of(text):
    return scheme_for(analyse(symode.parse(text).system), 12, True)


def network(count=16, primes="'", factor="1"):
    """A stiff system that no numbering makes narrow. With one prime, each variable is 1/(1 + t)."""
    lines = [
        f"y{i}{primes} = -y{i}^2 + {10 ** (i % 5)}*{factor}*(y{(3 * i + 1) % count}*y{(5 * i + 2) % count} - y{i}^2)"
        f" + y{(7 * i + 4) % count} - y{i}; y{i}(0) = 1" + f"; y{i}'(0) = 0" * (len(primes) - 1)
        for i in range(count)
    ]
    return "\n".join([*lines, "t in [0, 20]"])


@pytest.mark.parametrize(
    ("primes", "factor", "needs_lu"), [("'", "1", False), ("''", "1", False), ("'", "exp(100*t)", True)]
)
def test_the_split_matrices_give_the_solution_of_the_whole(primes, factor, needs_lu, monkeypatch):
    scheme = scheme_of(network(primes=primes, factor=factor))
    random = np.random.default_rng(0)
    known = scheme.known(scheme.times(0.0, 0.2, scheme.basis.nodes), np.zeros(0), 0.0)
    window = LargeWindow(scheme, random.uniform(1, 2, scheme.n_states), 0.1, known)
    x = window.base + window.from_rates(random.normal(size=scheme.n_rates))
    right = random.normal(size=(scheme.n_rates, 3))
    exact = SparseIterate(window, x, None, *scheme.lowered.equations.linearise_sparse(x)).solve(right)

    factorisations = calls_of(monkeypatch, BlockJacobian, "factorise")
    iterate = window.linearise(x)
    assert isinstance(iterate, SplitIterate)
    np.testing.assert_allclose(iterate.solve(right), exact, atol=1e-6 * np.abs(exact).max())
    assert bool(factorisations) == needs_lu


def test_a_stiff_network_is_solved_and_estimated_with_hardly_an_lu_of_a_whole_window(monkeypatch):
    factorisations = calls_of(monkeypatch, BlockJacobian, "factorise")
    solution = symode.solve(symode.parse(network()), reference=False)
    times = np.linspace(0, 20, 200)
    assert np.abs(solution(times) - 1 / (1 + times)).max() <= solution.report.error_estimate
    assert len(factorisations) <= 2


def test_windows_that_grow_steadily_follow_their_trend(monkeypatch):
    problem = symode.parse("; ".join(f"y{i}' = -{i + 1}*y{i}^2; y{i}(0) = 1" for i in range(5)) + "; t in [0, 1e8]")
    with_trend = len(symode.solve(problem, reference=False).curve.network.starts)
    monkeypatch.setattr(StepController, "_trend", lambda self: 1.0)
    assert with_trend < 0.85 * len(symode.solve(problem, reference=False).curve.network.starts)


@pytest.mark.parametrize("coupling", [1, 3])
def test_undamped_modes_are_those_of_the_first_order_system(coupling):
    text = f"a'' = -2*a + b; b'' = {coupling}*a + b + c; c'' = b - 5*c; t in [0, 1]"
    scheme = scheme_of(text + "".join(f"; {name}(0) = 1; {name}'(0) = 0" for name in "abc"))
    x = np.ones((1, scheme.model.layout.size))
    (rates,) = frozen_modes.exact_rates(scheme, x, np.array([2.0]), np.zeros((1, 3), bool))
    expected = 2 * np.linalg.eigvals(frozen_modes.jacobians(scheme, x)[0])
    assert np.abs(rates[:, None] - expected).min(0).max() < 1e-12


def test_an_output_that_jumps_at_an_event_asks_for_no_second_march(monkeypatch):
    marches = calls_of(monkeypatch, tightening, "march_leg")
    text = "y' = y; s' = 0; y(0) = 1; s(0) = 9; when y > 2: s = t; out = Piecewise((5, t >= s), (1, True)); t in [0, 2]"
    solution = symode.solve(symode.parse(text))
    assert len(marches) == 1
    assert list(solution.outputs([0.69, 0.7])["out"]) == [1, 5]


@pytest.mark.parametrize(
    "text",
    [
        "y' = 2*y(t - 2)/(1 + y(t - 2)^6) - y; history: y = 0.5; t in [0, 60]",
        "y'' = -sin(y(t - 0.01)) - 0.1*y'(t - 0.03); history: y = 2; t in [0, 90]",
        "y' = -y + y'(t - 1)/2 - z(t - 0.6)^3; z' = y; history: y = 1; history: z = cos(t); t in [0, 8]",
        "y' = 1 + y(t - 0.7)^2; history: y = 0; when y + y(t - 0.7) > 2: y = y(t - 0.7)^2 - 2; t in [0, 12]",
    ],
)
def test_with_delays_the_estimate_by_a_sweep_is_that_by_one_sparse_solve(text, monkeypatch):
    monkeypatch.setattr(legs, "_DELAYED_PIECE", 7)
    model = analyse(symode.parse(text).system)
    scheme = scheme_for(model, 12, True)
    none = np.zeros(0)
    arguments = scheme, none, initial_jets(model, none), model.system.span[1], Accuracy(1e-5, 1e-3), Budget(), False
    sparse_solves = calls_of(monkeypatch, global_error, "_coupled_steps")
    with np.errstate(all="ignore"):
        swept = legs.march_leg(*arguments).estimate
        assert not sparse_solves
        monkeypatch.setattr(global_error, "_MOST_DENSE_NUMBERS", 0)
        coupled = legs.march_leg(*arguments).estimate
    assert len(sparse_solves) > 1
    assert coupled.errors.max() > 1e-9
    np.testing.assert_allclose(swept.errors - swept.rounding, coupled.errors - coupled.rounding, rtol=1e-3, atol=1e-12)


@pytest.mark.parametrize(
    ("text", "period", "trainings"),
    [
        ("y'' = -y - Max(y, 0); y(0) = 1; y'(0) = 0", np.pi * (1 + 0.5**0.5), 2),
        ("y' = 1 + y^2; y(0) = 0; when y > 1: y = 0", np.pi / 4, 2),
        ("y' = u - y; u' = 0; y(0) = 0.5; u(0) = 1; when y > 0.9: u = 0; when y < 0.4: u = 1", np.log(13.5), 4),
    ],
)
def test_windows_end_on_regular_crossings_without_being_cut(text, period, trainings, monkeypatch):
    """Each crossing takes one training, and each event one more, of a window of no length."""
    calls = calls_of(monkeypatch, Window, "train")
    solution = symode.solve(symode.parse(f"{text}; t in [0, {100.05 * period}]"), reference=False)
    assert len(calls) < 125 * trainings
    assert solution(100.02 * period)[0] == pytest.approx(solution(0.02 * period)[0], abs=1e-7)


def test_a_power_above_the_first_of_a_zero_start_is_not_marched_again(monkeypatch):
    repeats = calls_of(monkeypatch, uniqueness, "March")
    solution = symode.solve(symode.parse("x' = 1; y' = x^2.5; x(0) = 0; y(0) = 0; t in [0, 1]"))
    assert solution(1.0)[1] == pytest.approx(1 / 3.5)
    assert not repeats


@pytest.mark.parametrize("equation", ["y' = y^0.5", "y' = (y^1.5 + y^2)^0.5", "y*y' = y^1.5"])
def test_a_start_that_branches_is_still_refused(equation):
    with pytest.raises((symode.NotConverged, symode.ProblemError)):
        symode.solve(symode.parse(f"{equation}; y(0) = 0; t in [0, 1]"), reference=False)


def test_the_misses_of_many_crossings_do_not_add_up():
    text = "y'' = -1; y(0) = 0.5; y'(0) = 0; when y = 0: y' = -y'; t in [0, 600]"
    times = symode.solve(symode.parse(text), reference=False).events.t.to_numpy()
    np.testing.assert_allclose(times, np.arange(1, 600, 2), rtol=0, atol=2e-9)
