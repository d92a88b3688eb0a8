"""What an accurate window may still have missed: a crossing, a pulse or its echo, a growing mode, a domain's edge."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from symode.problem.system import Array
from symode.training.chains.collocation import Collocation
from symode.training.chains.scanning import AT_END, Domain, Scan, pulse_suspects
from symode.training.chains.stability import FOLDS_PER_NODE, rates
from symode.training.initial.control import Accuracy
from symode.training.initial.guards import Finding, Guards


class Sight(NamedTuple):
    """The window is unsound and must be shorter; or it should end at `position`, where `finding` may apply."""

    sound: bool
    position: float | None = None
    finding: Finding | None = None


CLEAR, UNSOUND = Sight(True), Sight(False)


class Lookout:
    def __init__(self, grid: Collocation, accuracy: Accuracy, delays: list[float]) -> None:
        self.grid, self.accuracy, self.delays = grid, accuracy, delays
        self.guards, self.domain = Guards(grid, accuracy.tolerance), Domain(grid, accuracy.tolerance)

    def inspect(self, start: Array, x: Array, length: float, minimal: bool, scan_window: Callable[[], Scan]) -> Sight:
        """Look at a window with these columns at its start and its nodes. A `minimal` one cannot be made shorter."""
        grid, lowered, sight = self.grid, self.grid.lowered, CLEAR
        watched = lowered.pulses and not minimal
        suspects = pulse_suspects(grid, torch.from_numpy(np.concatenate([start, x]))) if watched else None
        if lowered.guards or (suspects is not None and suspects.any()):
            scan = scan_window()
            if lowered.guards:
                resolved, finding = self.guards.inspect(scan)
                sight = Sight(resolved or minimal, finding and finding.position, finding)
            # Past a crossing the window holds no solution, so it is judged only once it is cut there.
            if not sight.sound or (sight.position is not None and sight.position < AT_END):
                return sight
            if suspects is not None and (position := scan.pulse(suspects)) is not None:
                return Sight(abs(position) < AT_END, position)
        if self.delays and not minimal and scan_window().misses_echo(x, self.delays, self.accuracy.tolerance):
            return UNSOUND
        if self.accuracy.cautious:
            points = x[1::3] if grid.dense else x[-1:]
            if rates(grid, points, np.full(len(points), length))[0].max() > FOLDS_PER_NODE * grid.n_nodes:
                return UNSOUND
        return sight if self.domain.holds(x) else UNSOUND
