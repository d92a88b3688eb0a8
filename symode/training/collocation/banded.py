"""The Jacobian of one window of a large system: a block, nodes by nodes, for each variable in each equation."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy import sparse
from scipy.linalg.lapack import dgbtrf, dgbtrs
from scipy.sparse.csgraph import reverse_cuthill_mckee

from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.collocation.scheme import Scheme
from symode.training.collocation.solvers import Solve, factorise, no_solution

# A band is stored whole, up to this many numbers.
_MOST_BAND = 20_000_000


class BlockJacobian:
    """Where the blocks lie. `entries` below are the equations' partial derivatives, as `linearise_sparse` gives them.

    Chains, rings and grids can be numbered so that their blocks lie in a band, whose LU takes a quarter of the time.
    """

    def __init__(self, scheme: Scheme) -> None:
        self.scheme, count, size = scheme, scheme.n_variables, scheme.n_nodes
        equations, columns = scheme.lowered.equations.pattern
        self._used = np.flatnonzero(columns < scheme.n_jets)
        equations, self._jets = equations[self._used], columns[self._used]
        self._sums = sparse.csr_array(
            (np.ones(len(equations)), (equations, np.arange(len(equations)))), (count, len(equations))
        )
        pairs, self._pair = np.unique(equations * count + scheme.owner[self._jets], return_inverse=True)
        self._rows, self._columns = np.divmod(pairs, count)
        self._bounds = np.searchsorted(self._rows, np.arange(count + 1))
        integral = to_numpy(scheme.basis.integral)
        # (nodes, depths, nodes): the response of a jet of each depth to the rates, where dt/ds is 1.
        self._responses = np.stack([np.linalg.matrix_power(integral, k) for k in range(len(scheme.exponents))], 1)

        graph = sparse.csr_array((np.ones(len(pairs)), (self._rows, count + self._columns)), (2 * count, 2 * count))
        order = reverse_cuthill_mckee(graph)
        self._orders = order[order < count], order[order >= count] - count
        self._places = np.argsort(self._orders[0])[self._rows], np.argsort(self._orders[1])[self._columns]
        offsets = self._places[0] - self._places[1]
        below, above = int(offsets.max(initial=0)), -int(offsets.min(initial=0))
        self._widths = (below + 1) * size - 1, (above + 1) * size - 1
        self._height = 2 * self._widths[0] + self._widths[1] + 1
        # A variable that is in every equation leaves a wide band nearly empty.
        self.banded = max(below, above) ** 2 <= len(pairs) and self._height * scheme.n_rates <= _MOST_BAND

    def effect(self, entries: Array, changes: Array) -> Array:
        """What `changes` (count, nodes, columns) do to the residuals, as (nodes * equations, count)."""
        parts = entries.take(self._used, 1) * changes.take(self._jets, 2)
        sums: Array = self._sums @ parts.reshape(-1, len(self._jets)).T
        return sums.reshape(self.scheme.n_variables, len(changes), -1).transpose(2, 0, 1).reshape(-1, len(changes))

    def factorise(self, entries: Array, half: float, sizes: Array) -> Solve:
        """From residuals, by node and equation, to the rates that cause them, by node and variable.

        `sizes` are the variables' magnitudes in the window.
        """
        scheme, count, size = self.scheme, self.scheme.n_variables, self.scheme.n_nodes
        slopes, depths = np.zeros((size, len(self._rows), len(scheme.exponents))), scheme.depth[self._jets]
        slopes[:, self._pair, depths] = entries.take(self._used, 1) * half**depths
        if not (np.diff(self._bounds).all() and np.isfinite(slopes).all()):
            return no_solution
        # Pivots are chosen by size, so each row is first scaled to its largest term.
        terms = np.abs(slopes) * sizes[self._columns, None]
        largest = np.maximum.reduceat(terms.reshape(size, -1), self._bounds[:-1] * slopes.shape[2], 1)
        scales = 1 / np.maximum(largest, np.finfo(float).tiny)
        blocks = ((slopes * scales[:, self._rows, None]) @ self._responses).swapaxes(0, 1)
        solve = self._banded(blocks) if self.banded else self._scattered(blocks, sizes)

        def by_node(right: Array) -> Array:
            scaled = (right.reshape(size, count, -1) * scales[..., None]).swapaxes(0, 1)
            return solve(scaled.reshape(size * count, -1)).reshape(count, size, -1).swapaxes(0, 1).reshape(right.shape)

        return by_node

    def _scattered(self, blocks: Array, sizes: Array) -> Solve:
        matrix = sparse.bsr_array((blocks, self._columns, self._bounds), (self.scheme.n_rates,) * 2).tocsr()
        matrix.eliminate_zeros()
        return factorise(matrix, sizes.repeat(self.scheme.n_nodes))

    def _banded(self, blocks: Array) -> Solve:
        count, size, height = self.scheme.n_variables, self.scheme.n_nodes, self._height
        # LAPACK keeps each diagonal in a row, so that a step to the next column of the matrix is one number short.
        band = np.zeros((count * size, height))
        strides = band.itemsize * np.array([size, size * (height - 1), 1, height - 1])
        as_strided(band.ravel()[sum(self._widths) :], (count, count, size, size), strides)[self._places] = blocks
        factors, pivots, singular = dgbtrf(band.T, *self._widths, overwrite_ab=True)

        def solve(right: Array) -> Array:
            ordered: Array = right.reshape(count, size, -1)[self._orders[0]]
            solution = np.empty_like(ordered)
            solution[self._orders[1]] = dgbtrs(factors, *self._widths, ordered.reshape(right.shape), pivots)[0].reshape(
                ordered.shape
            )
            return solution.reshape(right.shape)

        return no_solution if singular else solve


block_jacobian = lru_cache(maxsize=8)(BlockJacobian)
