"""Whether other solutions leave from the same start, or from a singular point on the way.

No residual shows that, and no linearised error either.
"""

from functools import lru_cache

import numpy as np
import sympy as sp
import torch

from symode.compiler.analysis.singular_times import singular_times
from symode.compiler.model import Model
from symode.compiler.runtime.dynamics import dynamics_of
from symode.compiler.runtime.lowered import Lowered, Table
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.sampling import Sampler
from symode.training.collocation.scheme import Scheme
from symode.training.collocation.stability import vanishing_mode
from symode.training.events.features import WindowScan
from symode.training.ivp.branch import Branch
from symode.training.ivp.controller import Accuracy
from symode.training.ivp.marching import March
from symode.training.outcome import Budget

# How far the start is moved, relative to itself or, where it is zero, twice over relative to the solution.
_NUDGE = 1e-15
# The nearer to 1 the power of a root, the smaller a nudge must be for the other solution to outgrow it.
_SMALLER_NUDGES = (1e-30, 1e-60, 1e-120)
# A gap that keeps this share of its size, when the nudge is squared, does not come from the nudge.
_KEPT = 0.1
# A departure that would grow by so many e-folds over the rest of the span does so for want of a finite slope.
_NO_SLOPE = 1e6
# Roots that differ by less than this share are one, as far as Newton's method can tell.
_DOUBLE_ROOT = 1e-6
# The position s in the first window at which a singular start is examined.
_NEAR_START = -1 + 1e-6
# A singular point on the way is examined from this share of the march beyond it.
_PAST_SINGULAR = 1e-8


@lru_cache(maxsize=8)
def _holds_time(model: Model) -> bool:
    return any(equation.has(model.system.time) for equation in model.equations)


def _singular_start(scheme: Scheme, x: Array) -> bool:
    """Tell whether the equations are singular at the time of the columns `x` (1, columns), whatever the state."""
    model = scheme.model
    if model.origin is None or not _holds_time(model):
        return False
    if not model.system.lags:
        # One state at which they are regular settles it.
        table = scheme.lowered.equations.table(x)[0]
        leading = table[:, 1:][:, model.layout.highest]
        if np.isfinite(table).all() and leading.any(0).all() and leading.any(1).all():
            return False
    return dynamics_of(model).singular_at(model.origin)


@lru_cache(maxsize=8)
def _open_powers(lowered: Lowered) -> Table:
    """Return the table of the bases of the powers whose exponents are no numbers, and then of those exponents."""
    powers = [power for power in sp.Tuple(*lowered.model.equations).atoms(sp.Pow) if not power.exp.is_number]
    return lowered.table([power.args[side] for side in (0, 1) for power in powers])


def _takes_root_of_zero(lowered: Lowered, x: torch.Tensor) -> bool:
    """Tell whether the equations do so at the columns `x` (1, columns)."""
    if lowered.radicands and not to_numpy(lowered.radicand_table(x)).all():
        return True
    bases, exponents = to_numpy(_open_powers(lowered)(x)).reshape(2, -1)
    return bool(((bases == 0) & (exponents > 0) & (exponents < 1)).any())


def branching_time(scheme: Scheme, parameters: Array, piecewise: PiecewiseSolution) -> float | None:
    """Find a singular point on the way at which other solutions branch off, as C x^4 do in x y' = 4 y.

    They count if they have no kink there: their highest derivatives must vanish too.
    """
    if not _holds_time(scheme.model):
        return None
    edges = piecewise.edges
    direction = int(np.sign(edges[-1] - edges[0])) or 1
    distance = _PAST_SINGULAR * (edges[-1] - edges[0])
    for time in singular_times(scheme.model, parameters)[::direction]:
        window = int(np.searchsorted(direction * edges, direction * (time + distance))) - 1
        if 0 <= window < len(edges) - 1:
            position = 2 * (time + distance - edges[window]) / (edges[window + 1] - edges[window]) - 1
            x = WindowScan(scheme, piecewise, window, parameters).at(np.array([position]))
            if vanishing_mode(scheme, to_numpy(x), distance, least=1.0):
                return time
    return None


@lru_cache(maxsize=8)
def _has_only_mild_roots(model: Model) -> bool:
    """Tell whether every fractional power is above the first, as with most Hill coefficients, and so has a slope."""
    powers = sp.Tuple(*model.equations).atoms(sp.Pow)
    exponents = [power.exp for power in powers if not power.base.is_number]
    return all(exponent.is_Integer or (exponent.is_Number and exponent > 1) for exponent in exponents)


def _is_regular(scheme: Scheme, x: Array) -> bool:
    """Tell whether the equations determine the highest derivatives smoothly, at the columns `x` (1, columns)."""
    table = scheme.lowered.equations.table(x)[0]
    leading = table[:, 1:][:, scheme.model.layout.highest]
    return bool(np.isfinite(table).all() and np.linalg.slogdet(leading).sign)


def _may_lack_slope(scheme: Scheme, x: Array) -> bool:
    """Tell whether Picard's theorem may fail at the columns `x` (1, columns), for a root of zero."""
    model, lowered = scheme.model, scheme.lowered
    if not (lowered.radicands or lowered.pulses) or not _takes_root_of_zero(lowered, torch.from_numpy(x)):
        return False
    is_plain = not model.switches and dynamics_of(model).linear
    return not (is_plain and _has_only_mild_roots(model) and _is_regular(scheme, x))


