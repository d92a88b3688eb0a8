"""Joins the real and imaginary parts, in which a complex problem is solved, to the values that the user stated."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from symode.system.records import Array, part_names


class Pairs(NamedTuple):
    """The stated names, and where the parts of each stand among the solved ones.

    `imaginary` lists the positions of the imaginary parts, and `complex` those of their owners among `names`.
    """

    names: tuple[str, ...]
    real: list[int]
    imaginary: list[int]
    complex: list[int]

    def joined(self, values: Array, axis: int) -> NDArray[Any]:
        """Turn the solved values along `axis` into stated ones. Without complex names they are the same."""
        if not self.complex:
            return values
        parts = np.moveaxis(values, axis, 0)
        stated = parts[self.real].astype(np.complex128)
        stated.imag[self.complex] = parts[self.imaginary]
        return np.moveaxis(stated, 0, axis)

    def joined_tensor(self, parts: Tensor) -> Tensor:
        """Do the same along the last axis of a tensor, and keep its gradient."""
        if not self.complex:
            return parts
        real = parts[..., self.real]
        imaginary = torch.zeros_like(real)
        imaginary[..., self.complex] = parts[..., self.imaginary]
        return torch.complex(real, imaginary)


def pairs_of(solved: Sequence[str], complex_names: Collection[str]) -> Pairs:
    """Find `re(a)` and `im(a)` among the solved names, for each complex `a`."""
    owners = {part: name for name in complex_names for part in part_names(name)}
    names = tuple(dict.fromkeys(owners.get(name, name) for name in solved))
    position = {name: index for index, name in enumerate(solved)}
    complex_ones = [index for index, name in enumerate(names) if name in complex_names]
    real = [position[part_names(name)[0] if name in complex_names else name] for name in names]
    return Pairs(names, real, [position[part_names(names[index])[1]] for index in complex_ones], complex_ones)


class ComplexModule(torch.nn.Module):
    """A `network` of real and imaginary parts, with its output joined to complex variables."""

    def __init__(self, network: torch.nn.Module, pairs: Pairs) -> None:
        super().__init__()
        self.network = network
        self._pairs = pairs

    def forward(self, times: Tensor, constants: Tensor | None = None) -> Tensor:
        """Map (n, 1) or (n,) times to complex (n, variables)."""
        return self._pairs.joined_tensor(self.network(times, constants))
