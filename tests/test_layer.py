"""`symode.Layer`: values and gradients against closed forms, and against torch's own differences."""

import copy
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sympy as sp
import torch
from torch import cos, exp, sin, sqrt

import symode
from symode.compiler.runtime import modules
from symode.training.ensemble import members

DECAY = "y' = -k*y; k = 1; y(0) = 1; t in [0, 3]"
FRICTION = "x'' = -k*x + f(x, x'); fit: f(x, x'); k = 1; x(0) = 1; x'(0) = 0; t in [0, 3]"


def layer_of(text, *arguments, **options):
    return symode.Layer(symode.parse(text), *arguments, **options)


def tensor(values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def network(arguments, seed=0):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(arguments, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))


def bounce(t, g, c, h):
    landing = sqrt(2 * h / g)
    return torch.where(t < landing, h - g * t**2 / 2, c * g * landing * (t - landing) - g * (t - landing) ** 2 / 2)


def doses(t, k, first, period):
    return sum(exp(-k * (t - first - n * period)) * (t > first + n * period) for n in range(3))


def steps_of_a_delay(t, k, d, a):
    late = (t - d).clamp(min=0)
    return a - k * (t - late) - k * (a * late - k * late**2 / 2)


# The text, the inputs with their values, the times, and the first variable as a torch formula of those.
CLOSED_FORMS = {
    "decay": (DECAY, {"k": 1.3, "y(0)": 2.0}, [2.5, 0.0, 1.0, 3.0, 1.0], lambda t, k, a: a * exp(-k * t)),
    "constant of a constant": (
        "y'' = -w^2*y; w = sqrt(k); k = 4; y(0) = 0; y'(0) = w; t in [0, 9]",
        {"k": 5.0},
        [1.0, 8.0],
        lambda t, k: sin(sqrt(k) * t),
    ),
    "at rest, with sensitivities that ring": (
        "y'' = -900*y + a*cos(50*t); a = 1; y(0) = 0; y'(0) = 0; t in [0, 3]",
        {"a": 0.0, "y'(0)": 0.0},
        [2.5, 3.0],
        lambda t, a, v: a * (cos(30 * t) - cos(50 * t)) / 1600 + v * sin(30 * t) / 30,
    ),
    "stiff": (
        "y' = -k*(y - b*cos(t)) - b*sin(t); k = 1e6; b = 1; y(0) = 1; t in [0, 3]",
        {"b": 1.0, "y(0)": 1.0},
        [1e-6, 0.3, 2.5],
        lambda t, b, a: b * cos(t) + (a - b) * exp(-1e6 * t),
    ),
    "pulse of no height": (
        "y' = a*1000*exp(-(1000*(t - 1.3))^2); a = 1; y(0) = 1; t in [0, 3]",
        {"a": 0.0},
        [0.3, 2.5],
        lambda t, a: 1 + a * math.sqrt(math.pi) * (t > 1.3) + 0 * t,
    ),
    "backward in time": (
        "y' = -k*y; k = 1; y(1) = 1; t in [0, 3]",
        {"k": 1.3, "y(1)": 2.0},
        [0.3, 2.5],
        lambda t, k, a: a * exp(k - k * t),
    ),
    "boundary problem": (
        "y'' = -k^2*y; k = 1; y(0) = 0; y(1) = 1; x in [0, 1]",
        {"k": 2.0, "y(1)": 3.0},
        [0.3, 0.8],
        lambda x, k, b: b * sin(k * x) / sin(k),
    ),
    "switch in a boundary problem": (
        "y'' = Heaviside(x - a); a = 0.5; y(0) = 0; y(1) = 0; x in [0, 1]",
        {"a": 0.4},
        [0.3, 0.8],
        lambda x, a: ((x - a).clamp(min=0) ** 2 - x * (1 - a) ** 2) / 2,
    ),
    "eigenvalue": (
        "y'' = -a*y' - k*y; a = 1; y(0) = 0; y'(0) = 1; y(1) = 0; x in [0, 1]; fit: k = 9",
        {"a": 0.8},
        [0.3, 0.8],
        lambda x, a: exp(-a * x / 2) * sin(math.pi * x) / math.pi,
    ),
    "algebraic": (
        "u' = -v; 0 = v - k*u^2; k = 1; u(0) = 1; t in [0, 2]",
        {"k": 1.1, "u(0)": 1.2},
        [0.5, 1.5],
        lambda t, k, a: a / (1 + k * a * t),
    ),
    "index 2": (
        "u' = -k*u + z; v' = -z; 0 = u - v; k = 1; u(0) = 1; t in [0, 2]",
        {"k": 1.1, "u(0)": 1.2},
        [0.5, 1.5],
        lambda t, k, a: a * exp(-k * t / 2),
    ),
    "bounce": (
        "h'' = -g; g = 9.8; c = 0.8; h(0) = 1; h'(0) = 0; when h = 0: h' = -c*h'; t in [0, 1]",
        {"g": 9.8, "c": 0.8, "h(0)": 1.0},
        [0.3, 0.9],
        bounce,
    ),
    "times of doses": (
        "y' = -k*y; y(0) = 0; k = 1; a = 0.5; T = 1; at t = a every T: y = y + 1; t in [0, 3]",
        {"k": 1.0, "a": 0.5, "T": 1.0},
        [0.3, 0.9, 2.9],
        doses,
    ),
    "switch in time": (
        "y' = Heaviside(t^2 - a); a = 1; y(0) = 1; t in [0, 3]",
        {"a": 0.5},
        [0.3, 2.9],
        lambda t, a: 1 + (t - sqrt(a)).clamp(min=0),
    ),
    "delay with a jump": (
        "y' = -k*y(t - d); k = 1; d = 1; history: y = 1; y(0) = 2; t in [0, 1.7]",
        {"k": 1.1, "d": 0.9, "y(0)": 2.0},
        [0.3, 1.2, 1.7],
        steps_of_a_delay,
    ),
    "memory": (
        "y' = -w^2*integrate(y(s), (s, 0, t)); w = 1; y(0) = 1; t in [0, 3]",
        {"w": 1.3},
        [0.3, 2.5],
        lambda t, w: cos(w * t),
    ),
    "sliding": (
        "y' = -k*sign(y); k = 1; y(0) = 1; t in [0, 3]",
        {"k": 1.3, "y(0)": 1.0},
        [0.3, 2.5],
        lambda t, k, a: (a - k * t).clamp(min=0),
    ),
    "indices": (
        "u[i]' = -i*k*u[i] for i in 1..3; u[i](0) = 1 for i in 1..3; k = 1; t in [0, 1]",
        {"k": 1.3, "u[1](0)": 2.0},
        [0.3, 1.0],
        lambda t, k, a: a * exp(-k * t),
    ),
    "complex": ("1j*p' = w*p; w = 1; p(0) = 1; t in [0, 3]", {"w": 1.3}, [0.3, 2.5], lambda t, w: exp(-1j * w * t)),
}


