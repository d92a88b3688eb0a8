"""Gradients of layers and sensitivities of fits, at rest and where jumps coincide, against closed forms."""

import math

import numpy as np
import pytest
import torch

import symode


def gradient(text, inputs, time, variable="y", tol=1e-6, copies=1):
    """Differentiate a variable at one time by the `inputs`, a dict of their values."""
    layer = symode.Layer(symode.parse(text), list(inputs), tol=tol)
    values = torch.tensor([list(inputs.values())] * copies, dtype=torch.float64, requires_grad=True)
    layer([time], values)[:, 0, layer.variables.index(variable)].sum().backward()
    return values.grad[-1].tolist()


AT_REST = {
    "spring": ("y'' = -9e4*y; y(0) = 0; y'(0) = 0; t in [0, 2]", {"y(0)": 0}, 2, math.cos(600)),
    "force": ("y'' = -y + a; a = 0; y(0) = 0; y'(0) = 0; t in [0, 600]", {"a": 0}, 600, 1 - math.cos(600)),
    "uncoupled": (
        "x' = -x; y'' = -9e4*y + a*x; a = 0; x(0) = 1; y(0) = 0; y'(0) = 0; t in [0, 2]",
        {"a": 0},
        2,
        (math.exp(-2) - math.cos(600) + math.sin(600) / 300) / 90001,
    ),
    "stiff": ("y' = -1e6*(y - 1); y(0) = 1; t in [0, 100]", {"y(0)": 1}, 1e-6, math.exp(-1)),
}


@pytest.mark.parametrize("name", AT_REST)
@pytest.mark.parametrize("way", ["one", "many", "alone"])
def test_a_perturbation_has_modes_that_the_solution_lacks(name, way):
    text, inputs, time, expected = AT_REST[name]
    # An event keeps a member out of the batch.
    text += "; at t = 1: record" if way == "alone" else ""
    found = gradient(text, inputs, time, tol=1e-3, copies=50 if way == "many" else 1)
    assert found == pytest.approx([expected], rel=1e-2)


TIES = {
    "switches": ("y' = (t > a) + 2*(t > b); y(0) = 0", {"a": 1, "b": 1}, [-1, -2]),
    "nearly": ("y' = (t > a) + 2*(t > b); y(0) = 0", {"a": 1, "b": 1 + 1e-13}, [-1, -2]),
    "cancelling": ("y' = (t > a) - (t > b); y(0) = 0", {"a": 1, "b": 1}, [-1, 1]),
    "states": (
        "x' = a; z' = b; y' = (x > 1) + 2*(z > 1); x(0) = 0; z(0) = 0; y(0) = 0",
        {"a": 1, "b": 1},
        [1, 2],
    ),
    "resets": ("x' = a; y' = b; when x > 1: x = 0; when y > 1: y = 0; x(0) = 0; y(0) = 0", {"a": 1, "b": 1}, [0, 1.5]),
    "dose": ("y' = -y + (t > a); at t = 1: y += 1; y(0) = 0", {"a": 1}, [-math.exp(-0.5)]),
    "doses": (
        "y' = -y; at t = a: y += 1; at t = b: y += 2; y(0) = 0",
        {"a": 1, "b": 1},
        [math.exp(-0.5), 2 * math.exp(-0.5)],
    ),
    "square wave": ("y' = (Mod(t, 1) < 0.5) + 2*(t > a); y(0) = 0", {"a": 1}, [-2]),
    "delay": ("y' = 2*(t > a) + x(t - 1); x' = 0; history: x = 0, y = 0; x(0) = 5", {"a": 1}, [-2]),
    "delays": ("y' = x(t - a) - x(t - b); x' = 0; history: x = 0, y = 0; x(0) = 5", {"a": 1, "b": 1}, [-5, 5]),
    "boundary": ("y'' = (t > a) + 2*(t > b); y(0) = 0; y(2) = 0", {"a": 1, "b": 1}, [0.25, 0.5]),
    "sliver": ("y'' = (t > a) + 2*(t > b); y(0) = 0; y(2) = 0", {"a": 1, "b": 1 + 1e-12}, [0.25, 0.5]),
    "integral": (
        "y'' = 0; y(0) = 0; y(2) = integrate(y/100 + (t > a) + 2*(t > b), (t, 0, 2))",
        {"a": 1, "b": 1},
        [-0.75 / 0.99, -1.5 / 0.99],
    ),
    "kink": ("y' = (t > a)*(t > b); y(0) = 0", {"a": 1, "b": 1}, [-0.5, -0.5]),
}


