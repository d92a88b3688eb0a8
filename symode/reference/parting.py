"""Where a reference and the curve under test part ways: there the reference may have stepped over something."""

import numpy as np
from numpy.typing import NDArray

from symode.reference.result import Guess, Reference, magnitudes
from symode.system.records import Array

_SUBDIVISIONS, _REFINEMENTS = 32, 8
# Restarts beyond the parting, as fractions of the span: steps start short there, and at most quadruple.
_LADDER = 0.25 ** np.arange(2, 16)


def parting(reference: Reference, guess: Guess, origin: float, tol: float) -> float | None:
    """The time nearest to the origin from which the two differ by more than `tol`, if there is one."""
    # Not the ends of steps, where the two may be on either side of a jump.
    times = np.union1d((reference.times[1:] + reference.times[:-1]) / 2, reference.span)
    bound = (tol + reference.accuracy) * magnitudes(reference(times))

    def apart(times: Array) -> NDArray[np.bool_]:
        return np.asarray((np.abs(guess(times, 0) - reference(times)) > bound).any(axis=0))

    differing = times[apart(times)]
    if not differing.size:
        return None
    far = differing[np.abs(differing - origin).argmin()]
    between = times[(times - origin) * (far - times) > 0]
    near = between[np.abs(between - far).argmin()] if between.size else origin
    for _ in range(_REFINEMENTS):
        times = np.linspace(near, far, _SUBDIVISIONS)
        first = 1 + np.append(apart(times[1:-1]), True).argmax()
        near, far = times[first - 1], times[first]
    return float(far)


def restarts(time: float, origin: float, span: tuple[float, float]) -> Array:
    """Landmarks that make a solver look closely at what begins at this time."""
    times = time + np.sign(time - origin) * (span[1] - span[0]) * _LADDER
    return np.asarray(times[(times > span[0]) & (times < span[1])])
