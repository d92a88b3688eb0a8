"""What an integral to infinity still gains beyond the horizon, where some of its terms fall as a low power.

Such terms may be tiny beside the others up to any horizon that those need, and yet diverge. So they are judged alone.
"""

import numpy as np
import sympy as sp

from symode.system.records import Array, Formula, Sample
from symode.training.empty_cells import ErrorBounds, sample_expressions
from symode.training.infinite.horizons import truncation_of
from symode.training.values import Readout

# The terms are integrated over the last so many doublings of the distance, each by Gauss's rule.
_DOUBLINGS = 3
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
# A term is slow if each doubling adds more than this share of what the last did. From the second on, it diverges.
_SLOW = 0.8
_UNDIMINISHED = 0.99
# Terms fall as a power if those shares agree to this much, and the terms are this many times their error.
_STEADY = 0.05
_SIGNIFICANT = 10.0


def remainder_error(readout: Readout, formula: Formula, bounds: ErrorBounds) -> float:
    """Return the error that a formula has from the slow terms of its integrals; inf if one of them diverges."""
    remainders = np.array([_remainder(readout, sample, bounds) for sample in formula.samples])
    if not remainders.any() or np.isinf(remainders).any():
        return float(remainders.sum())
    numbers = np.array([*(readout.rule(sample).total for sample in formula.samples), *readout.parameters])
    moves = np.diag(remainders) @ np.eye(len(remainders), len(numbers))
    values = readout.at_samples(formula, np.vstack([numbers, numbers + moves]))
    return float(np.nan_to_num(np.abs(values[1:] - values[0]).sum(), nan=np.inf, posinf=np.inf))


def _remainder(readout: Readout, sample: Sample, bounds: ErrorBounds) -> float:
    """Sum the magnitudes of what a sample gains beyond each horizon that it reaches."""
    if sample.end is None:
        return 0.0
    ends = [float(readout.times[-1 if limit > 0 else 0]) for limit in (sample.start, sample.end) if np.isinf(limit)]
    return sum(_beyond(readout, sample.expression, end, bounds) for end in ends)


def _beyond(readout: Readout, integrand: sp.Expr, end: float, bounds: ErrorBounds) -> float:
    """Sum the geometric series that the slow terms make over doublings beyond one end, if they make one."""
    centre = truncation_of(readout.model).centre
    halves = (end - centre) * 0.5 ** np.arange(_DOUBLINGS + 1, 1, -1)
    times = centre + np.outer(halves, 3 + _NODES).ravel()

    def by_doubling(values: Array) -> Array:
        """Integrate values (..., times) over each doubling, as (..., doublings)."""
        return np.asarray(values.reshape(*values.shape[:-1], _DOUBLINGS, -1) @ _WEIGHTS * np.abs(halves))

    terms = sp.Add.make_args(sp.expand_mul(integrand, deep=False))
    sizes = by_doubling(np.abs(readout.along(terms, times)))
    slow = sp.Add(*(term for term, size in zip(terms, sizes, strict=True) if size[-1] > _SLOW * size[-2]))
    if slow == 0:
        return 0.0
    found = sample_expressions(readout.model, [slow], readout.parameters, readout.curve, bounds, times)
    gains = by_doubling(found.values[:, 0])
    ratios = gains[1:] / gains[:-1]
    is_significant = (np.abs(gains) > _SIGNIFICANT * by_doubling(found.errors[:, 0])).all()
    if not (is_significant and np.ptp(ratios) < _STEADY * ratios.min()):
        return 0.0
    return float(abs(gains[-1]) * ratios[-1] / (1 - ratios[-1])) if ratios[-1] < _UNDIMINISHED else np.inf
