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


def unsteadiness(
    system: System, curve: Callable[[Array], Array], times: Array, norm: ErrorNorm, tol: float
) -> Failure | None:
    """Find a variable that moves by more than the tolerance while the clock's time grows by its last factor of e.

    `curve` maps (n,) times to (variables, n), and `times` resolve it.
    """
    for settling in system.settlings:
        shares = np.array([_EARLY, 1 / growth_of(system, settling)])
        last, earlier = curve(settling.end - shares * (settling.end - settling.start)).T
        changes = np.abs(last - earlier) / norm.scales(np.abs(curve(times)).max(axis=1))
        if changes.max() > tol:
            name = system.variables[int(changes.argmax())]
            return failures.NOT_STEADY.format(name=name, duration=settling.duration, longer=100 * settling.duration)
    return None
