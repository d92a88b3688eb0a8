"""The check that a solution has come to rest wherever `steady:` says that it has."""

from collections.abc import Callable

import numpy as np

from symode import failures
from symode.compiler.passes.steady import growth_of
from symode.failures import Failure
from symode.norm import ErrorNorm
from symode.system.records import Array, System

# The last value is taken this share of the interval early, before any event at its end.
_EARLY = 1e-9
# A steady drift moves e times as far in each factor of e. It counts down to this share of the tolerance.
_SPEEDING_UP = 2.0
_FAINTEST_DRIFT = 1e-3


def unsteadiness(
    system: System, curve: Callable[[Array], Array], times: Array, norm: ErrorNorm, tol: float
) -> Failure | None:
    """Find a variable that still moves, or drifts, while the clock's time grows by its last factor of e.

    `curve` maps (n,) times to (variables, n), and `times` resolve it.
    """
    for settling in system.settlings:
        shares = _EARLY + np.arange(3) / growth_of(system, settling)
        values = curve(settling.end - shares * (settling.end - settling.start))
        last, previous = np.abs(np.diff(values)).T / norm.scales(np.abs(curve(times)).max(axis=1))
        is_moving = (last > tol) | ((last > _FAINTEST_DRIFT * tol) & (last > _SPEEDING_UP * previous))
        if is_moving.any():
            name = system.variables[int((last * is_moving).argmax())]
            return failures.NOT_STEADY.format(name=name, duration=settling.duration, longer=100 * settling.duration)
    return None
