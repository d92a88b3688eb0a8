"""Vectors, matrices, indexed names and complex numbers as the inputs of a layer."""

import pickle

import pytest
import torch

import symode

TIMES = torch.tensor([0.4, 1.0], dtype=torch.float64)
LINEAR = "y' = A*y; A = [[0, 1], [-1, 0]]; y(0) = [1, 0]; t in [0, 1]"
WAVE = "1j*p' = w*p - k*p; w = 1 + 1j; k = 0; p(0) = 1; t in [0, 1]"


def layer_of(text, inputs):
    return symode.Layer(symode.parse(text), inputs)


def assert_same(found, truth, values):
    torch.testing.assert_close(found, truth, rtol=1e-6, atol=1e-8)
    gradients = (torch.autograd.grad(each.sin().real.sum(), values) for each in (found, truth))
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=1e-8)


def test_a_matrix_and_a_vector_are_given_row_by_row():
    layer = layer_of(LINEAR, ["A", "y(0)"])
    assert layer.inputs == ("A[1,1]", "A[1,2]", "A[2,1]", "A[2,2]", "y[1](0)", "y[2](0)")
    values = torch.rand(30, 6, dtype=torch.float64, requires_grad=True)
    flows = torch.linalg.matrix_exp(values[:, None, :4].unflatten(2, (2, 2)) * TIMES[:, None, None])
    assert_same(layer(TIMES, values), (flows @ values[:, None, 4:, None])[..., 0], values)


def test_an_indexed_name_leaves_out_its_boundary_values():
    text = "u[i]' = u[0] - w[i]*u[i] for i in 1..3; w[i] = i for i in 1..3; u[0] = 0; u(0) = 1; t in [0, 1]"
    layer = pickle.loads(pickle.dumps(layer_of(text, ["u(0)", "w"])))
    values = torch.rand(6, dtype=torch.float64, requires_grad=True)
    assert_same(layer(TIMES, values), values[:3] * torch.exp(-values[3:] * TIMES[:, None]), values)


def test_a_vector_is_given_at_the_far_end_of_a_boundary_problem():
    layer = layer_of("y'' = 0; y(0) = [0, 0]; y(1) = [1, 2]; x in [0, 1]", ["y(1)"])
    values = torch.rand(2, dtype=torch.float64, requires_grad=True)
    assert_same(layer(TIMES, values), TIMES[:, None] * values, values)


@pytest.mark.parametrize("dtype", [torch.complex128, torch.float64])
def test_complex_constants_and_initial_values_take_complex_or_real_numbers(dtype):
    values = torch.rand(3, 2, dtype=dtype, requires_grad=True)
    found = layer_of(WAVE, ["w", "p(0)"])(TIMES, values)
    assert_same(found[..., 0], values[:, 1:] * torch.exp(-1j * values[:, :1] * TIMES), values)


def test_a_real_input_beside_complex_ones_must_be_real():
    layer = layer_of(WAVE, ["k", "p(0)"])
    assert layer([0.0], torch.tensor([1, 2j])).dtype == torch.complex64
    assert layer([0.0], [1, 2j]).item() == pytest.approx(2j)
    with pytest.raises(symode.ProblemError, match="the input k is real"):
        layer([0.0], [1j, 2j])


@pytest.mark.parametrize(
    ("inputs", "words"), [(["A", "A[1,2]"], r"A\[1,2\] is listed twice"), (["y"], "its initial value")]
)
def test_what_is_no_array_of_inputs_is_refused(inputs, words):
    with pytest.raises(symode.ProblemError, match=words):
        layer_of(LINEAR, inputs)
