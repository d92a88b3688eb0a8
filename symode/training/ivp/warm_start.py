"""What a solve of an initial-value problem leaves for the next one, whose parameters differ a little.

All of it is only a first guess. Each window is trained and checked as ever, and so is the global error, so a stale
start costs time and nothing else.
"""

from typing import NamedTuple

import numpy as np

from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.ivp.controller import Accuracy
from symode.training.ivp.stepper import Stepper

# Windows and accuracy are chosen anew once a parameter has moved by this share, or they would never grow lax again.
_NEAR_PARAMETERS = 0.1
# A window is tried again if it starts within this share of its length from the same time, and of its size from the
# same state.
_SAME_PLACE = 1e-3
_NEAR_STATES = 0.2
# One that ended at a crossing is tried this much longer, so that it holds a crossing that comes a little later.
_PAST_CROSSING = 1.04


class EarlierMarch(NamedTuple):
    """The windows of a march, before any defect correction."""

    piecewise: PiecewiseSolution
    # (outputs,): the sizes that the first window was judged by. Where an output starts at zero, rejections found them.
    first_peaks: Array


class EarlierSolve(NamedTuple):
    """The `accuracy` and the `marches` that met `tol`. They were first chosen for these `parameters`."""

    parameters: Array
    tol: float
    accuracy: Accuracy
    marches: tuple[EarlierMarch, ...]

    def suits(self, parameters: Array, tol: float) -> bool:
        """Tell whether a solve of the same model should start from this."""
        return tol == self.tol and np.allclose(parameters, self.parameters, _NEAR_PARAMETERS, 0.0)


class Proposal(NamedTuple):
    """The `length` to try for a next window, and a guess of its `jets` (nodes, jets)."""

    length: float
    jets: Array


class Retracer:
    """Proposes the windows of an earlier march to a stepper, as long as that keeps close to them.

    Switches and events move with the parameters, so windows are counted from the last junction. A stepper that has
    lost the track may find it again at the next one.
    """

    def __init__(self, earlier: PiecewiseSolution, stepper: Stepper) -> None:
        self.earlier = earlier
        self.stepper = stepper
        # The windows with which the stretches between junctions begin, and the count of all.
        self._firsts = [0, *sorted(earlier.junctions), len(earlier.states)]

    def proposal(self) -> Proposal | None:
        """Return the earlier window that began where the stepper stands, moved to its state; None if there is none."""
        window = self._matching_window()
        if window is None:
            return None
        stepper = self.stepper
        jets = to_numpy(self.earlier.jets[window]).copy()
        states = jets[:, : len(stepper.state)]
        shift = stepper.state - to_numpy(self.earlier.states[window])
        if not (np.abs(shift) <= _NEAR_STATES * np.abs(states).max(0)).all():
            return None
        states += shift
        length = abs(self.earlier.edges[window + 1] - self.earlier.edges[window])
        junction = self.earlier.junctions.get(window + 1)
        return Proposal(length if junction is None or junction.guard is None else _PAST_CROSSING * length, jets)

    def _matching_window(self) -> int | None:
        """Find the earlier window that comes as many windows and as long after the same junction as the next one."""
        stepper = self.stepper
        stretch = len(stepper.junctions) - (0 in stepper.junctions)
        if stretch + 1 >= len(self._firsts):
            return None
        first = next(reversed(stepper.junctions), 0)
        earlier_first = self._firsts[stretch]
        window = earlier_first + len(stepper.states) - first
        if window >= self._firsts[stretch + 1]:
            return None
        edges = self.earlier.edges
        lag = (stepper.time - stepper.edges[first]) - (edges[window] - edges[earlier_first])
        return window if abs(lag) < _SAME_PLACE * abs(edges[window + 1] - edges[window]) else None