def assert_like(layer, times, values, form, slack=1e-5):
    found = layer(times, values)[..., 0]
    truth = form(times, *values[..., None].unbind(-2))
    torch.testing.assert_close(found, truth, rtol=0, atol=1e-6 * float(truth.detach().abs().max()))
    weights = torch.linspace(1, 2, len(times), dtype=found.dtype)
    pairs = (torch.autograd.grad((each * weights).real.sum(), (values, times)) for each in (found, truth))
    for gradient, expected in zip(*pairs, strict=True):
        torch.testing.assert_close(gradient, expected, rtol=slack, atol=1e-9)


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_values_and_gradients_match_the_closed_form(name):
    text, inputs, times, form = CLOSED_FORMS[name]
    assert_like(layer_of(text, list(inputs)), tensor(times), tensor(list(inputs.values())), form)


def test_a_batch_of_any_shape_needs_no_single_solve(monkeypatch):
    monkeypatch.setattr(members, "solve_single", None)
    values = (torch.rand(5, 20, 2, dtype=torch.float64) + 0.5).requires_grad_()
    values.data[0, 0, 0] = 1e5
    assert_like(layer_of(DECAY, ["k", "y(0)"]), tensor([1e-5, 0.5, 3.0]), values, CLOSED_FORMS["decay"][3])


