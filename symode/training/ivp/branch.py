"""Keeping implicit equations on one branch.

Nothing ties a window's highest derivatives and algebraic variables to those of the window before, so where the
equations have several roots, training could settle on another one with no residual to show for it.
"""

from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, maximum_bipartite_matching

from symode.compiler.runtime.dynamics import dynamics_of
from symode.system.records import Array
from symode.training.arrays import EPS, Indices, to_numpy
from symode.training.collocation.scheme import Scheme
from symode.training.ivp.controller import Accuracy

# A value at a window's start is extrapolated, and may be off by this many times the error inside.
_EXTRAPOLATION = 30.0
# The determinants of more equations than this, solved together, would cost more than their training.
_LARGEST_BLOCK = 200


@lru_cache(maxsize=8)
def _nonlinear_blocks(scheme: Scheme) -> list[Indices]:
    """Find the diagonal blocks of the Jacobian by the highest derivatives, in triangular form, that depend on those.

    For each size of block, returns (blocks, size, size) positions among the entries of `linearise_sparse`; -1 for zero.
    """
    model = scheme.model
    first = model.layout.highest.start
    rows, columns = scheme.lowered.equations.pattern
    used = np.flatnonzero((columns >= first) & (columns < scheme.n_jets))
    shape = (scheme.n_variables, scheme.n_variables)
    positions = sparse.csr_array((used + 1, (rows[used], columns[used] - first)), shape)
    matched = maximum_bipartite_matching(positions, "column")
    positions = positions[:, matched]
    _, labels = connected_components(positions, connection="strong")

    partials = dynamics_of(model).equations.partials
    by_size: dict[int, list[Indices]] = {}
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        own = [model.highest[column] for column in matched[members]]
        slopes = (partials.get((row, first + column)) for row in members.tolist() for column in matched[members])
        if len(members) <= _LARGEST_BLOCK and any(slope is not None and slope.has(*own) for slope in slopes):
            by_size.setdefault(len(members), []).append(positions[members][:, members].toarray() - 1)
    return [np.array(blocks) for blocks in by_size.values()]


class Branch:
    """Checks that the highest derivatives are continuous from one window to the next."""

    def __init__(self, scheme: Scheme, accuracy: Accuracy) -> None:
        self.scheme = scheme
        self.accuracy = accuracy
        self.peaks = np.zeros(scheme.n_variables)
        self._blocks = [] if dynamics_of(scheme.model).linear else _nonlinear_blocks(scheme)
        # A delay brings back jumps at times that are no junctions.
        self.watched = not scheme.model.system.lags and not dynamics_of(scheme.model).linear
        if self.watched:
            self._to_start = to_numpy(scheme.basis.matrices(-np.ones(1))[1])[0]

    def folds(self, x: Array, before: Array) -> bool:
        """Tell whether the Jacobian by the highest derivatives turns singular from the columns `before` on through `x`.

        Two roots meet there, or all but meet. A smooth curve through that place goes over from one to the other.
        """
        if not self._blocks:
            return False
        entries = self.scheme.lowered.equations.linearise_sparse(np.concatenate([before, x]))[1]
        entries = np.hstack([entries, np.zeros((len(entries), 1))])
        signs = np.hstack([np.linalg.slogdet(entries[:, blocks]).sign for blocks in self._blocks])
        return bool((signs[1:] * signs[:-1] < 0).any())

    def continues(self, before: Array, x: Array) -> bool:
        """Tell whether the window `x` (nodes, columns) starts where the columns `before` (1, columns) leave off."""
        if not self.watched:
            return True
        accuracy = self.accuracy
        highest = self.scheme.model.layout.highest
        last = before[0, highest]
        values = x[:, highest]
        sizes = np.abs(values).max(0)
        self.peaks = np.maximum(self.peaks, np.abs(last))
        errors = np.abs(to_numpy(self.scheme.basis.weakest) @ values).max(0)
        errors += accuracy.tolerance * (sizes + accuracy.floor * self.peaks) + EPS * self.peaks
        return bool((np.abs(self._to_start @ values - last) <= _EXTRAPOLATION * errors).all())
