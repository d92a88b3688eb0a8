"""Members near which a variable passes through zero, where the knots do not already follow it.

Errors are relative to each member's own size, so these are the hardest, and random checks seldom come near them.
"""

import numpy as np
import torch
from torch import Tensor

from symode.training.family.checks import scatter
from symode.training.family.interpolant import Interpolant

# A member is checked this share of the way from such a zero to the further of the two members around it.
CLOSEST = 1e-3
# Zeros are sought between this many pairs of random members, and followed between at most this many.
_PAIRS, _FOLLOWED = 64, 16
# Enough to find a zero to a tenth of `CLOSEST`.
_BISECTIONS = 14


def beside_zeros(interpolant: Interpolant, rng: np.random.Generator) -> Tensor:
    """(found, varied) constants, by bisection on the interpolant between members whose curves have turned over."""
    axes, box = interpolant.axes, interpolant.axes.box
    first, second = (box(scatter(box, _PAIRS, rng)) for _ in range(2))
    before, after = (interpolant(box.constants(ends)) for ends in (first, second))
    likeness = torch.nn.functional.cosine_similarity(before, after, dim=1, eps=torch.finfo(before.dtype).tiny)
    opposite, variables = likeness.min(1)
    pairs = opposite.argsort()[: min(_FOLLOWED, int((opposite < 0).sum()))]
    if not len(pairs):
        return box.low.new_zeros(0, len(box.low))
    first, second, variables = first[pairs], second[pairs], variables[pairs]
    before, after = before[pairs, :, variables], after[pairs, :, variables]

    def curves(coordinates: Tensor) -> Tensor:
        return interpolant(box.constants(coordinates))[torch.arange(len(pairs)), :, variables]

    shares = first.new_full((len(pairs), 1), 0.5)
    for step in range(_BISECTIONS):
        shares += (curves(first.lerp(second, shares)) * before).sum(1, keepdim=True).sign() / 2 ** (step + 2)
    zeros = first.lerp(second, shares)
    vanishes = curves(zeros).abs().amax(1) < CLOSEST * torch.cat([before, after], 1).abs().amax(1)
    followed = ((zeros - box(axes.knots[0]))[:, list(axes.vanishing)].abs() < CLOSEST).any(1)
    return box.constants(zeros.lerp(torch.where(shares < 0.5, second, first), CLOSEST))[vanishes & ~followed]
