"""A block matrix that is block diagonal but for a narrow border, as the hidden variables of memory terms make it.

A general sparse LU picks pivots from the border's full rows, and then fills in.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dgetrf, dgetrs
from scipy.sparse.csgraph import connected_components

from symode.system.records import Array
from symode.training.arrays import Indices, Mask
from symode.training.collocation.linear_systems import Solve, no_solution

# The border is factorised as a dense matrix, and so is each cluster.
_MOST_BORDER = 48
_MOST_CLUSTER = 8


class _Clusters(NamedTuple):
    """All sets of inner variables of one size that are coupled among themselves, and to no other inner ones."""

    # (clusters, size)
    members: Indices
    # The blocks of the matrix, by index or -1 for none: (clusters, size, size) within a cluster, (clusters, size,
    # border) from the border to it, and (clusters, border, size) from it to the border.
    within: Indices
    incoming: Indices
    outgoing: Indices


class Border:
    """Eliminates the inner variables cluster by cluster, and solves the Schur complement on the border."""

    def __init__(self, rows: Indices, columns: Indices, inner: Mask) -> None:
        """The blocks lie at `rows` and `columns` (blocks,). An `inner` variable's equation has its number."""
        count = len(inner)
        self._border = np.flatnonzero(~inner)
        among = inner[rows] & inner[columns]
        graph = sparse.csr_array((np.ones(among.sum()), (rows[among], columns[among])), (count, count))
        labels = connected_components(graph, directed=False)[1]
        sizes = np.bincount(labels)[labels]
        self.pays = len(self._border) <= _MOST_BORDER and sizes.max() <= _MOST_CLUSTER
        if not self.pays:
            return

        index = np.full((count, count), -1)
        index[rows, columns] = np.arange(len(rows))
        self._corner = index[np.ix_(self._border, self._border)]
        self._groups = []
        for size in np.unique(sizes[inner]):
            own = np.flatnonzero(inner & (sizes == size))
            members = own[np.argsort(labels[own], kind="stable")].reshape(-1, size)
            within = index[members[..., None], members[:, None]]
            incoming = index[members[..., None], self._border]
            outgoing = index[self._border[:, None], members[:, None]]
            self._groups.append(_Clusters(members, within, incoming, outgoing))

    def factorise(self, blocks: Array) -> Solve:
        """Factorise the matrix of these `blocks` (blocks, nodes, nodes). Right sides are (variables * nodes, sides)."""
        nodes = blocks.shape[1]
        blocks = np.concatenate([blocks, np.zeros((1, nodes, nodes))])

        def assembled(indices: Indices) -> Array:
            *batch, height, width = indices.shape
            return blocks[indices].swapaxes(-3, -2).reshape(*batch, height * nodes, width * nodes)

        complement = assembled(self._corner)
        eliminated = []
        for group in self._groups:
            try:
                inverses = np.linalg.inv(assembled(group.within))
            except np.linalg.LinAlgError:
                return no_solution
            responses = (inverses @ assembled(group.incoming)).reshape(-1, len(complement))
            outgoing = assembled(group.outgoing).swapaxes(0, 1).reshape(len(complement), -1)
            complement -= outgoing @ responses
            eliminated.append((group.members.ravel(), inverses, responses, outgoing))
        # Pivots are chosen by size, so each row is first scaled to its largest entry.
        weights = 1 / np.maximum(np.abs(complement).max(1, keepdims=True), np.finfo(float).tiny)
        factors, pivots, singular = dgetrf(complement * weights)

        def solve(right: Array) -> Array:
            sides = right.shape[1]
            by_variable = right.reshape(-1, nodes, sides)
            on_border = by_variable[self._border].reshape(-1, sides)
            partial_solutions = []
            for members, inverses, _, outgoing in eliminated:
                own = (inverses @ by_variable[members].reshape(len(inverses), -1, sides)).reshape(-1, sides)
                on_border = on_border - outgoing @ own
                partial_solutions.append(own)
            on_border, _ = dgetrs(factors, pivots, on_border * weights)

            solution = np.empty_like(by_variable)
            solution[self._border] = on_border.reshape(-1, nodes, sides)
            for (members, _, responses, _), own in zip(eliminated, partial_solutions, strict=True):
                solution[members] = (own - responses @ on_border).reshape(-1, nodes, sides)
            return solution.reshape(right.shape)

        return no_solution if singular else solve
