"""A layer's large batches on the device of their values, with a stand-in for a GPU."""

import pytest
import torch
from other_device import DEVICE, OtherDevice

import symode
from symode.api import layer as layer_module
from symode.training.batch import iterations
from symode.training.ensemble import members


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr(layer_module, "_ACCELERATORS", (DEVICE.type,))
    monkeypatch.setattr(members, "solve_single", None)
    with OtherDevice() as mode:
        yield mode


def solved(layer, values, where):
    """Return the result and the gradients, on the CPU."""
    times = torch.linspace(0, 1, 4, dtype=torch.float64, device=where)
    found = layer(times, values.to(where))
    assert found.device == where
    gradients = torch.autograd.grad(found.square().sum(), [values, *layer.parameters()])
    return [each.detach().cpu() for each in (found, *gradients)]


def test_the_stand_in_refuses_what_a_gpu_would(device):
    there = torch.ones(2).to(DEVICE)
    with pytest.raises(RuntimeError, match="two devices"):
        there + torch.ones(2)
    with pytest.raises(TypeError):
        there.numpy()
    assert (there + there).cpu().tolist() == [2, 2]


@pytest.mark.parametrize(
    "text",
    [
        "y'' = -k*2^y + besselj(0, t)*z; z' = atan2(y, 3) - z; y'(0) = 0; z(0) = 0",
        "y' = -k*u[6]; u[0](t) = y; u[i]' = sin(u[i-1]) - i*u[i]/4 for i in 1..6; u[i](0) = 1 for i in 1..6",
        "y'' = -k*y + f(y, y'); fit: f(y, y'); y'(0) = 0",
    ],
    ids=["functions", "gathered", "module"],
)
def test_sweeps_on_another_device_give_the_values_and_gradients_of_the_cpu(text, device, monkeypatch):
    monkeypatch.setattr(iterations, "_DEVICE_NUMBERS", 0)
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Tanh(), torch.nn.Linear(3, 1)).double()
    problem = symode.parse(f"{text}; k = 1; y(0) = 1; t in [0, 1]")
    values = (torch.rand(50, 2, dtype=torch.float64) + 0.5).requires_grad_()
    terms = {"f": net} if "fit" in text else {}
    expected = solved(symode.Layer(problem, ["k", "y(0)"], terms), values, torch.device("cpu"))
    assert not device.work
    net.to(DEVICE)
    torch.testing.assert_close(solved(symode.Layer(problem, ["k", "y(0)"], terms), values, DEVICE), expected)
    assert device.work["bmm"]


@pytest.mark.parametrize(("count", "sweeps_there"), [(100, False), (6000, True)])
def test_only_a_large_batch_is_swept_on_the_device(count, sweeps_there, device):
    layer = symode.Layer(symode.parse("y' = -k*y; k = 1; y(0) = 1; t in [0, 1]"), ["k"])
    k = torch.linspace(1, 1.1, count, dtype=torch.float64)[:, None].requires_grad_()
    found, gradient = solved(layer, k, DEVICE)
    times = torch.linspace(0, 1, 4, dtype=torch.float64)
    truth = torch.exp(-k.detach() * times)
    torch.testing.assert_close(found[..., 0], truth)
    torch.testing.assert_close(gradient[:, 0], (-2 * times * truth**2).sum(1))
    assert bool(device.work["bmm"]) == sweeps_there
