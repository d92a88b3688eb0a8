"""The Floquet multipliers of a cycle: the factors by which one period multiplies small departures from it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import null_space

from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.collocation import mesh
from symode.training.collocation.frozen_modes import jacobians
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.sampling import Sampler
from symode.training.collocation.scheme import Scheme

# The monodromy matrix is dense, and is built for up to this many states, from this many numbers in all windows.
_MOST_STATES = 40
_MOST_NUMBERS = 20_000_000
# A window follows a mode that changes by this many e-folds or radians in it.
_RESOLVED = 20.0
# Multipliers whose error is above this share of the largest are not reported.
_USELESS = 1e-3


@dataclass(frozen=True)
class Multipliers:
    """The multipliers by falling modulus, among them the 1 that belongs to the flow, and a bound on their errors."""

    values: NDArray[np.complex128]
    error: float


def floquet_multipliers(scheme: Scheme, cycle: PiecewiseSolution, parameters: Array) -> Multipliers | None:
    """Find the multipliers on two meshes. Returns None where they cannot be had, as across a jump in the equations."""
    if scheme.n_states > _MOST_STATES or scheme.model.constraints:
        return None
    shape = mesh.shape_of(scheme, cycle)
    most_windows = _MOST_NUMBERS // (scheme.n_nodes * scheme.n_states) ** 2

    def jacobians_on(edges: Array) -> Array:
        columns = Sampler.nodes(scheme, edges).columns(mesh.resample(scheme, shape, edges), parameters)
        return jacobians(scheme, to_numpy(columns)).reshape(len(edges) - 1, scheme.n_nodes, scheme.n_states, -1)

    edges = cycle.edges
    while 2 * len(edges) < most_windows:
        rates = np.abs(np.linalg.eigvals(jacobians_on(edges))).max((1, 2))
        finer = mesh.refine(edges, rates * np.diff(edges) > _RESOLVED)
        if len(finer) == len(edges):
            break
        edges = finer

    # In units of each state's range. The flow is taken where the cycle starts, and must come back as it is.
    ranges = np.ptp(to_numpy(cycle.jets)[..., : scheme.n_states], axis=(0, 1))
    ranges = np.where(ranges > 0, ranges, ranges.max())
    flow = to_numpy(shape(edges[:1]))[0, scheme.successor] / ranges
    flow /= np.linalg.norm(flow)
    across = null_space(flow[None])
    found = []
    for each in (edges, mesh.refine(edges)):
        monodromy = _monodromy(scheme, each, jacobians_on(each)) * ranges / ranges[:, None]
        if not np.isfinite(monodromy).all():
            return None
        found.append(np.linalg.eigvals(across.T @ monodromy @ across).astype(complex))
    coarse, fine = found
    largest = np.abs(fine).max(initial=1.0)
    error = np.abs(fine[:, None] - coarse).min(1).max(initial=0.0) + np.linalg.norm(monodromy @ flow - flow)
    if not error <= _USELESS * largest:
        return None
    values = np.append(1.0, np.where(np.abs(fine) > error, fine, 0.0))
    return Multipliers(values[np.argsort(-np.abs(values).round(9), kind="stable")], float(error))


def _monodromy(scheme: Scheme, edges: Array, at_nodes: Array) -> Array:
    """Collocate the variational equations, whose Jacobians are (windows, nodes, states, states), over all windows."""
    size = scheme.n_nodes * scheme.n_states
    identity = np.eye(scheme.n_states)
    weights = to_numpy(scheme.basis.matrices(np.ones(1))[0])[0]
    monodromy = identity
    for half_width, matrices in zip(np.diff(edges) / 2, at_nodes, strict=True):
        # The rates at the nodes are the Jacobians times the start plus the integrals of the rates.
        coupling = np.einsum("ij,iab->iajb", half_width * to_numpy(scheme.basis.integral), matrices)
        rates = np.linalg.solve(np.eye(size) - coupling.reshape(size, size), matrices.reshape(size, -1))
        monodromy = (identity + half_width * np.tensordot(weights, rates.reshape(matrices.shape), 1)) @ monodromy
    return np.asarray(monodromy)
