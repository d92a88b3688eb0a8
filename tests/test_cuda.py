"""A GPU gives what the CPU does. These run only where there is one."""

from pathlib import Path

import numpy as np
import pytest
import torch

import symode
from symode.training.batch.sweeps import Sweep

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

EQUATIONS = Path(__file__).parents[1] / "equations"
HARMONIC = "y'' + 9*y = 0; y(0) = 1; y'(0) = 0; t in [0, 2]; energy: y'^2 + 9*y^2"


def device_of(solution):
    return next(solution.module.buffers()).device.type


@pytest.mark.parametrize(
    "name", ["duffing", "blasius", "bouncing_ball", "mackey_glass", "pendulum_cartesian", "hare_lynx", "damped_family"]
)
def test_windows_agree_with_the_cpu_through_every_output(name, tmp_path):
    ours, theirs = (symode.solve(EQUATIONS / f"{name}.txt", device=device) for device in ("cuda", "cpu"))
    assert (device_of(ours), device_of(theirs)) == ("cuda", "cpu")
    ours.save(tmp_path / "model.safetensors")
    ours.plot(tmp_path / "plot.png")
    loaded = symode.load(tmp_path / "model.safetensors", "cuda")
    assert device_of(loaded) == "cuda"
    for points in (7, 5001):
        expected = theirs.table(points=points).to_numpy()
        for solution in (ours, loaded):
            gaps = np.abs(solution.table(points=points).to_numpy() - expected)
            # The devices round differently, and the estimate includes the rounding of an evaluation.
            assert (gaps <= (theirs.report.error_estimate + 1e-12) * np.abs(expected).max(0)).all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation": "sin", "conditions": "exact"},
        {"samples": "0:2:11"},
        {"optimizer": "lbfgs", "tol": 3e-2},
        {"optimizer": "adam", "tol": 1e-1},
    ],
)
def test_a_deep_network_trains_on_the_gpu(options):
    solution = symode.solve(symode.parse(HARMONIC), network="mlp", device="cuda", **options)
    times = np.linspace(0, 2, 101)
    assert device_of(solution) == "cuda"
    assert np.abs(solution(times)[0] - np.cos(3 * times)).max() <= solution.report.tol


def test_a_module_of_the_users_trains_on_the_gpu():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(1, 24), torch.nn.Tanh(), torch.nn.Linear(24, 1))
    solution = symode.solve(symode.parse(HARMONIC), network=module, device="cuda", tol=1e-3)
    assert solution(1.0)[0] == pytest.approx(np.cos(3), abs=1e-3)
    assert module[0].weight.device.type == "cpu"


@pytest.mark.parametrize("force", ["f(y')", "2^sin(y)*besselj(0, t)*atan2(2, y)"])
def test_a_large_batch_of_a_layer_sweeps_on_the_gpu(force, monkeypatch):
    devices = set()
    repeat = Sweep.repeat
    monkeypatch.setattr(Sweep, "repeat", lambda own, count: devices.add(own.iterate.device.type) or repeat(own, count))
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    terms = {"f": net} if "f(" in force else {}
    text = f"y'' = -k*y + {force}; k = 1; y(0) = 1; y'(0) = 0; t in [0, 3]"
    layer = symode.Layer(symode.parse(text + "; fit: f(y')" * len(terms)), ["k", "y(0)"], terms)
    values = (torch.rand(8000, 2, dtype=torch.float64) + 0.5).requires_grad_()
    results = []
    for device in ("cpu", "cuda"):
        found = layer.to(device)(torch.linspace(0, 3, 7, device=device), values.to(device))
        assert found.device.type == device
        gradients = torch.autograd.grad(found.square().sum(), [values, *layer.parameters()])
        results.append([each.cpu() for each in (found, *gradients)])
    assert "cuda" in devices
    torch.testing.assert_close(*results, rtol=1e-5, atol=1e-6)


def test_the_module_is_differentiable_on_the_gpu():
    module = symode.solve(symode.parse(HARMONIC), device="cuda", tol=1e-9).module
    times = torch.rand(5000, 1, dtype=torch.float64, device="cuda").mul(2).requires_grad_()
    (slopes,) = torch.autograd.grad(module(times).sum(), times)
    assert (slopes + 3 * torch.sin(3 * times)).abs().max() < 1e-6
