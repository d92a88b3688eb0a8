"""Families (`vary:`) against closed forms on many random members, and solutions as torch modules."""

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.special import ellipj, ellipk

import symode
from symode.compiler.pipeline import analyse
from symode.networks.family import Family
from symode.options import Options
from symode.training.family import train_family
from symode.training.outcome import Budget

DAMPED = "y'' + 2*z*w*y' + w^2*y = 0; y(0) = 1; y'(0) = 0; t in [0, 1]; vary: w in [5, 10]; vary: z in [0.02, 0.5]"


def solve(text, **options):
    return symode.solve(symode.parse(text), **{"reference": False, **options})


def damped(t, w, z):
    root = np.sqrt(1 - z**2)
    return np.exp(-z * w * t) * (np.cos(root * w * t) + z / root * np.sin(root * w * t))


def pendulum(t, a):
    m = np.sin(a / 2) ** 2
    return 2 * np.arcsin(np.sin(a / 2) * ellipj(ellipk(m) - t, m)[0])


def upper_bratu(x, k):
    theta = np.vectorize(lambda k: brentq(lambda u: u - np.sqrt(2 * k) * np.cosh(u / 4), 4.8, 30))(k)
    return -2 * np.log(np.cosh((x - 0.5) * theta / 2) / np.cosh(theta / 4))


def doses(t, k, dose):
    return sum(np.where(t >= time, dose * np.exp(-k * (t - time)), 0) for time in (0, 2, 4))


def forced(t, a, b, k, w):
    lag = b / (k**2 + w**2)
    return (a - lag * k) * np.exp(-k * t) + lag * (k * np.cos(w * t) + w * np.sin(w * t))


# The text, and the closed form of each variable, of time and the varied constants.
CLOSED_FORMS = {
    "two constants": (DAMPED, damped),
    "in a condition, through zero": (
        "y'' + sin(y) = 0; y(0) = a; y'(0) = 0; t in [0, 6]; vary: a in [-1, 2]",
        pendulum,
    ),
    "through zero, off centre": (
        "y'' + sin(y) = 0; y(0) = a - 1.3; y'(0) = 0; t in [0, 6]; vary: a in [1, 2]",
        lambda t, a: pendulum(t, a - 1.3),
    ),
    "zero at one corner": (
        "y' = -y^2; y(0) = a + b; t in [0, 1]; vary: a in [0, 1], b in [0, 2]",
        lambda t, a, b: (a + b) / (1 + (a + b) * t),
    ),
    "four constants": (
        "y' + k*y = b*cos(w*t); y(0) = a; t in [0, 2]; vary: a in [1, 2], b in [0, 1], k in [0.5, 1], w in [1, 2]",
        forced,
    ),
    "stiff, over decades": ("y' = -k*y; y(0) = 1; t in [0, 1]; vary: k in [1e-2, 1e4]", lambda t, k: np.exp(-k * t)),
    "sizes over decades": ("y' = k*y; y(0) = 1; t in [0, 1]; vary: k in [-10, 30]", lambda t, k: np.exp(k * t)),
    "one variable vanishes": (
        "u' = -u; v' = k*u - 2*v; u(0) = 1; v(0) = 0; t in [0, 2]; vary: k in [0, 1]",
        lambda t, k: np.exp(-t) + 0 * k,
        lambda t, k: k * (np.exp(-t) - np.exp(-2 * t)),
    ),
    "layer in the constant": (
        "y' = y*(1 - y); y(0) = a; t in [0, 8]; vary: a in [0, 1]",
        lambda t, a: a / (a + (1 - a) * np.exp(-t)),
    ),
    "singular at an end": (
        "y' = -sqrt(k)*y; y(0) = 1; t in [0, 1]; vary: k in [0, 1]; set: tol = 1e-3",
        lambda t, k: np.exp(-np.sqrt(k) * t),
    ),
    "timed events": (
        "y' = -k*y; y(0) = 0; at t = 0 every 2: y = y + dose; t in [0, 4]; vary: k in [0.5, 1], dose in [1, 2]",
        doses,
    ),
    "switch": (
        "y' = Heaviside(t - 0.7) - k*y; y(0) = 0; t in [0, 2]; vary: k in [1, 2]",
        lambda t, k: (1 - np.exp(-k * np.maximum(t - 0.7, 0))) / k,
    ),
    "algebraic": (
        "u' = -k*v; 0 = v - u^2; u(0) = 1; t in [0, 2]; vary: k in [1, 2]",
        lambda t, k: 1 / (1 + k * t),
        lambda t, k: 1 / (1 + k * t) ** 2,
    ),
    "boundary layer": (
        "a*y'' + y' = 0; y(0) = 0; y(1) = 1; x in [0, 1]; vary: a in [1e-3, 1]",
        lambda x, a: np.expm1(-x / a) / np.expm1(-1 / a),
    ),
    "one branch": (
        "y'' + k*exp(y) = 0; y(0) = 0; y(1) = 0; x in [0, 1]; vary: k in [0.5, 3.4]; guess: y = 3*sin(pi*x)",
        upper_bratu,
    ),
    "tight": (
        "y'' + w^2*y = 0; y(0) = 1; y'(0) = 0; t in [0, 3]; vary: w in [1, 3]; set: tol = 1e-9",
        lambda t, w: np.cos(w * t),
    ),
}


