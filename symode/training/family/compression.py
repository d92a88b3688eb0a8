"""From the interpolant to a small, fast network: keep only the leading modes in time, and drop the faintest terms."""

import bisect

import numpy as np
import torch
from torch import Tensor

from symode.networks.family import Family
from symode.training.family.interpolant import Interpolant
from symode.training.family.members import relative_error

# The rank of the first sketch, and how many of a sketch's last modes are not relied on.
_FIRST_RANK = 64
_SPARE_RANK = 8
# The modes left out get only this share of the allowed change: they are the roughest, so derivatives miss them most.
_MODES_SHARE = 0.1
# Terms fainter than these multiples of the allowed change are dropped, for the first that keeps within it.
_THRESHOLDS = (*(2.0 ** (-k / 2) for k in range(24)), 0.0)


def compress(interpolant: Interpolant, constants: Tensor, allowed: float, rng: np.random.Generator) -> Family:
    """Return a network that differs from the interpolant by at most `allowed` at `constants` (members, varied)."""
    basis = interpolant.basis(constants)
    surpluses = interpolant.surpluses
    exact = torch.tensordot(basis, surpluses, 1)
    scales = interpolant.norm.scales(exact)

    def change(amplitudes: Tensor, modes: Tensor) -> float:
        return float(relative_error(torch.tensordot(amplitudes, modes, 1) - exact, scales).max())

    def is_enough(rank: int) -> bool:
        return change(amplitudes[:, :rank], modes[:rank]) <= _MODES_SHARE * allowed

    # Modes are ranked by what they add to typical members, each variable by its own size.
    units = scales.median(0).values
    table = (surpluses / units).flatten(1)
    groups = _groups(interpolant)
    sketch_rank = _FIRST_RANK
    while True:
        directions = _leading_directions(table, groups, sketch_rank, rng)
        mixing = table @ directions.T
        modes = directions.view(-1, *surpluses.shape[1:]) * units
        amplitudes = basis @ mixing
        if sketch_rank >= min(table.shape) or is_enough(sketch_rank - _SPARE_RANK):
            break
        sketch_rank *= 2
    rank = bisect.bisect_left(range(len(modes)), True, lo=1, key=is_enough)

    for threshold in _THRESHOLDS:
        kept = interpolant.importance >= threshold * allowed
        kept[0] = True
        if change(basis[:, kept] @ mixing[kept, :rank], modes[:rank]) <= allowed:
            break
    return interpolant.family(kept, mixing[kept, :rank], modes[:rank])


def _groups(interpolant: Interpolant) -> Tensor:
    """Return masks (groups, nodes * variables) of the variables that vanish on the same axes.

    Where a variable vanishes no share of the others may leak into it, so each mode keeps to one group.
    """
    _, nodes, variables = interpolant.surpluses.shape
    labels = torch.zeros(variables)
    for axis, vanishes in interpolant.axes.vanishing.items():
        labels += vanishes * 2**axis
    distinct: Tensor = torch.unique(labels)
    return (labels == distinct[:, None]).repeat(1, nodes)


def _leading_directions(table: Tensor, groups: Tensor, rank: int, rng: np.random.Generator) -> Tensor:
    """Return up to `rank` right singular vectors of each group of columns, strongest first: (directions, columns).

    They come from a random sketch of the rows (Halko, Martinsson and Tropp, 2011).
    """
    strengths = []
    directions = []
    for group in groups:
        part = table[:, group]
        weights = torch.as_tensor(rng.normal(size=(len(part), min(rank, *part.shape))))
        sketch = torch.linalg.qr(part.T @ weights).Q
        _, values, rotation = torch.linalg.svd(part @ sketch, full_matrices=False)
        strengths.append(values)
        directions.append(table.new_zeros(len(values), len(group)).masked_scatter(group, rotation @ sketch.T))
    return torch.cat(directions)[torch.cat(strengths).argsort(descending=True)]
