"""The modes of the linearised equations, with their coefficients frozen at points of a curve.

Without delays the modes' rates are the eigenvalues of the Jacobian; with delays, the characteristic roots. Throughout,
`x` is (points, columns), and a rate is multiplied by a signed length of time: its real part is then a growth in
e-folds, and its imaginary part a rotation in radians.
"""

from functools import cache

import numpy as np
import torch
from numpy.polynomial import legendre
from numpy.typing import NDArray

from symode.system.records import Array
from symode.training.arrays import Indices, Mask, to_numpy
from symode.training.collocation.linear_systems import solve_dense
from symode.training.collocation.scheme import Scheme
from symode.training.collocation.sparse_bounds import sparse_bounds

Rates = NDArray[np.complex128]

# From this many states on, eigenvalues cost more than a window does, and cheap bounds are tried first.
MANY_STATES = 40
# From this many states on, it pays to look for a second-order form. Entries that agree to this share are symmetric.
_HALVED_FROM = 6
_SYMMETRIC = 1e-13
# `slow_rates` are found around the first of these, up to the second. It passes over windows this short beside the span,
# which lie in the singular start.
_SHIFT = 2.7
_FASTEST = 1e7
_BRIEF = 1e-6
# A delay is replaced by this many states, or half as many where there are more delays than that.
_DELAY_STAGES = 8
# A delay that vanishes counts as this share of the span.
_VANISHED = 1e-7
# The phases that are tried for a mode that turns too often within a delay for those states to follow.
_PHASES = np.array([1, 1j, -1, -1j])


def jet_derivatives(scheme: Scheme, x: Array) -> Array:
    """Differentiate the jets by the states and the lags, along the equations: (points, jets, states + lags)."""
    layout = scheme.model.layout
    partials = scheme.lowered.equations.linearise(x)[1]
    leading = partials[..., layout.highest]
    others = np.concatenate([partials[..., layout.states], partials[..., layout.lags]], 2)

    derivatives = np.empty((len(x), scheme.n_jets, others.shape[2]))
    derivatives[:, layout.states] = np.eye(scheme.n_states, others.shape[2])
    derivatives[:, layout.highest] = -_solved(leading, others)
    # Where the equations are singular, they say nothing of the highest derivatives.
    derivatives[~np.isfinite(derivatives)] = 0.0
    return derivatives


def _solved(matrices: Array, right: Array) -> Array:
    """Solve with each of the matrices (points, n, n). A solution is not finite where its matrix is singular."""
    diagonals = matrices.diagonal(0, 1, 2)
    if np.count_nonzero(matrices) == np.count_nonzero(diagonals) == diagonals.size:
        return right / diagonals[..., None]
    regular = np.isfinite(np.linalg.slogdet(matrices).logabsdet)
    solutions = np.full(right.shape, np.nan)
    solutions[regular] = np.linalg.solve(matrices[regular], right[regular])
    return solutions


def jacobians(scheme: Scheme, x: Array) -> Array:
    """Return the Jacobians (points, states, states) of the equations as a first-order system, with the lags fixed."""
    return jet_derivatives(scheme, x)[:, scheme.successor, : scheme.n_states]


def exact_rates(scheme: Scheme, x: Array, lengths: Array, resting: Mask) -> Rates:
    """Return the rates of all modes, (points, modes), but for those of the `resting` variables (points, variables)."""
    derivatives = jet_derivatives(scheme, x) * ~resting[:, scheme.owner, None]
    if scheme.model.system.lags:
        return _characteristic_roots(scheme, x, derivatives) * lengths[:, None]
    if scheme.n_states >= _HALVED_FROM and set(scheme.model.orders) == {2}:
        by_positions, by_velocities = (derivatives[:, scheme.n_states :, first::2] for first in (0, 1))
        if not by_velocities.any():
            return _undamped_rates(by_positions) * lengths[:, None]
    return _eigenvalues(derivatives[:, scheme.successor]) * lengths[:, None]