def test_members_beyond_the_memory_limit_are_solved_again_for_the_backward_pass(monkeypatch):
    monkeypatch.setattr(members, "_KEPT_NUMBERS", 0)
    layer = layer_of(DECAY, ["k", "y(0)"])
    assert_like(layer, tensor([0.5, 3.0]), tensor([[1.0, 2.0], [0.5, 1.0]]), CLOSED_FORMS["decay"][3])
    assert not layer._last._parts


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("y'' = -k*sin(y); k = 1; y(0) = 1; y'(0) = 0; t in [0, 3]", [[2.0, 1.0], [3.0, 0.5]]),
        ("y' = -k*y(t - 1); k = 1; history: y = 1; when y = 0.5: y = 1.2; y(0) = 1; t in [0, 3]", [0.9, 1.1]),
    ],
)
def test_gradcheck_passes(text, values):
    assert torch.autograd.gradcheck(layer_of(text, ["k", "y(0)"]), (tensor([0.3, 2.9]), tensor(values)))


@pytest.mark.parametrize("more", ["", "; at t = 1: x = x/2"], ids=["batch", "alone"])
def test_the_weights_of_a_module_get_their_gradient(more):
    net = network(2).double()
    layer = layer_of(FRICTION + more, ["k"], {"f": net})
    names = [name for name, _ in layer.named_parameters()]
    times = torch.tensor([0.5, 2.0], dtype=torch.float64)

    def solve(values, *weights):
        return torch.func.functional_call(layer, dict(zip(names, weights, strict=True)), (times, values))

    assert len(names) == 4
    assert torch.autograd.gradcheck(solve, (tensor([[1.0], [2.0]]), *net.parameters()), fast_mode=True)


def test_a_module_gets_many_points_in_parts(monkeypatch):
    values = torch.linspace(1, 2, 50, dtype=torch.float64)[:, None].requires_grad_()
    results = []
    for points in (10_000, 100):
        monkeypatch.setattr(modules, "_CPU_POINTS", points)
        layer = layer_of(FRICTION, ["k"], {"f": network(2).double()})
        results.append(torch.autograd.grad(layer([1.0], values).sum(), [values, *layer.parameters()]))
    torch.testing.assert_close(*results)


def test_a_linear_module_in_single_precision_matches_the_closed_form():
    net = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(net.weight, -0.5)
    times = torch.linspace(0, 0.1, 5)
    found = layer_of("y' = f(y); fit: f(y); y(0) = 1; t in [0, 0.1]", terms={"f": net}, tol=1e-9)(times)
    assert (found.shape, found.dtype) == ((5, 1), torch.float32)
    found.sum().backward()
    torch.testing.assert_close(net.weight.grad[0, 0], (times * exp(-times / 2)).sum())


def test_a_module_with_a_kink_gets_its_gradient_in_the_batch(monkeypatch):
    """y' = 1 + w relu(y - b) reaches b at t = b, and then grows as b + expm1(w (t - b))/w."""
    monkeypatch.setattr(members, "solve_single", None)
    net = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.ReLU(), torch.nn.Linear(1, 1, bias=False)).double()
    _, bias, w = net.parameters()
    for weight, value in zip(net.parameters(), (1.0, -0.37, 2.0), strict=True):
        torch.nn.init.constant_(weight, value)
    found = layer_of("y' = 1 + f(y); fit: f(y); y(0) = 0; t in [0, 1]", terms={"f": net})([1.0])
    truth = torch.expm1(w * (1 + bias)) / w - bias
    gradients = (torch.autograd.grad(each.sum(), (bias, w)) for each in (found, truth))
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=0)


def test_the_result_has_the_dtype_of_the_values_and_no_graph_without_gradients():
    layer = layer_of(DECAY, ["k"])
    with torch.no_grad():
        found = layer([0, 1], torch.ones(3, 1, requires_grad=True))
    assert (found.shape, found.dtype, found.requires_grad) == ((3, 2, 1), torch.float32, False)
    assert layer([0, 1], torch.ones(0, 1)).shape == (0, 2, 1)
    assert layer([], [1.0]).shape == (0, 1)


def test_a_later_call_does_nothing_symbolic(monkeypatch):
    layer = layer_of(FRICTION, ["k"], {"f": network(2)})
    layer([1.0], tensor([1.0])).sum().backward()
    monkeypatch.setattr(sp.Basic, "__new__", None)
    monkeypatch.setattr(sp.Basic, "free_symbols", None)
    layer([1.0, 2.0], tensor([1.1])).sum().backward()


BLOWS_UP = "y' = y^2; y(0) = 1; t in [0, 1]"


def test_members_that_fail_are_named():
    with pytest.raises(symode.NotConverged, match=r"2 members \(\(0, 1\), \(1, 1\)\).*blows up") as failure:
        layer_of(BLOWS_UP, ["y(0)"])([1.0], torch.tensor([[[0.5], [2.0]], [[0.1], [math.nan]]]))
    assert failure.value.members == {(0, 1): "blows_up", (1, 1): "no_solution"}


