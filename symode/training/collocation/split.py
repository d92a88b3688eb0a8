"""Solving with a window's Jacobian through a few matrices of the system's own size, as RADAU5 does.

The Jacobian is a sum over the depths d of the jets: their partial derivatives at each node, times the d-th power of
the matrix that integrates over the window. With the partial derivatives replaced by their mean over the nodes, the
eigenvectors of that matrix split it into one complex matrix, variables by variables, for each conjugate pair of its
eigenvalues (Butcher, 1976). Iterative refinement against the true Jacobian then takes out the error of the mean.
"""

import copy
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import zgetrf, zgetrs

from symode.system.records import Array
from symode.training.arrays import largest, to_numpy
from symode.training.collocation.banded import block_jacobian
from symode.training.collocation.linear_systems import Solve
from symode.training.collocation.scheme import Scheme

# From how far a first solution moves each variable (variables, sides), the error that it may keep.
Allowance = Callable[[Array], Array]

# The sparse LU of the whole window is faster past this many variables, or in a band of at most this many blocks.
_MOST_VARIABLES = 100
_NARROW = 7
# Where an equation's terms are this much smaller than their mean, a small correction does not imply a small error.
_UNEVEN = 100.0
# Refinement is given up after this many corrections, or if one is not this much smaller than the last.
_MOST_CORRECTIONS = 8
_CONTRACTION = 0.5


class SplitJacobian:
    """The tables that all windows of a scheme share. `entries` (nodes, entries) are those of `linearise_sparse`.

    Attributes:
        pays: Whether this is faster than the LU of `BlockJacobian`.
    """

    def __init__(self, scheme: Scheme) -> None:
        count = scheme.n_variables
        nodes = scheme.n_nodes
        equations, columns = scheme.lowered.equations.pattern
        self._used = np.flatnonzero(columns < scheme.n_jets)
        self._equations = equations[self._used]
        self._variables = scheme.owner[columns[self._used]]
        self._depths = scheme.depth[columns[self._used]]
        self._first_entries = np.searchsorted(self._equations, np.arange(count))
        self._orders = np.array(scheme.model.orders)[:, None]
        is_regular = len(np.unique(self._equations)) == count
        is_wide = block_jacobian(scheme).bandwidth > _NARROW
        self.pays = is_regular and is_wide and count <= _MOST_VARIABLES and not scheme.pools
        if not self.pays:
            return

        integral = to_numpy(scheme.basis.integral)
        # (depths * nodes, nodes): from the rates to the jets of each depth, where dt/ds is 1.
        self._integrals = np.vstack([np.linalg.matrix_power(integral, k) for k in range(len(scheme.exponents))])
        # Its rows are nodes by equations, and its columns depths by nodes by variables.
        node = np.arange(nodes)[:, None]
        row_starts = np.append(node * len(self._used) + self._first_entries, nodes * len(self._used))
        places = ((self._depths * nodes + node) * count + self._variables).ravel()
        shape = scheme.n_rates, len(self._integrals) * count
        self._pattern = sparse.csr_array((np.ones(len(places)), places, row_starts), shape)

        eigenvalues, vectors = np.linalg.eig(integral)
        # The other of a conjugate pair adds the conjugate, which doubles the real part.
        kept = eigenvalues.imag >= 0
        self._to_pairs = np.linalg.inv(vectors)[kept]
        self._from_pairs = vectors[:, kept] * np.where(eigenvalues[kept].imag > 0, 2, 1)
        # (pairs, used entries): what integration multiplies each entry by.
        self._gains = eigenvalues[kept, None] ** self._depths
        self._mean_gains = np.abs(self._gains).mean(0)
        # Each entry's place in the matrices, which LAPACK wants by columns.
        pair = np.arange(len(self._gains))[:, None]
        self._places = (pair * count + self._variables) * count + self._equations

    def slopes(self, entries: Array, half: float) -> Array:
        """Return the partial derivatives (nodes, used entries) by the jets of a window in which dt/ds is 1."""
        return np.asarray(entries.take(self._used, 1) * half**self._depths)

    def factorise(self, slopes: Array, sizes: Array) -> Solve | None:
        """Return the solver (nodes, variables * sides) for the mean slopes, or None if that is of no use.

        `sizes` (variables,) are the magnitudes in the window.
        """
        count = len(sizes)
        terms = np.abs(slopes) * (self._mean_gains * sizes[self._variables])
        magnitudes = np.add.reduceat(terms, self._first_entries, 1)
        totals = np.add.reduce(magnitudes)
        if not (_UNEVEN * len(slopes) * np.minimum.reduce(magnitudes) > totals).all():
            return None
        # Pivots are chosen by size, so each row is first scaled to its terms.
        weights = 1 / totals
        matrices = np.zeros(len(self._gains) * count**2, np.complex128)
        np.add.at(matrices, self._places, self._gains * (np.add.reduce(slopes) * weights[self._equations]))
        factors = [zgetrf(matrix.T, overwrite_a=True) for matrix in matrices.reshape(-1, count, count)]
        row_weights = len(slopes) * weights[:, None]

        def approximate(residuals: Array) -> Array:
            by_pair = self._to_pairs.dot(residuals).reshape(len(factors), count, -1) * row_weights
            solved = np.array(
                [zgetrs(lu, pivots, own)[0] for (lu, pivots, _), own in zip(factors, by_pair, strict=True)]
            )
            return np.asarray(self._from_pairs.dot(solved.reshape(len(factors), -1)).real.copy())

        return None if any(singular for _, _, singular in factors) else approximate

    def refine(self, slopes: Array, half: float, approximate: Solve, right: Array, allowed: Allowance) -> Array | None:
        """Return the rates that cause the residuals `right`, (rates,) or (rates, sides); None if that is too slow.

        `approximate` is what `factorise` gave, for these `slopes` or for others nearby.
        """
        nodes = len(slopes)
        partials = copy.copy(self._pattern)
        partials.data = slopes.ravel()
        wanted = right.reshape(nodes, -1)
        rates = approximate(wanted)
        # What a rate moves its variable by.
        reach = abs(half) ** self._orders
        moves = np.maximum.reduce(np.abs(rates)).reshape(len(reach), -1) * reach
        inverse_allowance = (reach / allowed(moves)).ravel()
        last_ratio = np.inf
        for _ in range(_MOST_CORRECTIONS):
            jets = self._integrals.dot(rates).reshape(partials.shape[1], *right.shape[1:])
            correction = approximate(wanted - (partials @ jets).reshape(nodes, -1))
            rates += correction
            ratio = largest(np.abs(correction) * inverse_allowance)
            if ratio <= 1:
                return rates.reshape(right.shape)
            if not ratio < _CONTRACTION * last_ratio:
                break
            last_ratio = ratio
        return None


split_jacobian = lru_cache(maxsize=8)(SplitJacobian)
