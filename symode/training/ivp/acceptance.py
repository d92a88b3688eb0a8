"""What an accurate window may still have missed: a crossing, a pulse or its echo, a growing mode, a domain's edge."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from symode.system.records import Array
from symode.training.collocation.scheme import Scheme
from symode.training.collocation.stability import FOLDS_PER_NODE, rates
from symode.training.events.detection import GuardCrossing, Guards
from symode.training.events.features import AT_END, Domain, WindowScan, pulse_suspects
from symode.training.ivp.controller import Accuracy


class Acceptance(NamedTuple):
    """The window is unsound and must be shorter; or it should end at `position`, where `finding` may apply."""

    sound: bool
    position: float | None = None
    finding: GuardCrossing | None = None


CLEAR, UNSOUND = Acceptance(True), Acceptance(False)


class AcceptanceChecks:
    def __init__(self, scheme: Scheme, accuracy: Accuracy, delays: list[float]) -> None:
        self.scheme, self.accuracy, self.delays = scheme, accuracy, delays
        self.guards, self.domain = Guards(scheme, accuracy.tolerance), Domain(scheme, accuracy.tolerance)

    def inspect(
        self, start: Array, x: Array, length: float, minimal: bool, scan_window: Callable[[], WindowScan]
    ) -> Acceptance:
        """Look at a window with these columns at its start and its nodes. A `minimal` one cannot be made shorter."""
        scheme, lowered, sight = self.scheme, self.scheme.lowered, CLEAR
        watched = lowered.pulses and not minimal
        suspects = pulse_suspects(scheme, torch.from_numpy(np.concatenate([start, x]))) if watched else None
        if lowered.guards or (suspects is not None and suspects.any()):
            scan = scan_window()
            if lowered.guards:
                resolved, finding = self.guards.inspect(scan)
                sight = Acceptance(resolved or minimal, finding and finding.position, finding)
            # Past a crossing the window holds no solution, so it is judged only once it is cut there.
            if not sight.sound or (sight.position is not None and sight.position < AT_END):
                return sight
            if suspects is not None and (position := scan.pulse(suspects)) is not None:
                return Acceptance(abs(position) < AT_END, position)
        if self.delays and not minimal and scan_window().misses_echo(x, self.delays, self.accuracy.tolerance):
            return UNSOUND
        if self.accuracy.cautious:
            points = x[1::3] if scheme.dense else x[-1:]
            if rates(scheme, points, np.full(len(points), length))[0].max() > FOLDS_PER_NODE * scheme.n_nodes:
                return UNSOUND
        return sight if self.domain.holds(x) else UNSOUND