def _undamped_rates(matrices: Array) -> Rates:
    """Return the rates (points, 2n) of y'' = K y, which are the square roots of the eigenvalues of K (points, n, n)."""
    is_symmetric = (np.abs(matrices - matrices.mT) <= _SYMMETRIC * np.abs(matrices)).all()
    roots = np.sqrt(np.linalg.eigvalsh(matrices) + 0j if is_symmetric else _eigenvalues(matrices))
    return np.hstack([roots, -roots])


def slow_rates(scheme: Scheme, x: Array, lengths: Array, resting: Mask) -> Rates:
    """Return `exact_rates` for the modes that are not vastly faster than a window, and zero for the others.

    The hidden variables of a singular kernel decay at rates so far apart that the Jacobian's rounding hides the slow
    ones. So the equations are kept implicit, and the eigenvalues are those of a shifted inverse.
    """
    layout = scheme.model.layout
    n_states = scheme.n_states
    n_jets = scheme.n_jets
    delays, stages = _delays(scheme, x) if scheme.model.system.lags else (np.zeros((0, 1)), 0)
    lines = [_delay_line(stages) / delay for delay in delays[:, 0]]
    size = n_jets + sum(len(line) for line in lines)
    # The unknowns are the jets and the delay lines. The equations stand in the rows of the highest derivatives.
    dynamic = np.append(np.arange(n_states), np.arange(n_jets, size))
    constant = np.zeros((size, size))
    constant[np.arange(n_states), scheme.successor] = 1.0
    lag_columns = []
    first = n_jets
    for line, jet in zip(lines, _lagged_jets(scheme), strict=True):
        own = slice(first, first + len(line))
        constant[own, own] = -line
        constant[own, jet] = line.sum(1)
        lag_columns.append(own.stop - 1)
        first = own.stop

    rates = np.zeros((len(x), len(dynamic)), np.complex128)
    for point in np.flatnonzero(np.abs(lengths) > _BRIEF * np.ptp(scheme.model.system.span)):
        partials = scheme.lowered.equations.linearise(x[point : point + 1])[1][0]
        matrix = constant.copy()
        matrix[layout.highest, :n_jets] = partials[:, layout.jets] * ~resting[point, scheme.owner]
        matrix[layout.highest, layout.highest] = partials[:, layout.highest]
        matrix[layout.highest, lag_columns] = partials[:, layout.lags]
        matrix[dynamic, dynamic] -= _SHIFT / lengths[point]
        weights = 1 / np.abs(matrix).max(1, keepdims=True)
        inverse = solve_dense(matrix * weights, np.eye(size)[:, dynamic] * weights)[dynamic] / lengths[point]
        if np.isfinite(inverse).all():
            inverted = _eigenvalues(inverse)
            known = np.abs(inverted) > 1 / _FASTEST
            rates[point, known] = _SHIFT + 1 / inverted[known]
    return rates


def rate_bounds(scheme: Scheme, x: Array, lengths: Array) -> Rates:
    """Bound the growth, and the rotation of any mode that does not decay, as one complex number for each point."""
    if scheme.model.system.lags:
        return _delay_bounds(scheme, x) * lengths
    return sparse_bounds(scheme, x, lengths)[0]


def fastest_rate(scheme: Scheme, x: Array) -> float:
    """Return the spectral radius of the Jacobian at one point; for a large system, a bound on it."""
    if scheme.n_states >= MANY_STATES:
        return float(sparse_bounds(scheme, x, np.ones(1))[1][0])
    return float(np.abs(_eigenvalues(jacobians(scheme, x))).max(initial=0.0))


def _eigenvalues(matrices: Array | Rates) -> Rates:
    return np.asarray(matrices[..., 0] if matrices.shape[-1] == 1 else np.linalg.eigvals(matrices), np.complex128)


