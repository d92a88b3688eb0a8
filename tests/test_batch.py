"""The batched path: against single solves, against closed forms, and on the random problems that hide their errors."""

import collections
import importlib
import os

import numpy as np
import pytest
import torch

import symode
from symode.compiler.pipeline import analyse
from symode.training.batch import checks, marching, solve
from symode.training.batch.equations import batch_equations
from symode.training.batch.iterations import Factors, Newton, Picard
from symode.training.batch.kernel import kernel_for
from symode.training.batch.solve import solve_batch
from symode.training.batch.sweeps import Sweep
from symode.training.collocation.frozen_modes import jacobians
from symode.training.family import members as family_members
from symode.training.outcome import Budget
from symode.training.solve import solve_member

PREY = "x' = a*x - x*y; y' = x*y - c*y; x(0) = 1; y(0) = 1; t in [0, 6]; vary: a in [1, 2], c in [2, 4]"


def model_of(text):
    return analyse(symode.parse(text).system)


def batch(model, parameters, tol=1e-6, earlier=()):
    return list(solve_batch(batch_equations(model), np.array(parameters, float), tol, Budget(), earlier))


def values(model, parts, times):
    return np.concatenate([part.jets(times, model.layout.values) for part in parts])


def errors(parts):
    return np.concatenate([part.errors for part in parts])


@pytest.mark.parametrize(
    ("text", "count", "iteration"),
    [
        (PREY, 30, Picard),
        (PREY, 2, Newton),
        (
            "y''' = -a*y' - z; z' = c*y - z; y(0)=1; y'(0)=0; y''(0)=0; z(0)=a; t in [0, 4]; "
            "vary: a in [1, 2], c in [0, 1]",
            30,
            Picard,
        ),
        (
            "2*p'' + q''*cos(p - q) = -a*sin(p); q'' + p''*cos(p - q) = -a*sin(q); p(0) = c; q(0) = 0; "
            "p'(0) = 0; q'(0) = 0; t in [0, 3]; vary: a in [1, 2], c in [0.1, 1]",
            30,
            Picard,
        ),
        (
            "x' = -a*x + 1e4*y*z; y' = a*x - 1e4*y*z - 3e7*y^2; z' = 3e7*y^2; x(0) = 1; y(0) = 0; z(0) = 0; "
            "t in [0, 100]; vary: a in [0.02, 0.06]",
            8,
            Newton,
        ),
    ],
)
def test_a_batch_agrees_with_single_solves_to_its_estimate(text, count, iteration):
    model = model_of(text)
    low, high = np.transpose([(each.low, each.high) for each in model.system.varied])
    parameters = np.random.default_rng(0).uniform(low, high, (count, len(low)))
    (part,) = batch(model, parameters)
    assert {pair.method.iteration for pair in part.pairs} == {iteration}
    assert (part.errors <= 1e-6).all()
    times = np.linspace(*model.system.span, 50)
    for member in (0, -1):
        alone = solve_member(model, 1e-11, Budget(), parameters[member])
        truth = alone.network.derivative(alone.network.starts.new_tensor(times)).numpy()
        assert alone.norm.distance(values(model, [part], times)[member], truth) <= part.errors[member] + 1e-11


def test_a_hard_member_changes_no_window_of_the_others():
    model = model_of("y' = -k*(y - cos(t)) + b*y^2; y(0) = 2; t in [0, 5]; vary: k in [0, 1], b in [0, 1]")
    easy = np.column_stack([np.linspace(1, 2, 60), np.zeros(60)])
    (alone,) = batch(model, easy)
    (mixed,) = batch(model, [*easy, (1e7, 0), (0, 1)])
    assert np.isinf(mixed.errors).tolist() == [False] * 61 + [True]
    assert [(pair.method.iteration, pair.fine.present.sum()) for pair in mixed.pairs] == [(Picard, 60), (Newton, 1)]
    assert len(mixed.pairs[0].fine.members) <= 1.2 * len(alone.pairs[0].fine.members)


