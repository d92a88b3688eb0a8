"""Checks that can reject or cut a window whose local error is acceptable.

It may still hide a crossing, a pulse, a pulse that a delay brings back, a growing mode, or the edge of a domain.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from symode.system.records import Array
from symode.training.collocation.scheme import Scheme
from symode.training.collocation.stability import longest_window
from symode.training.events.delays import LaggedTimes
from symode.training.events.features import AT_END, Domain, WindowScan, pulse_suspects
from symode.training.events.locator import EventLocator, GuardReport
from symode.training.ivp.controller import Accuracy


class Acceptance(NamedTuple):
    """The result of the checks."""

    # A window that is not sound must be made shorter.
    sound: bool
    # The position s at which the window should end instead, at a crossing or a pulse.
    cut: float | None = None
    # What the guards do in the window; None if there are none, or if the cut is for a pulse.
    guards: GuardReport | None = None


ACCEPTED = Acceptance(True)
REJECTED = Acceptance(False)


class AcceptanceChecks:
    """The checks for the windows of one march."""

    def __init__(self, scheme: Scheme, accuracy: Accuracy, locator: EventLocator, delays: list[float]) -> None:
        self.scheme = scheme
        self.accuracy = accuracy
        self.locator = locator
        self.delays = delays
        self._has_lags = bool(scheme.model.system.lags)
        self.domain = Domain(scheme, accuracy.tolerance)

    def inspect(
        self, start: Array, x: Array, length: float, minimal: bool, scan: Callable[[], WindowScan]
    ) -> Acceptance:
        """Check a window with the columns `start` (1, columns) at its start and `x` (nodes, columns) at its nodes.

        A `minimal` window cannot be made shorter. `scan` gives the view between its nodes.
        """
        lowered = self.scheme.lowered
        acceptance = ACCEPTED
        if lowered.guards or self._has_lags:
            scan = cache(scan)
        if lowered.guards:
            report = self.locator.inspect(scan())
            cut = None if report.crossing is None else report.crossing.position
            acceptance = Acceptance(report.resolved or minimal, cut, report)
            # Past a crossing the window holds no solution, so it is judged only once it is cut there.
            if not acceptance.sound or (cut is not None and cut < AT_END):
                return acceptance

        if lowered.pulses:
            suspects = pulse_suspects(self.scheme, np.concatenate([start, x]))
            if np.count_nonzero(suspects):
                if minimal and scan().passes_pole(suspects):
                    return REJECTED
                if not minimal and (pulse := scan().pulse(suspects)) is not None:
                    return Acceptance(abs(pulse) < AT_END, pulse)
        if self._has_lags and not minimal:
            view = scan()
            edges = LaggedTimes(view).edge_positions() if lowered.varying_delays else view.delayed_edges(self.delays)
            if view.misses_delayed_feature(x, edges, self.accuracy.tolerance):
                return REJECTED
        if self.accuracy.cautious and not minimal and self._misses_mode(x, length):
            return REJECTED
        return acceptance if self.domain.holds(x) else REJECTED

    def _misses_mode(self, x: Array, length: float) -> bool:
        """Return whether the window is too long to follow a mode of the linearised equations."""
        scheme = self.scheme
        points = x[1::3] if scheme.dense else x[-1:]
        return abs(length) > longest_window(scheme, points, length)
