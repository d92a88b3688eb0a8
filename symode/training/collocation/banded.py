"""The Jacobian of one window of a large system: a block, nodes by nodes, for each variable in each equation."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy import sparse
from scipy.linalg.lapack import dgbtrf, dgbtrs
from scipy.sparse.csgraph import reverse_cuthill_mckee

from symode.system.records import Array
from symode.training.arrays import Indices, to_numpy
from symode.training.collocation.bordered import Border
from symode.training.collocation.linear_systems import Solve, factorise_as_given, no_solution
from symode.training.collocation.scheme import Scheme

# Up to this many unknowns, even a band that is nearly empty beats a general sparse LU.
_FEW_UNKNOWNS = 400
# A band is stored whole, up to this many numbers.
_MOST_BAND = 20_000_000


class BlockJacobian:
    """Where the blocks lie. Below, `entries` (nodes, entries) are the partial derivatives of `Block.linearise_sparse`.

    Chains, rings and grids can be numbered so that their blocks lie in a band, whose LU takes a quarter of the time.
    """

    def __init__(self, scheme: Scheme) -> None:
        self.scheme = scheme
        count = scheme.n_variables
        equations, columns = scheme.lowered.equations.pattern
        # The entries that are derivatives by jets, and their jets.
        self._used = np.flatnonzero(columns < scheme.n_jets)
        self._jets = columns[self._used]
        equations = equations[self._used]
        # (equations, used entries): adds up each equation's terms.
        self._sums = _ones_at(equations, np.arange(len(equations)), (count, len(equations)))

        # Each used entry's block, each block's equation and variable, and each equation's first block.
        blocks, self._block_of = np.unique(equations * count + scheme.owner[self._jets], return_inverse=True)
        self._equations, self._variables = np.divmod(blocks, count)
        self._first_blocks = np.searchsorted(self._equations, np.arange(count + 1))
        # The blocks in the order of their variables, and each variable's first among them.
        self._by_variable = self._variables.argsort(kind="stable")
        self._first_in_column = np.searchsorted(self._variables[self._by_variable], np.arange(count + 1))
        # (nodes, depths, nodes): the response of a jet of each depth to the rates, where dt/ds is 1.
        integral = to_numpy(scheme.basis.integral)
        self._responses = np.stack([np.linalg.matrix_power(integral, k) for k in range(len(scheme.exponents))], 1)

        self._band = Band(self._equations, self._variables, count, scheme.n_nodes)
        self.banded = self._band.pays
        self.bandwidth = self._band.width
        self._structure: Band | Border | None = self._band if self.banded else None
        if scheme.pools:
            border = Border(self._equations, self._variables, np.isin(np.arange(count), np.concatenate(scheme.pools)))
            self._structure = border if border.pays else self._structure

    def times(self, entries: Array, changes: Array) -> Array:
        """Return what `changes` (sides, nodes, columns) do to the residuals, as (nodes * equations, sides)."""
        terms = entries.take(self._used, 1) * changes.take(self._jets, 2)
        sums: Array = self._sums @ terms.reshape(-1, len(self._jets)).T
        return sums.reshape(self.scheme.n_variables, len(changes), -1).transpose(2, 0, 1).reshape(-1, len(changes))

    def factorise(self, entries: Array, half: float, sizes: Array) -> Solve:
        """Return the solver from residuals, by node and equation, to the rates that cause them, by node and variable.

        `half` is dt/ds, and `sizes` (variables,) are the magnitudes in the window.
        """
        count = self.scheme.n_variables
        nodes = self.scheme.n_nodes
        depths = self.scheme.depth[self._jets]
        slopes = np.zeros((nodes, len(self._equations), len(self.scheme.exponents)))
        slopes[:, self._block_of, depths] = entries.take(self._used, 1) * half**depths
        if not (np.diff(self._first_blocks).all() and np.isfinite(slopes).all()):
            return no_solution

        # Pivots are chosen by size, so each row is first scaled to its largest term.
        terms = np.abs(slopes) * sizes[self._variables, None]
        largest = np.maximum.reduceat(terms.reshape(nodes, -1), self._first_blocks[:-1] * slopes.shape[2], 1)
        weights = 1 / np.maximum(largest, np.finfo(float).tiny)
        blocks = ((slopes * weights[:, self._equations, None]) @ self._responses).swapaxes(0, 1)
        structure = self._structure
        solve_by_variable = structure.factorise(blocks) if structure else self._factorise_sparse(blocks)

        def solve(right: Array) -> Array:
            by_equation = (right.reshape(nodes, count, -1) * weights[..., None]).swapaxes(0, 1)
            rates = solve_by_variable(by_equation.reshape(count * nodes, -1))
            return rates.reshape(count, nodes, -1).swapaxes(0, 1).reshape(right.shape)

        return solve

    def _factorise_sparse(self, blocks: Array) -> Solve:
        # SuperLU wants the matrix by columns, which is its transpose by rows.
        transposed = blocks[self._by_variable].swapaxes(1, 2), self._equations[self._by_variable], self._first_in_column
        matrix = sparse.bsr_array(transposed, (self.scheme.n_rates, self.scheme.n_rates)).tocsr()
        matrix.eliminate_zeros()
        return factorise_as_given(matrix.T)


class Band:
    """A numbering, by reverse Cuthill-McKee, that brings the blocks of a matrix near to its diagonal."""

    def __init__(self, rows: Indices, columns: Indices, count: int, size: int) -> None:
        """The matrix has `count` rows of blocks, each `size` by `size`, which lie at `rows` and `columns` (blocks,)."""
        self.count = count
        self.size = size
        # Rows and columns are numbered apart, as the two sides of one graph.
        order = reverse_cuthill_mckee(_ones_at(rows, count + columns, (2 * count, 2 * count)))
        self._row_order = order[order < count]
        self._column_order = order[order >= count] - count
        self._rows = np.argsort(self._row_order)[rows]
        self._columns = np.argsort(self._column_order)[columns]

        offsets = self._rows - self._columns
        blocks_below = int(offsets.max(initial=0))
        blocks_above = -int(offsets.min(initial=0))
        self.width = blocks_below + 1 + blocks_above
        # The diagonals of numbers on each side, and the rows that LAPACK needs for them and for pivoting.
        self._below = (blocks_below + 1) * size - 1
        self._above = (blocks_above + 1) * size - 1
        self._height = 2 * self._below + self._above + 1
        # A variable that is in every equation leaves a wide band nearly empty.
        is_full = max(blocks_below, blocks_above) ** 2 <= len(rows)
        self.pays = (is_full or count * size <= _FEW_UNKNOWNS) and self._height * count * size <= _MOST_BAND

    def factorise(self, blocks: Array) -> Solve:
        """Factorise the matrix of these `blocks` (blocks, size, size). Right sides are (count * size, sides)."""
        count = self.count
        size = self.size
        band = np.zeros((count * size, self._height))
        # LAPACK keeps each diagonal in a row, so that a step to the next column of the matrix is one number short.
        column_step = self._height - 1
        strides = band.itemsize * np.array([size, size * column_step, 1, column_step])
        as_blocks = as_strided(band.ravel()[self._below + self._above :], (count, count, size, size), strides)
        as_blocks[self._rows, self._columns] = blocks
        factors, pivots, singular = dgbtrf(band.T, self._below, self._above, overwrite_ab=True)

        def solve(right: Array) -> Array:
            ordered: Array = right.reshape(count, size, -1)[self._row_order]
            found, _ = dgbtrs(factors, self._below, self._above, ordered.reshape(right.shape), pivots)
            solution = np.empty_like(ordered)
            solution[self._column_order] = found.reshape(ordered.shape)
            return solution.reshape(right.shape)

        return no_solution if singular else solve


def _ones_at(rows: Indices, columns: Indices, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)


block_jacobian = lru_cache(maxsize=8)(BlockJacobian)