@pytest.mark.parametrize("few", [0, 10_000], ids=["as one of many", "alone"])
@pytest.mark.parametrize(
    "text",
    [
        "y' = 1e4*exp(-((t - 0.613)/1e-4)^2); y(0) = 1; t in [0, 1]",
        "y' = 1e-9/(x - 0.613); x' = 1; x(0) = 0; y(0) = 1; t in [0, 1]",
        "y' = sqrt(y); y(0) = 0; t in [0, 1]",
        "y'' = -sin(y); y(0) = pi; y'(0) = 0; t in [0, 60]",
        "y' = y*(y - 1); y(0) = 1; t in [0, 200]",
        "y' = 1000*(y - cos(t)) - sin(t); y(0) = 1; t in [0, 1]",
        "x' = 10*(y - x); y' = x*(28 - z) - y; z' = x*y - 8*z/3; x(0) = 1; y(0) = 1; z(0) = 1; t in [0, 40]",
    ],
    ids=["pulse", "faint pole", "branching", "upright", "unstable rest", "unstable mode", "chaos"],
)
def test_a_doubtful_member_is_left_to_a_single_solve(text, few, monkeypatch):
    monkeypatch.setattr(solve, "_FEW", few)
    assert np.isinf(errors(batch(model_of(text), np.zeros((1, 0))))).all()


def test_a_member_that_loses_its_digits_is_left_to_a_single_solve():
    model = model_of("y' = (exp(k*t) - 1)/k; y(0) = 1; t in [0, 1]; vary: k in [0, 1]")
    assert np.isinf(errors(batch(model, [[1e-17], [1e-3]]))).tolist() == [True, False]


def test_an_exponent_that_makes_a_root_of_zero_is_left_to_a_single_solve():
    model = model_of("y' = y^n; y(0) = 0; t in [0, 1]; vary: n in [0, 2]")
    assert np.isinf(errors(batch(model, [[0.5], [1.5]]))).tolist() == [True, False]


def test_a_disturbance_below_the_tolerance_still_grows():
    model = model_of("y' = y - 1; y(0) = 1 + a; t in [0, 25]; vary: a in [0, 1]")
    starts = 1 + np.geomspace(1e-12, 1e-6, 60)
    parts = batch(model, starts[:, None] - 1, tol=1e-4)
    passed = np.isfinite(errors(parts))
    assert passed.sum() > 20
    found = values(model, parts, np.array([25.0]))[passed, 0, 0]
    np.testing.assert_allclose(found, 1 + (starts[passed] - 1) * np.exp(25), rtol=1e-4)


def test_a_later_batch_starts_from_the_earlier_windows_and_curves(monkeypatch):
    model = model_of(PREY)
    first = batch(model, [(1.5, 3)])
    calls = collections.Counter()
    update = Factors.update
    monkeypatch.setattr(Factors, "update", lambda *a: calls.update("x") or update(*a))
    (cold,) = batch(model, [(1.501, 3)])
    cold_calls = calls.pop("x")
    (warm,) = batch(model, [(1.501, 3)], earlier=first)
    assert np.array_equal(warm.pairs[0].fine.ends, first[0].pairs[0].fine.ends)
    assert calls["x"] < cold_calls / 2
    times = np.linspace(0, 6, 9)
    np.testing.assert_allclose(values(model, [warm], times), values(model, [cold], times), rtol=1e-9)


def test_members_with_too_many_windows_are_worked_through_in_smaller_parts(monkeypatch):
    monkeypatch.setattr(marching, "_MOST_NUMBERS", 5000)
    model = model_of("y'' = -k^2*y; y(0) = 1; y'(0) = 0; t in [0, 10]; vary: k in [1, 2]")
    k = np.linspace(1, 2, 100)
    parts = batch(model, k[:, None])
    assert len(parts) > 2
    np.testing.assert_allclose(values(model, parts, np.array([10.0]))[:, 0, 0], np.cos(10 * k), atol=1e-8)


def count_sweeps(monkeypatch):
    """Return a list that gets the windows times the sweeps of each run of sweeps."""
    work = []
    repeat = Sweep.repeat
    monkeypatch.setattr(Sweep, "repeat", lambda own, n: work.append(n * own.iterate.shape[2]) or repeat(own, n))
    return work


def test_windows_that_have_settled_are_not_swept_for_the_others(monkeypatch):
    model = model_of("y' = -k*y; y(0) = 1; t in [0, 1]; vary: k in [0, 1]")
    work = count_sweeps(monkeypatch)
    totals = []
    for hardest in (0.01, 3):
        batch(model, [[0.01]] * 999 + [[hardest]])
        totals.append(sum(work))
        work.clear()
    assert totals[1] < 1.05 * totals[0]


def test_a_member_that_needs_many_windows_does_not_keep_the_others_marching():
    model = model_of("y'' = -k^2*y; y(0) = 1; y'(0) = 0; t in [0, 10]; vary: k in [1, 2]")
    (part,) = batch(model, [[1.0]] * 99 + [[30.0]])
    assert [(pair.method.iteration, pair.fine.present.sum()) for pair in part.pairs] == [(Picard, 99), (Newton, 1)]