@cache
def _delay_line(stages: int) -> Array:
    """Return the matrix D for which u' = -D (u - input) makes the last u the input of one unit of time ago.

    It is the inverse of the Radau IIA matrix, so the line's transfer function is an A-stable Padé approximant of
    exp(-s), and its own modes all decay.
    """
    nodes = legendre.legroots([0] * (stages - 1) + [-1, 1])
    integrals = legendre.legval(nodes, legendre.legint(np.eye(stages), lbnd=-1)).T / 2
    return np.asarray(legendre.legvander(nodes, stages - 1) @ np.linalg.inv(integrals))


def _lagged_jets(scheme: Scheme) -> Indices:
    model = scheme.model
    return np.array([model.layout.jet_column(lag.variable, lag.order) for lag in model.system.lags])


def _delays(scheme: Scheme, x: Array) -> tuple[Array, int]:
    """Return the delays (lags, points), each frozen at its value there, and how many states stand for each."""
    delays = to_numpy(scheme.lowered.delays(torch.from_numpy(x))).T
    if scheme.lowered.varying_delays:
        first, last = scheme.model.system.span
        delays = np.fmax(delays, _VANISHED * (last - first))
    return delays, _DELAY_STAGES if len(delays) <= _DELAY_STAGES else _DELAY_STAGES // 2


def _characteristic_roots(scheme: Scheme, x: Array, derivatives: Array) -> Rates:
    """Approximate the rightmost roots by the eigenvalues of a system with further states in place of each delay."""
    n_states = scheme.n_states
    delays, stages = _delays(scheme, x)
    size = n_states + stages * len(delays)
    # The columns of `derivatives` among the enlarged states: a lag is the last state of its line.
    columns = np.append(np.arange(n_states), np.arange(n_states + stages - 1, size, stages))

    matrices = np.zeros((len(x), size, size))
    matrices[:, :n_states, columns] = derivatives[:, scheme.successor]
    for index, (delay, jet) in enumerate(zip(delays, _lagged_jets(scheme), strict=True)):
        own = slice(n_states + index * stages, n_states + (index + 1) * stages)
        line = _delay_line(stages) / delay[:, None, None]
        matrices[:, own, own] = -line
        matrices[:, own, columns] += line.sum(2, keepdims=True) * derivatives[:, None, jet]
    return np.hstack([_eigenvalues(matrices), _fast_roots(scheme, derivatives, stages / delays.max(0)[:, None])])


def _fast_roots(scheme: Scheme, derivatives: Array, frequency: Array) -> Rates:
    """Return the modes that rotate faster than `frequency` (points, 1), for several phases of the delayed terms.

    A delay line gets their phase wrong, so the worst is assumed. Slower modes come back as zero.
    """
    present, delayed = np.split(derivatives[:, scheme.successor], [scheme.n_states], 2)
    if not (np.abs(_eigenvalues(present).imag) > frequency).any():
        return np.zeros((len(derivatives), 0), np.complex128)
    feedback = delayed @ derivatives[:, _lagged_jets(scheme), : scheme.n_states]
    roots = np.hstack([_eigenvalues(present + phase * feedback) for phase in _PHASES])
    return np.where(np.abs(roots.imag) > frequency, roots, 0.0)


def _delay_bounds(scheme: Scheme, x: Array) -> Rates:
    """Bound the roots that do not decay, for which |exp(-root * delay)| <= 1, by matrices of absolute values."""
    lagged = _lagged_jets(scheme)
    if lagged.max() >= scheme.n_states:
        # A delayed highest derivative gives roots of any frequency.
        return np.full(len(x), complex(np.finfo(np.float32).max, np.finfo(np.float32).max))
    present, delayed = np.split(jet_derivatives(scheme, x)[:, scheme.successor], [scheme.n_states], 2)
    identity = np.eye(scheme.n_states)
    sizes = np.abs(present) + np.abs(delayed) @ identity[lagged]
    # A negative diagonal entry damps.
    comparison = sizes + 2 * np.minimum(present, 0.0) * identity
    growth = np.maximum(_eigenvalues(comparison).real.max(1), 0.0)
    return np.asarray(growth + 1j * np.abs(_eigenvalues(sizes)).max(1))
