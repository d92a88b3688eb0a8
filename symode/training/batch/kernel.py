"""A collocation scheme for arrays that have the windows on their last axis, one window for each member."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from symode.system.records import Array
from symode.training.arrays import Indices, to_numpy
from symode.training.batch.equations import Equations
from symode.training.collocation.scheme import scheme_for


class BatchKernel:
    """The linear maps of windows with `size` of Radau's nodes. `jets` are (jets, nodes, windows) throughout.

    Attributes:
        states, highest: The rows of the jets that are the states, and the rates.
        integral: (nodes, nodes) From rates at the nodes to the rise at the nodes, for a half-width of 1.
        levels: Rows of the states, with the rows of their derivatives. Those are rates, or states of an earlier level.
    """

    def __init__(self, equations: Equations, size: int) -> None:
        scheme = scheme_for(equations.model, size, True)
        self.equations = equations
        self.scheme = scheme
        self.states = slice(scheme.n_states)
        self.highest = slice(scheme.n_states, scheme.n_jets)
        self.integral = to_numpy(scheme.basis.integral)
        self._weakest = to_numpy(scheme.basis.weakest)
        depths = [np.flatnonzero(scheme.depth == depth) for depth in range(1, scheme.depth.max() + 1)]
        self.levels = [level for rows in depths for level in _as_slices(rows, scheme.successor[rows])]

    def known(self, starts: Array, ends: Array, parameters: Array) -> Array:
        """Return the known columns (known, nodes, windows) at the nodes. `parameters` is (parameters, windows).

        If the equations do not depend on time, one node stands for all.
        """
        if self.equations.is_autonomous:
            return self.known_at(ends[None], parameters)
        return self.known_at(self.scheme.times(starts, ends, self.scheme.basis.nodes[:, None]), parameters)

    def known_at(self, times: Array, parameters: Array) -> Array:
        """Return the known columns (known, points, windows) at the `times` (points, windows).

        If the model has switches, their modes are the last rows of `parameters`.
        """
        inputs = self.scheme.model.system.inputs
        count = len(parameters) - len(self.scheme.model.switches)
        first_mode = count + 1 + len(inputs)
        known = np.empty((len(parameters) + 1 + len(inputs), *times.shape))
        known[:count] = parameters[:count, None]
        known[count] = times
        known[first_mode:] = parameters[count:, None]
        for row, measured in zip(known[count + 1 : first_mode], inputs, strict=True):
            row[...] = np.interp(times, measured.times, measured.values)
        return known

    def integrate(self, jets: Array, first: Array, half_widths: Array) -> None:
        """Set the states in `jets` from its rates and from the `first` states (states, windows)."""
        for level, above in self.levels:
            rows = jets[level]
            np.matmul(self.integral, jets[above], rows)
            rows *= half_widths
            rows += first[level, None]

    def integrate_transposed(self, cotangents: Array, half_widths: Array) -> None:
        """Pass the `cotangents` (jets, nodes, windows) of each state on to its derivative, in place.

        Those of the rates are then complete, and those of a first state are the sum of its row over the nodes. Where
        only that sum is wanted, the rows of the rates may be left out.
        """
        for level, above in reversed(self.levels):
            if above.start < len(cotangents):
                passed = self.integral.T @ cotangents[level]
                passed *= half_widths
                cotangents[above] += passed

    def local_errors(self, jets: Array, half_widths: Array) -> Array:
        """Estimate the states' local errors (states, windows), as `Scheme.local_errors` does."""
        errors: Array = self.last_terms(jets.take(self.scheme.successor, 0)) * (half_widths * (2 / self.scheme.n_nodes))
        return errors

    def last_terms(self, values: Array) -> Array:
        """Return the size (rows, windows) of the last two terms in the expansion of `values` (rows, nodes, windows)."""
        terms = np.abs(self._weakest @ values)
        larger: Array = np.maximum(terms[:, 0], terms[:, 1])
        return larger

    def interpolate(self, jets: Array, first: Array, half_widths: Array, positions: Array) -> Array:
        """Return the jets (jets, positions, windows) at the same `positions` s in every window."""
        integrals, rates = map(to_numpy, self.scheme.basis.matrices(positions))
        found = np.empty((len(jets), len(positions), len(half_widths)))
        np.matmul(rates, jets[self.highest], found[self.highest])
        for level, above in self.levels:
            np.matmul(integrals, jets[above], found[level])
        found[self.states] *= half_widths
        found[self.states] += first[:, None]
        return found


def peaks_of(values: Array) -> Array:
    """Return the largest magnitudes over the nodes: (rows, nodes, windows) to (rows, windows)."""
    peaks: Array = np.maximum.reduce(np.abs(values), 1)
    return peaks


def _as_slices(rows: Indices, others: Indices) -> Iterator[tuple[slice, slice]]:
    """Cut two increasing lists of rows into pieces that are evenly spaced in both, and so need no copy."""
    pairs = np.column_stack([rows, others])
    while len(pairs):
        steps = np.diff(pairs, axis=0) if len(pairs) > 1 else np.ones((1, 2), np.int64)
        count = min(1 + int((steps == steps[0]).all(1).cumprod().sum()), len(pairs))
        own, other = map(slice, pairs[0].tolist(), (pairs[count - 1] + 1).tolist(), steps[0].tolist())
        yield own, other
        pairs = pairs[count:]


kernel_for = lru_cache(maxsize=16)(BatchKernel)
