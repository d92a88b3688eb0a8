"""How short a window may be, and what a march does when even that is too long.

There are two ways on. A few inaccurate windows may be forced through, which passes an integrable singularity. Or, where
the equations do not need the exact time, windows go below the resolution of the time axis, which passes a steep front.
"""

import numpy as np

from symode.training.ivp.stepper import RESOLUTION, Step, Stepper

# At time zero the axis has no limit of its own, and the shortest window is this share of the span.
_SHORTEST_AT_ZERO = 1e-80
# So many of the shortest windows in a row may be inaccurate, and so many may leave a guard unresolved.
_MOST_FORCED = 3
_MOST_UNRESOLVED = 30
# Below the resolution, a window may be this much shorter than the one before.
_DEEPEST = 1e-30
# So many windows in a row may lie below the resolution; more if a trigger may yet end what looks like a blow-up.
_MOST_BELOW = 60
_MOST_BELOW_WITH_TRIGGERS = 600
# The equations do not need the exact time if its resolution changes them by less than this share of their terms.
_STEADY = 1e-7


class ShortestWindow:
    """The least length of the next window of a stepper."""

    def __init__(self, stepper: Stepper, span: float) -> None:
        self.stepper = stepper
        self._at_zero = _SHORTEST_AT_ZERO * span
        self._most_below = _MOST_BELOW_WITH_TRIGGERS if stepper.scheme.lowered.guard_positions else _MOST_BELOW
        self._forced = 0
        self._unresolved = 0
        # While the march is below the resolution: the number of windows that it had before, and the least length.
        self._below_since: int | None = None
        self._least_length = 0.0

    @property
    def resolution(self) -> float:
        """The least distance between edges at the present time."""
        return max(RESOLUTION * abs(self.stepper.time), self._at_zero)

    @property
    def length(self) -> float:
        """The least length of the next window."""
        return self.resolution if self._below_since is None else self._least_length

    @property
    def below_resolution(self) -> bool:
        """Whether windows are at present shorter than the time axis resolves."""
        return self._below_since is not None

    @property
    def may_force(self) -> bool:
        """Whether the next window may be inaccurate, if it is minimal."""
        return self._forced < _MOST_FORCED

    def is_minimal(self, step: Step) -> bool:
        """Return whether a step is as short as can be."""
        return abs(step.length) <= 2 * self.length

    def can_go_below(self) -> bool:
        """Return whether the march could go below the resolution from here."""
        stepper = self.stepper
        if self._below_since is not None or not stepper.exact_lengths or self.resolution == self._at_zero:
            return False
        scheme = stepper.scheme
        x = stepper.last_columns.repeat(2, 0)
        times = stepper.time + np.array([0.0, self.resolution])
        x[:, scheme.model.layout.known] = scheme.known(times, stepper.parameters, stepper.modes)
        values, magnitudes = scheme.lowered.equations.with_magnitudes(x)
        return bool((np.abs(values[1] - values[0]) <= _STEADY * magnitudes[0]).all())

    def go_below(self) -> bool:
        """Go below the resolution, and return whether that is possible."""
        if not self.can_go_below():
            return False
        self._below_since = len(self.stepper.states)
        self._least_length = _DEEPEST * self.resolution
        return True

    def allows_more_after(self, step: Step, forced: bool, unresolved: bool) -> bool:
        """Take note of an accepted window, and return whether the march may go on."""
        self._forced = self._forced + 1 if forced else 0
        self._unresolved = self._unresolved + 1 if unresolved else 0
        if self._below_since is not None:
            self._least_length = max(_DEEPEST * abs(step.length), np.finfo(float).tiny)
            if abs(step.length) > 2 * self.resolution:
                self._below_since = None
            elif len(self.stepper.states) > self._below_since + self._most_below:
                return False
        return self._unresolved <= _MOST_UNRESOLVED

    def retreat(self) -> None:
        """Give up the windows below the resolution, which have led nowhere."""
        if self._below_since is not None:
            self.stepper.truncate(self._below_since)
