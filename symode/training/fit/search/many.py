"""Many starts at once: draw far more than that, keep those that fit best, and descend from them in step."""

from collections.abc import Sequence

import numpy as np

from symode.system.records import Array
from symode.training.fit.descent.batched import Batch
from symode.training.fit.descent.iterate import Iterate
from symode.training.fit.descent.shooting import ROUGH_DISTANCE
from symode.training.fit.descent.together import descend_together, deviances
from symode.training.fit.search import starts

# This many candidates are drawn for each start.
_DRAWN = 6


def from_many_starts(
    batch: Batch, centres: Sequence[Array], decades: float, count: int, random: np.random.Generator
) -> list[Iterate | None]:
    """Descend from the first centre, and from `count` - 1 starts that are scattered about all centres or the bounds."""
    problem = batch.problem
    drawn = [centres[0]]
    for index in range(_DRAWN * (count - 1)):
        start = starts.scattered(problem, centres[index % len(centres)], decades, random)
        drawn.append(starts.anywhere(problem, start, random) if index % 3 == 2 else start)
    candidates = np.array(drawn)
    misfits = deviances(batch, problem.balanced, candidates)
    misfits[0] = -np.inf
    return from_these_starts(batch, candidates[misfits.argsort()[:count]])


def from_these_starts(batch: Batch, chosen: Array) -> list[Iterate | None]:
    """Descend from each of the starts (starts, unknowns), and return None for one without a solution."""
    problem = batch.problem
    if not problem.objective.is_least_squares:
        # Far off, a likelihood may be flat or have no value.
        rough = descend_together(batch, problem.balanced, chosen, ROUGH_DISTANCE)
        chosen = np.array([own.unknowns if own else start for own, start in zip(rough, chosen, strict=True)])
    return descend_together(batch, problem, chosen)
