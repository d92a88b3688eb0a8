"""The reference's say in the verdict: it vetoes what is wrong, and not what is right."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import symode
from symode.api import pipeline, reference_runner
from symode.compiler.pipeline import analyse
from symode.reference import WorkLimit, initial, pairs, reference_solves

UNSTABLE = "y' = y - 2*exp(-t); y(0) = 1; t in [0, {}]"


def report(text, **options):
    try:
        return symode.solve(symode.parse(text), **options).report
    except symode.NotConverged as error:
        return error.solution.report


@pytest.fixture
def vouching(monkeypatch):
    """Makes the trainer solve another problem, and vouch for the result."""
    train = pipeline.train

    def vouch_for(text, **changes):
        other = analyse(symode.parse(text).system)

        def misled(_, *arguments, **keywords):
            return replace(train(other, *arguments, **keywords), **changes)

        monkeypatch.setattr(pipeline, "train", misled)

    return vouch_for


@pytest.mark.parametrize("end", [28, 45])
def test_solves_that_disagree_end_the_solve_as_sensitive(vouching, end):
    vouching(f"y' = -y; y(0) = 1; t in [0, {end}]")
    found = report(UNSTABLE.format(end))
    assert found.cause == "sensitive"
    assert 15 < found.trusted[1] < 27


def test_trusted_is_checked_on_its_own_scale(vouching):
    # The truth reaches 1e13, beside which the early error of 1e-3 would vanish.
    vouching("y' = y; y(0) = 1.001; t in [0, 30]", error=1.0, trusted=(0.0, 5.0))
    assert report("y' = y; y(0) = 1; t in [0, 30]").trusted is None


def test_a_stop_is_checked_to_the_tolerance(vouching):
    text = "y' = 0; y(0) = 1; x' = 1; x(0) = 0; t in [0, 3]\nwhen x = {}: stop"
    vouching(text.format(2.0001))
    found = report(text.format(2))
    assert found.cause == "reference_differs"
    assert found.trusted[1] <= 2.000001


def test_an_output_is_checked_on_its_own_scale(vouching):
    vouching("y' = -y + 1e-20; y(0) = 1; t in [0, 100]")
    assert report("y' = -y; y(0) = 1; t in [0, 100]").converged
    assert report("y' = -y; y(0) = 1; t in [0, 100]\nL = log(y)").cause == "reference_differs"


def test_a_tiny_variable_is_checked_on_its_own_scale(vouching):
    text = "p' = -p; z' = {}*cos(50*t); p(0) = 1e10, z(0) = 0; t in [0, 3]"
    vouching(text.format("1.001e-22"))
    assert report(text.format("1e-22")).cause == "reference_differs"


def test_a_narrow_spike_is_not_taken_for_a_shifted_front(vouching):
    text = "y' = -{}*(t - 3)*exp(-((t - 3)/1e-7)^2)/1e-14; y(0) = 1; t in [0, 4]"
    vouching(text.format(0))
    assert report(text.format(2)).cause == "reference_differs"


# Each is solved with 1 in the gap, and with a value a few tolerances off.
PERTURBED = {
    "oscillator": "y'' = -y; y(0) = {}, y'(0) = 0; t in [0, 20]",
    "backward": "y' = -y*cos(t); y(2) = {}; t in [-3, 2]",
    "stiff": "y' = -1e6*(y - {}*sin(t)); y(0) = 0; t in [0, 3]",
    "switch in time": "y' = {}*sign(sin(t)); y(0) = 0; t in [0, 10]",
    "doses": "y' = -y; y(0) = 0; at t = 1 every 1: y += {}; t in [0, 4.5]",
    "resets": "y' = 1 - y/2; y(0) = 0; z' = 0; z(0) = 0; when y > 1: y = 0, z += {}; t in [0, 5]",
    "mass matrix": "2*u' + v' = -u; u' + 3*v' = -v; u(0) = {}, v(0) = 0; t in [0, 3]",
    "delay": "y' = -y(t - 1); history: y = {}; t in [0, 3]",
}


@pytest.mark.parametrize("kind", PERTURBED)
def test_one_solve_confirms_a_curve_but_not_one_that_is_a_few_tolerances_off(vouching, monkeypatch, kind):
    text = PERTURBED[kind]
    with monkeypatch.context() as patch:
        patch.setattr(pairs, "difference_of", None)
        found = report(text.format(1))
    assert found.reference["accuracy"] == pytest.approx(found.reference["error"] + found.error_estimate, abs=1e-12)
    assert found.reference["method"].startswith("DOP853" if kind == "delay" else "LSODA")
    vouching(text.format(1 + 3e-6))
    assert report(text.format(1)).cause == "reference_differs"


# Each is solved without its brief feature, by a factor of 0 in the gap.
BRIEF = {
    "pulse": "y' = {}*exp(-((t - 6.137)/1e-6)^2)*10; y(0) = 1; t in [0, 10]",
    "pulse in a state": "y' = {}*exp(-((x - 6.137)/1e-6)^2)*10; x' = 1; y(0) = 1, x(0) = 0; t in [0, 10]",
    "gate": "y' = {}*10*Heaviside(1e-6 - Mod(t + 0.377, 3)); y(0) = 1; t in [0, 10]",
    "grazing event": "x'' = -x; y' = 0; x(0) = 0, x'(0) = 1, y(0) = 1; when x > 1 - 1e-8: y += {}; t in [0, 10]",
}


@pytest.mark.parametrize("kind", BRIEF)
def test_a_brief_feature_that_training_missed_is_found(vouching, kind):
    vouching(BRIEF[kind].format(0))
    assert report(BRIEF[kind].format(1)).cause == "reference_differs"


def test_a_growing_mode_that_training_damped_is_found(vouching):
    # The fast mode grows from far below the tolerance to twenty times it.
    text = "u = x - sin(t); v = y - cos(t); x' = {0}*u - 300*v + cos(t); y' = 300*u + {0}*v - sin(t)\n"
    text += "x(0) = 1e-9, y(0) = 1; t in [0, 1]"
    vouching(text.format(-10))
    assert report(text.format(10)).cause == "reference_differs"


def test_a_state_that_training_lost_in_a_trough_is_found(vouching):
    text = "y' = 200*t*{}*y; y(-1) = 1; t in [-1, 1]"
    vouching(text.format("(1 - tanh(50*t))/2"))
    assert report(text.format(1)).cause == "reference_differs"


def test_a_boundary_curve_through_a_pole_is_refused(vouching):
    vouching("y'' = 0; y(0) = -1, y(1) = 2; x in [0, 1]")
    found = report("y'' = -0.01/y; y(0) = -1, y(1) = 2; x in [0, 1]")
    assert found.cause == "singular"
    assert "x = 0.333333" in found.message


RIGHT = {
    "a jump from a tail": "y' = -y; y(0) = 1; t in [0, 70]\nat t = 60: y = 1e26*y",
    "the logarithm of a tail": "y' = -y; y(0) = 1; t in [0, 60]\nL = log(y)",
    "poles and jumps": "y'' = -y; y(0) = 0, y'(0) = 1; t in [0, 2*pi]\nr = 1/y; s = sign(y); k = floor(3*y)",
    "an output that cancels": "y'' = -y; y(0) = 1, y'(0) = 0; t in [0, 9]\nmiss = y^2 + y'^2 - 1",
    "a variable that cancels": "x' = -y; y' = x; z' = x^2 + y^2 - 1; x(0) = 1, y(0) = 0, z(0) = 0; t in [0, 3]",
    "a steep front": "y' = y^2 - y^3; y(0) = 1e-5; t in [0, 2e5]",
    "a removable singularity": "y'' = -sin(y)/y; y(0) = -1, y(1) = 1.3; x in [0, 1]",
    "past SciPy's usual tolerances": "y'' = -y; y(0) = 1, y'(0) = 0; t in [0, 400]\nset: tol = 1e-12",
}


@pytest.mark.parametrize("kind", RIGHT)
def test_a_right_answer_is_confirmed(kind):
    found = report(RIGHT[kind])
    assert found.converged, found.message
    assert found.reference["error"] <= found.tol


def test_a_reference_that_confirms_the_curve_is_not_followed_by_a_slower_method(monkeypatch):
    methods = set()
    march = initial.march

    def noting(integration, *limit):
        methods.add(integration.method)
        return march(integration, *limit)

    monkeypatch.setattr(initial, "march", noting)
    found = report("y'' = 1000*(1 - y^2)*y' - y; y(0) = 2, y'(0) = 0; t in [0, 900]")
    assert found.reference["error"] <= found.tol < found.reference["accuracy"]
    assert "Radau" not in methods


def test_the_limit_is_counted_in_work_and_noted(monkeypatch):
    monkeypatch.setattr(reference_runner, "_WORK", 50)
    monkeypatch.setattr(reference_runner, "_EVALUATIONS_PER_WINDOW", 0)
    found = report("y'' = -y; y(0) = 1, y'(0) = 0; t in [0, 20]")
    assert (found.status, found.reference) == ("converged", None)
    assert any("limit of work" in note for note in found.notes)


def test_stiff_references_on_threads_are_right_and_leave_warnings_alone():
    rates = [1e5, 2e5, 3e5, 4e5]
    models = [analyse(symode.parse(f"y' = -{k}*(y - sin(t)) + cos(t); y(0) = 0; t in [0, 3]").system) for k in rates]

    def solve(model):
        return next(reference_solves(model, np.empty(0), 1e-6, WorkLimit(1e6)))

    filters = list(warnings.filters)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(len(models)) as pool:
            found = list(pool.map(solve, models * 2))
    finally:
        sys.setswitchinterval(interval)
    assert warnings.filters == filters
    for each in found:
        assert each.method == "LSODA"
        assert each(2.0)[0] == pytest.approx(np.sin(2), abs=1e-7)


def test_the_programs_own_warnings_are_heard_during_a_reference_solve():
    def guess(times, order):
        warnings.warn("mine", stacklevel=1)
        return np.zeros((1, len(times)))

    model = analyse(symode.parse("y'' = 1; y(0) = 0, y(1) = 0; x in [0, 1]").system)
    with pytest.warns(UserWarning, match="mine"):
        next(reference_solves(model, np.empty(0), 1e-6, WorkLimit(1e6), guess))
