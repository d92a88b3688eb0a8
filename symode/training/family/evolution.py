"""Many local searches for a maximum at once, by an evolution strategy that adapts its covariance.

This is the rank-mu update of CMA-ES (Hansen, Müller and Koumoutsakos, 2003) with no separate step size. It takes no
derivatives, so it copes with kinks, and it learns the direction of a narrow ridge. The latest move of the centre is
added to the covariance, which keeps the steps along a ridge from shrinking with those across it.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

# The trial points in a generation, for each dimension, and the share of them that the next generation comes from.
_TRIALS_PER_DIMENSION = 12
_SELECTED = 0.2
# The weight of the latest generation in the covariance.
_LEARNING_RATE = 0.7
_GENERATIONS_PER_DIMENSION = 40
# A search is over when the scores of a generation differ by this share of the best, or its steps are this short.
_LEVEL = 1e-3
_SHORTEST_STEP = 1e-11

# The indices of some searches (searches,), and points for each (searches, trials, dimensions), to (searches, trials).
Score = Callable[[Tensor, Tensor], Tensor]


def maximise(score: Score, starts: Tensor, steps: Tensor, rng: np.random.Generator) -> Tensor:
    """Return the best point of each search. `starts`, the first `steps` and the result are (searches, dimensions)."""
    count, dimensions = starts.shape
    trials = _TRIALS_PER_DIMENSION * dimensions
    selected = round(_SELECTED * trials)
    best = starts.clone()
    # The state of the searches that are still running. A covariance is its factor's transpose times the factor.
    running = torch.arange(count)
    centres = starts
    factors = torch.diag_embed(steps)

    for _ in range(_GENERATIONS_PER_DIMENSION * dimensions):
        offsets = torch.as_tensor(rng.normal(size=(len(running), trials, dimensions))) @ factors
        # The best point so far competes too, so that it is never lost.
        offsets[:, 0] = best[running] - centres
        scores, ranks = score(running, centres[:, None] + offsets).sort(dim=1, descending=True, stable=True)
        winners = offsets.take_along_dim(ranks[:, :selected, None], 1)
        best[running] = centres + winners[:, 0]
        moves = winners.mean(1)
        centres = centres + moves
        parts = [(1 - _LEARNING_RATE) ** 0.5 * factors, (_LEARNING_RATE / selected) ** 0.5 * winners, moves[:, None]]
        factors = torch.linalg.qr(torch.cat(parts, 1), mode="r").R

        sloped = scores[:, 0] - scores[:, trials // 2] > _LEVEL * scores[:, 0].abs()
        going = sloped & (factors.abs().amax((1, 2)) > _SHORTEST_STEP)
        if not going.any():
            break
        running = running[going]
        centres = centres[going]
        factors = factors[going]
    return best