def test_a_member_that_fails_can_be_nan_without_a_gradient():
    values = tensor([[0.5], [2.0]])
    times = tensor([1.0])
    found = layer_of(BLOWS_UP, ["y(0)"], on_failure="nan")(times, values)
    assert found.isnan().flatten().tolist() == [False, True]
    found.square().sum().backward()
    assert values.grad.flatten().tolist() == pytest.approx([8.0, 0.0])
    assert times.grad.item() == pytest.approx(2.0)


def test_an_exponent_that_makes_the_solution_one_of_many_fails():
    layer = layer_of("y' = y^n; n = 1; y(0) = 0; t in [0, 1]", ["n"], on_failure="nan")
    assert layer([1.0], [[0.5], [1.0], [2.0]]).ravel().tolist() == pytest.approx([math.nan, 0, 0], nan_ok=True)


def test_times_after_a_stop_are_nan():
    values = tensor([2.0])
    found = layer_of("y' = -k; k = 1; y(0) = 1; when y = 0: stop; t in [0, 3]", ["k"])([0.25, 1.0], values)
    assert found.isnan().flatten().tolist() == [False, True]
    found.nansum().backward()
    assert values.grad.item() == pytest.approx(-0.25)


def test_a_gradient_that_is_infinite_is_refused():
    found = layer_of("y' = -sqrt(k)*y; k = 1; y(0) = 1; t in [0, 1]", ["k"])([1.0], tensor([0.0]))
    with pytest.raises(symode.NotConverged, match="the gradient"):
        found.backward()


def test_a_second_derivative_is_refused():
    values = tensor([1.0])
    (gradient,) = torch.autograd.grad(layer_of(DECAY, ["k"])([1.0], values).sum(), values, create_graph=True)
    assert gradient.item() == pytest.approx(-math.exp(-1))
    with pytest.raises(NotImplementedError, match="no second derivative"):
        (gradient + values).sum().backward()


@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.vmap])
def test_the_transforms_of_torch_func_are_refused(transform):
    layer = layer_of(DECAY, ["k"])
    with pytest.raises(symode.ProblemError, match=r"torch\.autograd"):
        transform(lambda values: layer([1.0], values).sum())(torch.ones(2, 1))


def test_a_layer_can_be_copied_pickled_and_shared_by_threads():
    layer = layer_of(FRICTION, ["k"], {"f": network(2)})
    expected = layer([1.0], [2.0])
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        torch.testing.assert_close(other([1.0], [2.0]), expected)
    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(lambda _: layer([1.0], [2.0]), range(4)):
            torch.testing.assert_close(found, expected)


class Captures(torch.nn.Module):
    gain = torch.ones(1, requires_grad=True)

    def forward(self, x):
        return self.gain * x[:, :1]


@pytest.mark.parametrize(
    ("text", "arguments", "words"),
    [
        (DECAY, {"inputs": ["kk"]}, "Did you mean 'k'"),
        (DECAY, {"inputs": "k"}, "must be a list"),
        (DECAY, {"inputs": ["k", "k"]}, "twice"),
        (DECAY, {"inputs": ["t"]}, "cannot be an input"),
        (DECAY, {"tol": -1}, "tol"),
        (DECAY, {"on_failure": "ignore"}, "on_failure"),
        (DECAY, {"terms": {"f": network(1)}}, "not declared"),
        ("y' = -k*y; y(0) = 1; t in [0, 1]; fit: k", {}, "'k' needs a value"),
        ("y' = -k*y; y(0) = 1; t in [0, 1]; vary: k in [1, 2]", {"inputs": []}, "'k' has no value"),
        ("y'' = y; y(0) = 1; y(inf) = 0; x in [0, inf]", {}, "infinite span"),
        ("caputo(y, 0.5) = -y; y(0) = 1; t in [0, 1]", {}, "fractional"),
        ("y' = 1; y(0) = 0; y(T) = 2; t in [0, T]; fit: T = 1", {}, "free end"),
        ("y'' = -k*y; y(0) = 0; y'(0) = 1; y(1) = 0; x in [0, 1]; fit: k", {}, "Give a start"),
        ("y' = -y; y(0) = 1; L = 3; t in [0, L]", {"inputs": ["L"]}, "the input L"),
        (FRICTION, {}, "needs a module"),
        (FRICTION, {"terms": {"f": abs}}, "torch.nn.Module"),
        (FRICTION, {"terms": {"f": network(3)}}, r"must map \(points, 2\)"),
        (FRICTION, {"terms": {"f": torch.nn.Linear(2, 2)}}, r"gave \(5, 2\)"),
        (FRICTION, {"terms": {"f": torch.nn.Sequential(torch.nn.BatchNorm1d(2), network(2))}}, "eval"),
        (FRICTION, {"terms": {"f": Captures()}}, "none of its parameters"),
        (FRICTION + "; at t = 1: x = f(x, 1)", {"terms": {"f": network(2)}}, "in an event"),
    ],
)
def test_what_makes_no_layer_is_refused(text, arguments, words):
    with pytest.raises(symode.ProblemError, match=words):
        layer_of(text, **arguments)