def rests_on_a_root(scheme: Scheme, parameters: Array, piecewise: PiecewiseSolution, tol: float) -> float | None:
    """Find a time at which a state rests at a zero that other solutions leave, as in y' = sqrt(|y|).

    Its rate is zero there, and the slightest departure would grow at a rate without bound.
    """
    lowered = scheme.lowered
    if not lowered.radicands:
        return None
    sizes = np.abs(to_numpy(piecewise.jets)[..., : scheme.n_states]).max(1)
    is_at_rest = sizes < tol * np.maximum.accumulate(sizes)
    under_roots = sp.Tuple(*lowered.radicands).free_symbols
    states = [state for state in np.flatnonzero(is_at_rest.any(0)) if scheme.model.states[state] in under_roots]
    if not states:
        return None

    dynamics = dynamics_of(scheme.model)
    nodes = Sampler.nodes(scheme, piecewise.edges)
    x = to_numpy(nodes.columns(piecewise, parameters)).T
    remaining = piecewise.edges[-1] - nodes.times
    is_left = np.zeros(len(remaining), bool)
    for state in states:
        resting = np.flatnonzero(is_at_rest[nodes.windows, state])
        least = _NUDGE**2 * sizes[:, state].max()
        # At zero, and to either side of it by no less than the curve itself is.
        values = np.array([0 * resting, np.maximum(x[state, resting], least), np.minimum(x[state, resting], -least)])
        points = x[:, np.tile(resting, 3)]
        points[state] = values.ravel()
        dynamics.settle(points)
        rates = points[scheme.successor[state]].reshape(3, -1)
        is_left[resting] |= (rates[0] == 0) & (rates[1:] / values[1:] * remaining[resting] > _NO_SLOPE).any(0)
    return float(nodes.times[is_left.argmax()]) if is_left.any() else None


def _starts_on_double_root(scheme: Scheme, x: Array, piecewise: PiecewiseSolution, accuracy: Accuracy) -> bool:
    """Tell whether two roots for the highest derivatives meet at the start `x` (1, columns), as in y'^2 = y at 0."""
    if dynamics_of(scheme.model).linear:
        return False
    highest = scheme.model.layout.highest
    sizes = np.abs(to_numpy(piecewise.jets)[..., highest]).max((0, 1))
    change = np.zeros_like(x)
    change[:, highest] = _DOUBLE_ROOT * np.abs(x[:, highest]) + _DOUBLE_ROOT**2 * np.where(sizes > 0, sizes, 1.0)
    return Branch(scheme, accuracy).folds(x + change, x - change)


def branches(
    scheme: Scheme,
    parameters: Array,
    start: Array,
    piecewise: PiecewiseSolution,
    accuracy: Accuracy,
    tol: float,
    budget: Budget,
) -> bool:
    """Tell whether `piecewise`, marched from the jets `start`, is only one of many solutions."""
    origin, end = piecewise.edges[0], piecewise.edges[-1]
    assert piecewise.modes is not None
    x = np.append(start, scheme.known(np.array(origin), parameters, piecewise.modes[0]))[None]
    if _singular_start(scheme, x):
        scan = WindowScan(scheme, piecewise, 0, parameters)
        if vanishing_mode(scheme, to_numpy(scan.at(np.array([_NEAR_START]))), scan.time(_NEAR_START) - origin):
            return True
    if scheme.model.system.lags:
        return False
    if _starts_on_double_root(scheme, x, piecewise, accuracy):
        return True
    if not _may_lack_slope(scheme, x):
        return False

    # A root of zero has no slope to linearise, so the march is repeated from starts just to either side.
    jets = to_numpy(piecewise.jets)
    sizes = np.abs(jets).max((0, 1))
    scales = np.where(sizes > 0, sizes, sizes.max() or 1.0)

    def gaps_after(nudge: float) -> Array:
        """Return how far each variable ends from the curve, relative to its scale; zeros if the march fails."""
        moved = start + nudge * np.where(start, np.abs(start), abs(nudge) * scales)
        march = March(scheme, parameters, moved, (origin, end), accuracy)
        list(march.windows(budget))
        gaps = np.abs(march.last_columns[0, : scheme.n_jets] - jets[-1, -1]) / scales
        return np.where(march.failure is None, gaps[scheme.values], 0.0)

    for sign in (1, -1):
        gaps = gaps_after(sign * _NUDGE)
        if gaps.max() > 10 * max(tol, accuracy.tolerance):
            return True
        # A variable that stays at zero has no scale. Another solution shows as a gap that a smaller nudge leaves too.
        is_left = (sizes[scheme.values] == 0) & (gaps > _NUDGE**2)
        if not is_left.any():
            continue
        for nudge in _SMALLER_NUDGES:
            smaller_gaps = gaps_after(sign * nudge)
            if (smaller_gaps > _KEPT * gaps)[is_left].any():
                return True
            gaps = smaller_gaps
    return False
