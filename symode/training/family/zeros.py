"""Members near which a variable passes through zero for all times, where the knots do not already follow it.

Errors are relative to each member's own size, so these are the hardest, and random checks seldom come near them.
"""

import numpy as np
import torch
from torch import Tensor

from symode.training.family.checks import scatter
from symode.training.family.interpolant import Interpolant

# A member is checked this share of the way from such a zero to the further of the two members around it.
CLOSEST = 1e-3
# Zeros are sought between this many pairs of random members, and bisected between at most this many.
_PAIRS = 64
_MOST_BISECTED = 16
# Enough to find a zero to a tenth of `CLOSEST`.
_BISECTIONS = 14


def beside_zeros(interpolant: Interpolant, rng: np.random.Generator) -> Tensor:
    """Find constants (found, varied) by bisection on the interpolant, between members of opposite signs."""
    axes = interpolant.axes
    box = axes.box
    first: Tensor = box(scatter(box, _PAIRS, rng))
    second = box(scatter(box, _PAIRS, rng))
    first_curves = interpolant(box.constants(first))
    second_curves = interpolant(box.constants(second))

    # In each pair, take the variable whose two curves are most nearly opposite.
    tiny = torch.finfo(first.dtype).tiny
    cosines, variables = torch.nn.functional.cosine_similarity(first_curves, second_curves, dim=1, eps=tiny).min(1)
    pairs = cosines.argsort()[: min(_MOST_BISECTED, int((cosines < 0).sum()))]
    if not len(pairs):
        return first[:0]
    first = first[pairs]
    second = second[pairs]

    def curves(coordinates: Tensor) -> Tensor:
        return interpolant(box.constants(coordinates))[torch.arange(len(pairs)), :, variables[pairs]]

    first_curves = curves(first)
    shares = first.new_full((len(pairs), 1), 0.5)
    for step in range(_BISECTIONS):
        overlaps = (curves(first.lerp(second, shares)) * first_curves).sum(1, keepdim=True)
        shares += overlaps.sign() / 2 ** (step + 2)
    zeros = first.lerp(second, shares)

    usual_sizes = torch.cat([first_curves, curves(second)], 1).abs().amax(1)
    vanishes = curves(zeros).abs().amax(1) < CLOSEST * usual_sizes
    at_first_knot = ((zeros - box(axes.knots[0]))[:, list(axes.vanishing)].abs() < CLOSEST).any(1)
    further = torch.where(shares < 0.5, second, first)
    return box.constants(zeros.lerp(further, CLOSEST))[vanishes & ~at_first_knot]