@pytest.mark.parametrize(
    ("times", "values", "words"),
    [
        ([4.0], [1.0], "outside the span"),
        ([[1.0]], [1.0], r"shape \(n,\)"),
        ([1.0], [1.0, 2.0], r"\(\.\.\., 1\)"),
        ([1.0], None, "each input"),
    ],
)
def test_bad_arguments_of_a_call_are_refused(times, values, words):
    with pytest.raises(symode.ProblemError, match=words):
        layer_of(DECAY, ["k"])(times, values)


def test_a_tensor_that_needs_a_gradient_is_never_detached_silently():
    problem = symode.parse(DECAY)
    with pytest.raises(symode.ProblemError, match=r"symode\.Layer"):
        symode.solve(problem, overrides={"k": tensor(2.0)})
    with pytest.raises(symode.ProblemError, match=r"symode\.Layer"):
        symode.sweep(problem, {"k": tensor([1.0, 2.0])})
    solution = symode.solve(problem, overrides={"k": tensor(2.0).detach()}, reference=False)
    np.testing.assert_allclose(solution(1.0), math.exp(-2))
    with pytest.raises(symode.ProblemError, match=r"\.module"):
        solution(tensor([1.0]))


def test_a_sympy_problem_with_a_measured_input_is_batched(monkeypatch):
    monkeypatch.setattr(members, "solve_single", None)
    t, k = sp.symbols("t k")
    y, u = sp.symbols("y u", cls=sp.Function)
    ramp = {u(t): ([0, 1, 2], [0, 1, 1])}
    problem = symode.Problem([y(t).diff(t) - k * u(t)], {y(0): 1}, (t, 0, 2), {k: 1}, inputs=ramp)
    layer = symode.Layer(problem, [k, y(0)])

    def form(t, k, a):
        return a + k * torch.where(t < 1, t**2 / 2, t - 0.5)

    assert_like(layer, tensor([0.5, 1.5]), (torch.rand(50, 2, dtype=torch.float64) + 1).requires_grad_(), form)
    with torch.inference_mode():
        assert layer([2.0], [2.0, 0.0]).item() == pytest.approx(3)


@pytest.mark.parametrize(
    "text",
    [
        "y'' = f(y, x) + g(f(x, y)); y(0) = 1; y(1) = 0; x in [0, 1]",
        "y' = f(z, x); 0 = 2*z + g(z) - y; y(0) = 1; x in [0, 1]",
        "y' = f(y(x - 0.4), y) + g(x); history: y = 1; x in [0, 1]",
        "y' = f(y, x)*g(y); y(0) = 1; x in [0, 1]",
    ],
    ids=["boundary", "algebraic", "delay", "batch"],
)
def test_two_modules_are_differentiated_in_each_kind_of_problem(text):
    terms = {"f": network(2).double(), "g": network(1, seed=1).double()}
    terms["g"][0].requires_grad_(False)
    layer = layer_of(f"{text}; fit: f(p, q); fit: g(p)", terms=terms)
    layer([0.6]).sum().backward()
    assert terms["g"][0].weight.grad is None
    for weight in (terms["f"][0].weight, terms["g"][2].weight):
        sums = []
        for step in (1e-5, -2e-5):
            weight.data[0, 0] += step
            sums.append(layer([0.6]).sum().item())
        weight.data[0, 0] += 1e-5
        assert weight.grad[0, 0].item() == pytest.approx((sums[0] - sums[1]) / 2e-5, rel=1e-5)
