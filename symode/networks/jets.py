"""Closed-form time derivatives of products and activations.

A jet is a sequence whose entry k is the k-th time derivative of one quantity.
"""

from collections.abc import Callable, Sequence
from math import comb

import torch
from torch import Tensor

Jet = Sequence[Tensor]


def linear_jet(value: Tensor, slope: Tensor, order: int) -> Jet:
    """Return the jet, up to `order`, of a quantity that is linear in time."""
    zeros = [torch.zeros_like(value) for _ in range(order - 1)]
    return [value, slope, *zeros][: order + 1]


def leibniz(f: Jet, g: Jet, order: int) -> Tensor:
    """Return the derivative of the given order of the product f g."""
    total = f[0] * g[order]
    for j in range(1, order + 1):
        total = torch.addcmul(total, f[j], g[order - j], value=comb(order, j))
    return total


def _tanh(z: Jet) -> tuple[Jet, Jet]:
    """Apply Leibniz's rule to value' = slope z' and slope' = -2 value value'."""
    value = [torch.tanh(z[0])]
    slope = [torch.addcmul(z[0].new_ones(()), value[0], value[0], value=-1)]
    minus_twice = [-2 * value[0]] if len(z) > 1 else []
    for k in range(len(z) - 1):
        value.append(leibniz(slope, z[1:], k))
        slope.append(leibniz(minus_twice, value[1:], k))
        if k + 2 < len(z):
            minus_twice.append(-2 * value[-1])
    return value, slope


def _sin(z: Jet) -> tuple[Jet, Jet]:
    """Apply Leibniz's rule to value' = slope z' and slope' = -value z'."""
    value = [torch.sin(z[0])]
    slope = [torch.cos(z[0])]
    for k in range(len(z) - 1):
        value.append(leibniz(slope, z[1:], k))
        slope.append(-leibniz(value, z[1:], k))
    return value, slope


def _sigmoid(z: Jet) -> tuple[Jet, Jet]:
    """Use sigmoid(z) = (1 + tanh(z / 2)) / 2."""
    value, slope = _tanh([entry / 2 for entry in z])
    return [(1 + value[0]) / 2, *(entry / 2 for entry in value[1:])], [entry / 4 for entry in slope]


# Each maps the jet of z to the jets of σ(z) and σ'(z). Saved models refer to the position in this table.
ACTIVATIONS: dict[str, Callable[[Jet], tuple[Jet, Jet]]] = {"tanh": _tanh, "sin": _sin, "sigmoid": _sigmoid}


def pull_product(factor: Jet, cotangent: Tensor) -> Tensor:
    """Pull a cotangent (orders, ...) of the jet of `factor` x back to one of the jet of x."""
    pulled = cotangent * factor[0]
    rows = pulled.unbind()
    sources = cotangent.unbind()
    for k in range(1, len(sources)):
        for j in range(k):
            rows[j].addcmul_(factor[k - j], sources[k], value=comb(k, j))
    return pulled
