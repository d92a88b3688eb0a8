"""Array types and small helpers that all of training shares."""

import math

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from symode.system.records import Array

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

EPS = float(np.finfo(float).eps)

_NOISE = np.random.default_rng(0).normal(size=4099) * (EPS / 2)


def to_numpy(tensor: Tensor) -> Array:
    """Return the tensor's values as an array, which shares their memory if they are on the CPU."""
    # Forcing takes three times as long, even where it has nothing to do.
    return tensor.numpy() if tensor.is_cpu and not tensor.requires_grad else tensor.numpy(force=True)


def largest(values: Array) -> float:
    """Return `values.max()`, NaN included, in a quarter of its time on a few numbers."""
    return values.item(values.argmax())


def noise(shape: tuple[int, ...]) -> Array:
    """Return fixed random numbers of the size of a relative rounding error. They must not be written to."""
    count = math.prod(shape)
    return (_NOISE[:count] if count <= len(_NOISE) else np.resize(_NOISE, count)).reshape(shape)
