"""A step that is longer than a varying delay, and so needs its own result: it is repeated until that settles."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from symode.reference.result import GaveUp
from symode.reference.trajectory import Trajectory
from symode.system.records import Array

# A step that has not settled after so many repeats is halved, at most so often.
_REPEATS = 10
_HALVINGS = 30


def overlapping_step(solver: Any, trajectory: Trajectory, time_offset: float) -> Any:
    """Return a copy of a DOP853 or Radau solver, one step further. Its clock shows the time less `time_offset`."""
    # Euler's method gives the first guess, and each repeat the next.
    guesses: list[Callable[[float], Array]] = [lambda reading: solver.y + (reading - solver.t) * solver.f]
    trajectory.guess = lambda time: guesses[-1](time - time_offset)
    step = solver.h_abs
    for _ in range(_HALVINGS):
        previous = None
        for _ in range(_REPEATS):
            trial = copy.copy(solver)
            trial.h_abs = step
            trajectory.overlaps = False
            trial.step()
            if trial.status == "failed" or not trajectory.overlaps:
                return trial
            interpolant = trial.dense_output()
            guesses.append(interpolant)
            allowed = solver.atol + solver.rtol * np.abs(trial.y)
            if previous is not None and (np.abs(trial.y - previous(trial.t)) <= allowed).all():
                return trial
            previous = interpolant
            step = trial.step_size
        step /= 2
    raise GaveUp("a step within a delay does not settle")