@pytest.fixture(scope="module")
def family():
    return solve(DAMPED, reference=True)


def random_members(solution, count=1000):
    """Columns of constants: evenly spread, and crowded towards each face of the box."""
    rng, columns = np.random.default_rng(1), {}
    for p in solution.problem.system.varied:
        shares = np.concatenate([rng.random(count), rng.beta(0.2, 0.2, count).clip(1e-7, 1)])
        columns[p.name] = np.clip(p.low + shares * (p.high - p.low), p.low, p.high)
    return columns


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_the_estimate_holds_on_random_members(name):
    text, *forms = CLOSED_FORMS[name]
    solution = solve(text)
    constants = random_members(solution)
    times = np.union1d(np.linspace(*solution.span, 201), np.geomspace(1e-6, 1, 30))
    truth = np.stack([form(times, *(column[:, None] for column in constants.values())) for form in forms], 1)
    errors = np.abs(solution(times, constants=constants) - truth).max(2) / np.abs(truth).max(2)
    assert errors.max() <= solution.report.error_estimate + 1e-13
    assert solution.report.error_estimate <= solution.report.tol
    assert not solution.report.warnings


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y' = y^2; y(0) = a; t in [0, 1]; vary: a in [0.1, 1.2]", "a = 1.2 fails: y blows up"),
        ("y' = y - y^3; y(0) = a; t in [0, 20]; vary: a in [-1, 0.7]", "changes abruptly"),
        ("y'' + sin(y) = 0; y(0) = 0; y'(0) = a; t in [0, 25]; vary: a in [1.5, 2.3]", "abruptly near a = (2|1.99)"),
        ("y'' + k^2*y = 1; y(0) = 0; y(1) = 0; x in [0, 1]; vary: k in [1, 4]", "abruptly near k = 3.1"),
        ("y' = a - y; y(0) = 0; when y = 1: y = 0; t in [0, 3]; vary: a in [1.5, 2]", "changes abruptly"),
        ("y' = Heaviside(t - a) - y; y(0) = 0; t in [0, 4]; vary: a in [1, 3]", "moves with the constants"),
        ("y' = -1; y(0) = a; when y = 0: stop; t in [0, 3]; vary: a in [1, 2]", "different times"),
        ("y' = Heaviside(0.001 - abs(a - 0.37)); y(0) = 1; t in [0, 1]; vary: a in [0, 1]", "throw the switch"),
        ("y' = exp(-((a - 0.37)/0.0005)^2); y(0) = 1; t in [0, 1]; vary: a in [0, 1]", "a = 0.3"),
        ("y' = -k*y; y(0) = 1; t in [0, 1]; vary: k in [1, 2]; set: tol = 1e-15", "raise tol"),
    ],
)
def test_a_box_that_cannot_be_followed_is_not_converged(text, words):
    with pytest.raises(symode.NotConverged, match=words) as failure:
        solve(text)
    assert failure.value.solution.report.trusted is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y' = -y; y(0) = 1; at t = a: y = 2; t in [0, 3]; vary: a in [1, 2]", "time of this event depends on 'a'"),
        ("y'' = -k*a*y; y(0) = 0; y'(0) = 1; y(1) = 0; x in [0, 1]; fit: k = 9; vary: a in [1, 2]", "unknowns"),
        ("y' = a+b+c+d+f; y(0) = 0; t in [0, 1]" + "".join(f"; vary: {n} in [0, 1]" for n in "abcdf"), "at most 4"),
    ],
)
def test_what_no_family_can_hold_is_refused(text, words):
    with pytest.raises(symode.ProblemError, match=words):
        solve(text)


@pytest.mark.parametrize("calls", [1, 70])
def test_an_interrupted_family_is_returned_as_it_stands(calls):
    stages = []

    def listen(stage, _):
        stages.append(stage)
        budget.interrupted = len(stages) >= calls

    budget = Budget(listener=listen)
    trained = train_family(analyse(symode.parse(DAMPED).system), Options(), 1e-8, budget)
    assert trained.failure.cause == "interrupted"
    assert len(stages) == calls
    assert trained.error > 1e-8
    assert trained.network(torch.zeros(3), torch.tensor([7.0, 0.1])).shape == (3, 1)


@pytest.mark.parametrize(("zero", "start"), [(np.arcsin, "sin(a) - b"), (lambda b: 0 * b + 1.5 * np.pi, "cos(a)")])
def test_a_zero_that_no_knot_follows_is_not_converged_but_accurate_beside_it(zero, start):
    with pytest.raises(symode.NotConverged, match="passes through zero") as refusal:
        solve(f"y' = -a*y; y(0) = {start}; t in [0, 1]; vary: a in [0, 5], b in [0, 1.3]")
    solution = refusal.value.solution
    b, times = np.linspace(0.1, 0.9, 20)[:, None], np.linspace(0, 1, 50)
    a = zero(b) + 0.005
    truth = (np.cos(a) if start == "cos(a)" else np.sin(a) - b) * np.exp(-a * times)
    found = solution(times, constants={"a": a[:, 0], "b": b[:, 0]})[:, 0]
    assert (np.abs(found - truth).max(1) <= 1e-4 * np.abs(truth).max(1)).all()


