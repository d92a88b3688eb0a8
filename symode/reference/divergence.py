"""Where a reference and the curve under test first differ: there the reference may have stepped over something."""

import numpy as np
from numpy.typing import NDArray

from symode.reference.difference import peaks
from symode.reference.result import Guess, Reference
from symode.system.records import Array

# The time is narrowed down by cutting its bracket into so many parts, so many times.
_SUBDIVISIONS = 32
_REFINEMENTS = 8
# Restarts beyond that time, as fractions of the span: steps start short there, and at most quadruple.
_RESTARTS = 0.25 ** np.arange(2, 16)


def first_divergence(reference: Reference, guess: Guess, origin: float, tol: float) -> float | None:
    """Find the time nearest to the origin from which the two differ by more than `tol`, if there is one."""
    # Not the ends of steps, where the two may be on either side of a jump.
    times = np.union1d((reference.times[1:] + reference.times[:-1]) / 2, reference.span)
    bound = (tol + reference.accuracy) * reference.norm.scales(peaks(reference(times)))[:, None]

    def differ(times: Array) -> NDArray[np.bool_]:
        return np.asarray((np.abs(guess(times, 0) - reference(times)) > bound).any(axis=0))

    differing = times[differ(times)]
    if not differing.size:
        return None
    # The two agree at `near` and differ at `far`.
    far = differing[np.abs(differing - origin).argmin()]
    between = times[(times - origin) * (far - times) > 0]
    near = between[np.abs(between - far).argmin()] if between.size else origin
    for _ in range(_REFINEMENTS):
        times = np.linspace(near, far, _SUBDIVISIONS)
        first = 1 + np.append(differ(times[1:-1]), True).argmax()
        near, far = times[first - 1], times[first]
    return float(far)


def restarts_after(time: float, origin: float, span: tuple[float, float]) -> Array:
    """Return breakpoints that make a solver look closely at what begins at this time."""
    times = time + np.sign(time - origin) * (span[1] - span[0]) * _RESTARTS
    return np.asarray(times[(times > span[0]) & (times < span[1])])