def test_members_that_are_a_little_stiff_are_not_factorised():
    model = model_of("y' = -k*(y - 1); y(0) = 2; t in [0, 1]; vary: k in [40, 60]")
    (part,) = batch(model, np.linspace(40, 60, 50)[:, None], tol=1e-3)
    assert [(pair.method.iteration, pair.fine.present.sum()) for pair in part.pairs] == [(Picard, 50)]


@pytest.mark.parametrize("count", [1, 30])
def test_variables_of_mixed_orders_are_integrated(count):
    orders = [2, 1, 1, 3, 1, 2, 2]
    lines = [f"u{i}{chr(39) * order} = a*u{i}; u{i}(0) = 1" for i, order in enumerate(orders)]
    lines += [f"u{i}{chr(39) * lower}(0) = 1" for i, order in enumerate(orders) for lower in range(1, order)]
    model = model_of("; ".join(lines) + "; t in [0, 2]; vary: a in [0, 2]")
    found = values(model, batch(model, np.ones((count, 1))), np.array([1.7]))
    np.testing.assert_allclose(found, np.exp(1.7), rtol=1e-8)


def test_the_bound_on_the_modes_holds():
    model = model_of("x'' = -a*x*z + x'; z' = a*x^2 - z*x'; x(0)=1; x'(0)=0; z(0)=1; t in [0, 1]; vary: a in [1, 2]")
    kernel = kernel_for(batch_equations(model), 12)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, model.layout.size)) * 10 ** rng.uniform(-2, 2, (200, model.layout.size))
    with torch.inference_mode():
        bounds = checks._spectral_bounds(kernel, x.T[model.layout.states, None], x.T[model.layout.known, None])
    assert (np.abs(np.linalg.eigvals(jacobians(kernel.scheme, x))).max(1) <= bounds[0] * (1 + 1e-12)).all()


def test_a_family_trains_most_of_its_members_in_batches(monkeypatch):
    alone = []
    solve_alone = family_members.solve_member
    monkeypatch.setattr(family_members, "solve_member", lambda *a, **k: alone.append(1) or solve_alone(*a, **k))
    text = "y'' + 2*z*w*y' + w^2*y = 0; y(0) = 1; y'(0) = 0; t in [0, 1]; vary: w in [5, 15], z in [0.02, 0.5]"
    counts = symode.solve(symode.parse(text), reference=False).report.details["family"]
    assert len(alone) < (counts["members"] + counts["checks"]) / 2


class OneMember:
    """The first member of a batch, as much like a solution as the random problems need."""

    def __init__(self, model, part):
        self.model = model
        self.part = part
        self.variables = model.system.variables
        self.module = self

    def sample_times(self):
        fine = self.part.pairs[0].fine
        return torch.tensor(np.linspace(fine.starts, fine.ends, 20).ravel())

    def __call__(self, times):
        distinct, which = np.unique(times, return_inverse=True)
        return self.part.jets(distinct, self.model.layout.values)[0, which].T

    def outputs(self, times):
        return {}


@pytest.mark.parametrize("name", ["manufactured", "accuracy", "poles", "pulses"])
def test_a_batch_vouches_for_no_wrong_member_of_the_random_problems(name, monkeypatch):
    """SYMODE_PROBLEMS=1000 takes that many from each generator; with `pytest -s` it prints the counts."""
    generator = importlib.import_module(f"random_problems.{name}")
    outcomes = collections.defaultdict(list)
    for seed in range(int(os.environ.get("SYMODE_PROBLEMS", 8))):
        if generator.KINDS[seed % len(generator.KINDS)].startswith("saturating slab"):
            continue
        problem = generator.generate(seed)
        model = model_of(problem.text)
        if batch_equations(model) is None or model.system.outputs:
            continue
        # One member takes the method for many, and then that for a few.
        for few in (0, 10_000):
            monkeypatch.setattr(solve, "_FEW", few)
            (part,) = batch(model, np.zeros((1, 0)), problem.tol)
            is_right = part.pairs and problem.error(OneMember(model, part)) <= problem.tol
            outcomes["right" if is_right else "wrong" if part.pairs else "left"].append(seed)
    print({outcome: len(seeds) for outcome, seeds in outcomes.items()})
    assert not outcomes["wrong"]
    assert outcomes["right"] or outcomes["left"]
