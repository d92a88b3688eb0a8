"""From the interpolant to a small, fast network: drop the faintest terms, and keep only the leading modes in time."""

import numpy as np
import torch
from torch import Tensor

from symode.networks.family import Family
from symode.training.collocation.global_error import sizes_of
from symode.training.family.interpolant import Interpolant
from symode.training.family.members import relative

_FIRST_RANK, _SPARE_RANK = 64, 8
# The modes left out get only this share of the allowed change: they are the roughest, so derivatives miss them most.
_MODES_SHARE = 0.1
# Terms fainter than these multiples of the allowed change are dropped, for the first that keeps within it.
_CUTS = (*(2.0 ** (-k / 2) for k in range(24)), 0.0)


def compress(interpolant: Interpolant, constants: Tensor, allowed: float, rng: np.random.Generator) -> Family:
    """The network, which differs from the interpolant by at most `allowed` at these constants."""
    basis, surpluses = interpolant.basis(constants), interpolant.surpluses
    exact = torch.tensordot(basis, surpluses, 1)
    sizes = sizes_of(exact)

    def holds(amplitudes: Tensor, curves: Tensor, share: float) -> bool:
        return bool(relative(torch.tensordot(amplitudes, curves, 1) - exact, sizes).max() <= share * allowed)

    # Modes are ranked by what they add to typical members, each variable by its own size.
    units, variables = sizes.median(0).values, surpluses.shape[2]
    table, rank = (surpluses / units).flatten(1), _FIRST_RANK
    # Where a variable vanishes no share of the others may leak into it, so modes keep to variables that vanish alike.
    kinds = sum((mask * 2**axis for axis, mask in interpolant.axes.vanishing.items()), torch.zeros(variables))
    masks = (kinds == kinds.unique()[:, None]).repeat(1, surpluses.shape[1])
    while True:
        directions = _leading(table, masks, rank, rng)
        mixing, modes = table @ directions.T, directions.view(-1, *surpluses.shape[1:]) * units
        amplitudes = basis @ mixing
        surely = rank - _SPARE_RANK
        if rank >= min(table.shape) or holds(amplitudes[:, :surely], modes[:surely], _MODES_SHARE):
            break
        rank *= 2
    fewest, rank = 1, len(modes)
    while fewest < rank:
        trial = (fewest + rank) // 2
        fewest, rank = (
            (fewest, trial) if holds(amplitudes[:, :trial], modes[:trial], _MODES_SHARE) else (trial + 1, rank)
        )

    for cut in _CUTS:
        kept = interpolant.importance >= cut * allowed
        kept[0] = True
        if holds(basis[:, kept] @ mixing[kept, :rank], modes[:rank], 1.0):
            break
    return interpolant.family(kept, mixing[kept, :rank], modes[:rank])


def _leading(table: Tensor, masks: Tensor, rank: int, rng: np.random.Generator) -> Tensor:
    """(directions, columns), strongest first: up to `rank` right singular vectors of the columns under each mask.

    They come from a random sketch of the rows (Halko, Martinsson and Tropp, 2011).
    """
    strengths, directions = [], []
    for mask in masks:
        part = table[:, mask]
        sketch = torch.linalg.qr(part.T @ torch.as_tensor(rng.normal(size=(len(part), min(rank, *part.shape))))).Q
        _, values, rotation = torch.linalg.svd(part @ sketch, full_matrices=False)
        strengths.append(values)
        directions.append(table.new_zeros(len(values), len(mask)).masked_scatter(mask, rotation @ sketch.T))
    return torch.cat(directions)[torch.cat(strengths).argsort(descending=True)]