@pytest.mark.parametrize("name", TIES)
def test_coincident_jumps_each_move_with_their_own_inputs(name):
    text, inputs, expected = TIES[name]
    constants = "".join(f"; {name} = 1" for name in inputs)
    assert gradient(f"{text}{constants}; t in [0, 2]", inputs, 1.5) == pytest.approx(expected, abs=1e-5)


def test_uncoupled_neurons_that_fire_together_many_times():
    text = "x' = a - x; y' = b - y; when x > 1: x = 0; when y > 1: y = 0; a = 2; b = 2; x(0) = 0; y(0) = 0"
    spikes, since_last = divmod(20, math.log(2))
    expected = 1 + (spikes - 1) * math.exp(-since_last)
    assert gradient(f"{text}; t in [0, 20]", {"a": 2, "b": 2}, 20) == pytest.approx([0, expected], abs=1e-8)


def test_a_value_that_depends_on_the_order_of_coincident_events_has_no_gradient():
    text = "y' = 0; at t = a: y += 1; at t = b: y = 2*y; a = 1; b = 1; y(0) = 0; t in [0, 2]"
    with pytest.raises(symode.NotConverged, match="the jump at t = 1 has no derivative"):
        gradient(text, {"a": 1, "b": 1}, 1.5)


def test_a_fit_tells_two_switching_times_apart_where_they_coincide():
    times = np.linspace(0.05, 3, 40)
    problem = symode.parse("y' = t*(t > a); z' = 2*(t > b); y(0) = 0; z(0) = 0; t in [0, 3]; fit: a = 1, b = 1")
    later = np.maximum(times, 1)
    data = {"t": times, "y": (later**2 - 1) / 2, "z": 2 * (later - 1)}
    found = symode.solve(problem, data=data, reference=False).report.parameters
    assert [found[name]["value"] for name in "ab"] == pytest.approx([1, 1])
    assert all(found[name]["identifiable"] for name in "ab")


def test_a_fit_settles_on_a_bound_at_which_the_solution_rests():
    problem = symode.parse("y'' = -y + a; y(0) = 0; y'(0) = 0; t in [0, 600]; fit: a in [0, 1]")
    times = np.linspace(1, 600, 40)
    # The data fall with 1 - cos(t), the true sensitivity, but rise with the damped one, which is 1.
    data = {"t": times, "y": 0.002 + 0.01 * np.cos(times)}
    found = symode.solve(problem, data=data, reference=False).report.parameters["a"]
    assert (found["value"], found["at_bound"]) == (0, True)


@pytest.mark.parametrize("peak", [5, 8, 20])
def test_spikes_too_steep_for_the_time_axis_move_with_the_inputs(peak):
    """A time t after a reset, exp(-5 y) = (1 + k) exp(-5 t) - k. Seven periods of log(1 + 1/k)/5 have passed."""
    k = torch.ones((), dtype=torch.float64, requires_grad=True)
    since = 1 - 7 * torch.log(1 + 1 / k) / 5
    (-torch.log((1 + k) * torch.exp(-5 * since) - k) / 5).backward()
    text = f"y' = 1 + k*exp(5*y); when y > {peak}: y = 0; k = 1; y(0) = 0; t in [0, 1]"
    assert gradient(text, {"k": 1}, 1) == pytest.approx([k.grad.item()], rel=1e-5)


@pytest.mark.parametrize("wet", ["y' = (h > 0)", "y' = r; r = 1; when h <= 0: r = 0"])
def test_the_time_at_which_a_tank_runs_dry_moves_with_the_inputs(wet):
    """That time is 2/k."""
    text = f"h' = -k*sqrt(h); {wet}; k = 1; h(0) = 1; y(0) = 0; t in [0, 5]"
    assert gradient(text, {"k": 1}, 5) == pytest.approx([-2], rel=1e-5)