def test_a_table_spaces_a_range_over_decades_by_equal_ratios():
    solution = solve("y' = -k*y; y(0) = 1; t in [0, 1]; vary: k in [1e-3, 10]")
    np.testing.assert_allclose(solution.table(at=[1])["k"], np.geomspace(1e-3, 10, 9))


def test_an_amplitude_that_reaches_zero_stays_linear():
    solution = solve("u' = -k*u; v' = k*u - v; u(0) = a; v(0) = 0; t in [0, 3]; vary: a in [0, 100], k in [0.1, 4]")
    assert not solution.module.growth.any()
    assert solution.module.polynomials.degrees[:, 0].max() == 1


def test_the_reference_agrees(family):
    assert family.report.reference["error"] <= family.report.error_estimate


def test_derivatives_in_time_solve_the_equation(family):
    times, constants = np.linspace(0, 1, 50), random_members(family, 50)
    y, rate, acceleration = (family(times, order, constants)[:, 0] for order in range(3))
    w, z = (column[:, None] for column in constants.values())
    assert np.abs((acceleration + 2 * z * w * rate) / w**2 + y).max() < 3e-3


def test_the_derivative_after_an_event_at_the_very_end():
    solution = solve("y' = -k*y; y(0) = 1; at t = 1: y = 5; t in [0, 1]; vary: k in [1, 2]")
    assert solution(1.0, 1, {"k": 1.3}) == pytest.approx(-6.5, rel=1e-3)


def test_a_member_at_each_time_matches_the_batch(family):
    times = torch.linspace(0, 1, 7, dtype=torch.float64)
    constants = torch.tensor(np.stack(list(random_members(family, 4).values()), 1))[:7]
    batch = family.module.members(times, constants)
    torch.testing.assert_close(family.module(times, constants), batch[range(7), range(7)])
    torch.testing.assert_close(family.module(times, constants[2]), batch[2])
    with pytest.raises(ValueError, match="needs its constants"):
        family.module(times)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_module_is_nan_outside_its_box(family, dtype):
    constants = torch.tensor([[5.0, 0.02], [10.0, 0.5], [10.001, 0.1], [7.0, 0.019]], dtype=dtype)
    assert family.module(torch.full((4, 1), 0.5), constants).isnan().flatten().tolist() == [False, False, True, True]


def test_a_saved_family_gives_identical_values(family, tmp_path):
    family.save(tmp_path / "family.safetensors")
    times, constants = np.linspace(0, 1, 20), random_members(family, 10)
    assert np.array_equal(
        symode.load(tmp_path / "family.safetensors")(times, 0, constants), family(times, 0, constants)
    )


@pytest.mark.parametrize("name", ["mixing", "growth", "knots", "low", "degrees"])
def test_tensors_that_do_not_fit_are_refused(family, name):
    tensors = family.module.tensors()
    with pytest.raises(ValueError, match="do not fit"):
        Family.from_tensors(tensors | {name: tensors[name][:1]})


def test_sensitivities_match_the_closed_form(family):
    constants = torch.tensor([7.0, 0.2], dtype=torch.float64, requires_grad=True)
    family.module(torch.tensor([0.5]), constants).backward(torch.ones(1, 1))
    step = 1e-20j
    exact = [damped(0.5, 7 + step, 0.2).imag * 1e20, damped(0.5, 7, 0.2 + step).imag * 1e20]
    assert constants.grad.tolist() == pytest.approx(exact, rel=2e-3)


def arguments(count, varied):
    times = torch.linspace(0.03, 0.97, count, dtype=torch.float64)[:, None]
    # The middle of the box is a knot, where a factor of every term is exactly zero.
    constants = torch.tensor([[7.5, 0.26], [6.0, 0.4], [9.0, 0.1]], dtype=torch.float64).repeat(count, 1)[:count]
    return (times, constants) if varied else (times,)


@pytest.fixture(scope="module", params=["family", "windows", "mlp"])
def module(request, family):
    if request.param == "family":
        return family.module
    return solve("y'' + 4*y = 0; y(0) = 1; y'(0) = 0; t in [0, 1]", network=request.param).module


def test_a_module_passes_gradcheck(module):
    inputs = tuple(each.requires_grad_() for each in arguments(4, isinstance(module, Family)))
    assert torch.autograd.gradcheck(module, inputs)
    assert torch.autograd.gradgradcheck(module, inputs, atol=1e-4)


def test_a_module_exports_for_any_number_of_times(module):
    example, other = (arguments(count, isinstance(module, Family)) for count in (5, 11))
    count = torch.export.Dim("count")
    program = torch.export.export(module, example, dynamic_shapes=[{0: count}] * len(example))
    torch.testing.assert_close(program.module()(*other), module(*other))
