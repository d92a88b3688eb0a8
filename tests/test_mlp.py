"""The deep networks: their closed-form derivatives against autograd, built-in conditions, and storage."""

import pytest
import torch

from symode.networks.custom import Custom
from symode.networks.deep import ExactConditions
from symode.networks.mlp import MLP

TIMES = torch.linspace(-1, 2, 7, dtype=torch.float64)
ACTIVATIONS = {"tanh": torch.nn.Tanh(), "sigmoid": torch.nn.Sigmoid(), "sin": torch.sin}


def random_mlp(activation="tanh", pinned=False):
    network = MLP([1, 5, 4, 2], activation, centre=0.3, unit=0.6)
    network.randomise(torch.Generator().manual_seed(1))
    network.scale.copy_(torch.tensor([2.0, 0.5]))
    if pinned:
        values = TIMES.new_tensor([[1.5, -2.0], [0.25, 0.0], [-3.0, 0.0]])
        network.pin = ExactConditions(TIMES.new_tensor(0.5), TIMES.new_tensor(0.7), values, torch.tensor([3, 1]))
    return network


def by_autograd(function, order):
    times = TIMES.clone().requires_grad_()
    columns = function(times).unbind(1)
    for _ in range(order):
        columns = [torch.autograd.grad(column.sum(), times, create_graph=True)[0] for column in columns]
    return torch.stack(columns, 1)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_values_are_those_of_the_layers(activation):
    network = random_mlp(activation)
    *hidden, (matrix, bias) = network.layers(network.weights)
    x = (TIMES[:, None] - 0.3) / 0.6
    for inner, shift in hidden:
        x = ACTIVATIONS[activation](x @ inner + shift)
    torch.testing.assert_close(network(TIMES[:, None]), (x @ matrix + bias) * network.scale)


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_time_derivatives(activation, pinned):
    network = random_mlp(activation, pinned)
    for order in range(1, 5):
        torch.testing.assert_close(network.derivative(TIMES, order), by_autograd(network, order))


@pytest.mark.parametrize("order", [0, 1, 3])
@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_derivatives_by_the_weights(activation, pinned, order):
    network = random_mlp(activation, pinned)
    at, weights = network.at(TIMES, order), network.weights.detach()
    cotangent = torch.randn(order + 1, len(TIMES), 2, dtype=torch.float64, generator=torch.Generator().manual_seed(2))
    rows = torch.autograd.functional.jacobian(lambda w: (at(w).jets * cotangent).sum((0, 2)), weights)
    points = torch.tensor([2, 0, 0, 1])
    torch.testing.assert_close(at(weights).jacobian(cotangent[:, points], points), rows[points])
    torch.testing.assert_close(at(weights).gradient(cotangent), rows.sum(0))


def test_built_in_conditions_hold_for_any_weights():
    network, origin = random_mlp(pinned=True), TIMES.new_tensor([0.5])
    assert [network.derivative(origin, k)[0, 0].item() for k in range(3)] == pytest.approx([1.5, 0.25, -3.0], abs=1e-14)
    assert network(origin)[0, 1].item() == -2.0


def test_rescaling_keeps_the_curve():
    network = random_mlp()
    before = network(TIMES)
    network.assign(network.rescale(network.weights.detach(), TIMES.new_tensor([70.0, 1e-3])))
    torch.testing.assert_close(network(TIMES), before)


@pytest.mark.parametrize("pinned", [False, True])
def test_round_trip_through_tensors(pinned):
    network = random_mlp("sin", pinned)
    assert torch.equal(MLP.from_tensors(network.tensors()).derivative(TIMES, 2), network.derivative(TIMES, 2))


@pytest.mark.parametrize(
    "damage",
    [
        {"sizes": torch.tensor([1, 10**6, 10**6, 2])},
        {"scale": torch.ones(3)},
        {"activation": torch.tensor(9)},
        {"pin.counts": torch.tensor([1])},
    ],
)
def test_tensors_that_do_not_fit_are_refused(damage):
    with pytest.raises((ValueError, KeyError)):
        MLP.from_tensors(random_mlp(pinned=True).tensors() | damage)


def test_a_wrapped_module_agrees_with_the_closed_form():
    network = MLP([1, 5, 2])
    network.randomise(torch.Generator().manual_seed(3))
    module = torch.nn.Sequential(torch.nn.Linear(1, 5), torch.nn.Tanh(), torch.nn.Linear(5, 2)).double()
    for layer, (matrix, bias) in zip(module[::2], network.layers(network.weights.detach()), strict=True):
        layer.load_state_dict({"weight": matrix.T, "bias": bias})
    wrapped = Custom(module)
    own, other = (n.at(TIMES, 2)(n.flat_weights().detach()) for n in (network, wrapped))
    torch.testing.assert_close(other.jets, own.jets)
    # The two order their weights differently, which J Jᵀ and the gradient's length do not see.
    points = torch.tensor([2, 0, 0, 1])
    rows, other_rows = (each.jacobian(own.jets[:, points], points) for each in (own, other))
    torch.testing.assert_close(other_rows @ other_rows.T, rows @ rows.T)
    torch.testing.assert_close(other.gradient(own.jets).norm(), own.gradient(own.jets).norm())
