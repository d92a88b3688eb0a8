"""The axis of time that a solution's panels share."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from symode.results.curve import Curve
from symode.results.plotting.style import HIDDEN_SHARE, literal, thinned, tick_times
from symode.system.records import Array

_LOGARITHMIC_TIMES = 2000


@dataclass(frozen=True)
class Timeline:
    """The axis's name and scale, and the times at which curves are drawn along it."""

    name: str
    times: Array
    logarithmic: bool = False

    def apply(self, axes: Axes, ticks: int | None = None) -> None:
        """Make this the horizontal axis of `axes`, with at most about `ticks` labels."""
        axes.set(xlabel=literal(self.name), xscale="log" if self.logarithmic else "linear")
        if not self.logarithmic:
            tick_times(axes, self.times[0], self.times[-1], ticks)
        if self.times[0] < self.times[-1]:
            axes.set_xlim(self.times[0], self.times[-1])


def timeline_of(curve: Curve, *others: Curve) -> Timeline:
    """Choose a curve's axis, with times that resolve the `others` too.

    It is logarithmic where half of the change happens in the first sliver of the span.
    """
    times = curve.times(*(other.times() for other in others))
    start, end = curve.shown
    linear = Timeline(str(curve.system.time), thinned(times))
    if len(times) < 2 or not 0 <= start < HIDDEN_SHARE * end:
        return linear
    with np.errstate(all="ignore"):
        values = curve(times)
        relative_steps = np.abs(np.diff(values)) / np.abs(values).max(axis=1, keepdims=True)
        change = np.cumsum(np.nan_to_num(relative_steps).sum(axis=0))

    def time_of_share(share: float) -> float:
        return float(times[1:][np.searchsorted(change, share * change[-1])])

    if not change[-1] > 0 or time_of_share(0.5) > HIDDEN_SHARE * end:
        return linear
    # Start a decade before the change begins to show.
    first = max(start, time_of_share(HIDDEN_SHARE) / 10)
    return Timeline(linear.name, np.geomspace(first, end, _LOGARITHMIC_TIMES), logarithmic=True)
