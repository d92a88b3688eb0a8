"""One mode on an infinite span, where the coefficients beyond the horizon decide whether it is the one meant."""

import numpy as np

from symode import failures
from symode.failures import Unsolvable
from symode.training.infinite.driver import InfiniteDriver
from symode.training.infinite.horizons import Truncated, truncation_of
from symode.training.infinite.limits import FarEnd, far_ends
from symode.training.spectra.wells import well_beyond

# What holds for an eigenvalue so many times larger, of either sign, and so many times smaller, holds for any.
_FAR_VALUE = 1e6


class BoundStateDriver(InfiniteDriver):
    """Moves the horizon of one mode outward, and past every well in which another could lie."""

    def _is_final(self) -> bool:
        latest = self.solutions[-1]
        # A short span may have raised the eigenvalue into a continuum that its limit lies below.
        unknowns = latest.trained.parameters[0] * np.array([_FAR_VALUE, -_FAR_VALUE, 1 / _FAR_VALUE])
        for end in far_ends(latest):
            if all(_well_beyond(end, unknown) == np.inf for unknown in unknowns):
                raise Unsolvable(failures.IN_CONTINUUM.format(end=end.name))
        return super()._is_final()

    def _unseen_feature(self, settled: Truncated) -> float | None:
        """Return the distance of the farthest well beyond the horizons. Raises Unsolvable if it has no end."""
        farthest = 0.0
        for end in far_ends(settled):
            farthest = max(farthest, _well_beyond(end, settled.trained.parameters[0]) or 0.0)
            if farthest == np.inf:
                raise Unsolvable(failures.IN_CONTINUUM.format(end=end.name))
        return farthest or None


def _well_beyond(end: FarEnd, unknown: float) -> float | None:
    model = end.solution.model
    return well_beyond(end.solution.driver.scheme, unknown, truncation_of(model).centre, model.system.span[end.side])
