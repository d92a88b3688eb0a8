"""From the interpolant to a small, fast network: drop the faintest terms, and keep only the leading modes in time."""

import numpy as np
import torch
from torch import Tensor

from symode.networks.family import Family
from symode.training.family.interpolant import Interpolant
from symode.training.family.members import relative, sizes_of

_FIRST_RANK, _SPARE_RANK = 64, 8
# Terms fainter than these multiples of the allowed change are dropped, for the first that keeps within it.
_CUTS = (*(2.0**-k for k in range(12)), 0.0)


def compress(interpolant: Interpolant, constants: Tensor, allowed: float, rng: np.random.Generator) -> Family:
    """The network, which differs from the interpolant by at most `allowed` at these constants."""
    basis, surpluses = interpolant.basis(constants), interpolant.surpluses
    exact = torch.tensordot(basis, surpluses, 1)
    sizes = sizes_of(exact)

    def holds(amplitudes: Tensor, curves: Tensor, share: float) -> bool:
        return bool(relative(torch.tensordot(amplitudes, curves, 1) - exact, sizes).max() <= share * allowed)

    # Modes are ranked by what they add to typical members, each variable by its own size.
    units, most = sizes.median(0).values, min(len(surpluses), surpluses[0].numel())
    table, rank = (surpluses / units).flatten(1), _FIRST_RANK
    while True:
        directions = _leading(table, min(rank, most), rng)
        mixing, modes = table @ directions.T, directions.view(-1, *surpluses.shape[1:]) * units
        amplitudes = basis @ mixing
        if rank >= most or holds(amplitudes[:, :-_SPARE_RANK], modes[:-_SPARE_RANK], 0.5):
            break
        rank *= 2
    fewest, rank = 1, len(modes)
    while fewest < rank:
        trial = (fewest + rank) // 2
        fewest, rank = (fewest, trial) if holds(amplitudes[:, :trial], modes[:trial], 0.5) else (trial + 1, rank)

    for cut in _CUTS:
        kept = interpolant.importance >= cut * allowed
        kept[0] = True
        if holds(basis[:, kept] @ mixing[kept, :rank], modes[:rank], 1.0):
            break
    return interpolant.family(kept, mixing[kept, :rank], modes[:rank])


def _leading(table: Tensor, rank: int, rng: np.random.Generator) -> Tensor:
    """(rank, columns): the leading right singular vectors, from a random sketch of the rows (Halko et al., 2011)."""
    sketch = torch.linalg.qr(table.T @ torch.as_tensor(rng.normal(size=(len(table), rank)))).Q
    directions: Tensor = torch.linalg.svd(table @ sketch, full_matrices=False).Vh @ sketch.T
    return directions
