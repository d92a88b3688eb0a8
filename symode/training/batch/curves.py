"""The trained windows of many members, and their values at any times."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse

from symode.system.records import Array
from symode.training.arrays import Indices, Mask, to_numpy
from symode.training.batch.iterations import WindowBatch
from symode.training.batch.kernel import BatchKernel
from symode.training.collocation.piecewise import PiecewiseSolution, half_widths_of

# Points are evaluated this many at a time, so that the hidden layer's values stay in the cache.
_POINTS = 4096


class _Points(NamedTuple):
    """Some pairs of a window and a time in it, ordered by window."""

    windows: Indices
    # The position of each among the times that were asked for.
    moments: Indices
    # (points,): s in [-1, 1].
    positions: torch.Tensor


@dataclass(frozen=True, eq=False)
class Curves:
    """Every member's first window, then every second one, and so on. Each member that has any covers the same span."""

    kernel: BatchKernel
    # (parameters, members), with a column for the members that have no windows too.
    parameters: Array
    # (windows,): whose each window is, how many of that member's come before it, and its edges.
    members: Indices
    ranks: Indices
    starts: Array
    ends: Array
    # (states, windows): the state at each window's start.
    first: Array
    # (jets, nodes, windows)
    jets: Array

    @property
    def count(self) -> int:
        """The number of members, with windows or without."""
        return int(self.parameters.shape[1])

    @cached_property
    def present(self) -> Mask:
        """(members,): whether each has windows."""
        return self.flagged(self.ranks == 0)

    @cached_property
    def half_widths(self) -> Array:
        return (self.ends - self.starts) / 2

    @cached_property
    def stages(self) -> list[slice]:
        """The windows of each rank. No member has two in one stage."""
        bounds = [0, *np.bincount(self.ranks).cumsum().tolist()]
        return [slice(*pair) for pair in itertools.pairwise(bounds)]

    def flagged(self, windows: Mask | Indices) -> Mask:
        """Tell which members (members,) have one of these windows."""
        return np.bincount(self.members[windows], minlength=self.count) > 0

    def largest(self, by_window: Array) -> Array:
        """Return each member's largest of the numbers (rows, windows), which are not negative, as (members, rows)."""
        largest = np.zeros((self.count, len(by_window)))
        for stage in self.stages:
            members = self.members[stage]
            largest[members] = np.maximum(largest[members], by_window[:, stage].T)
        return largest

    def known(self, windows: slice | Indices) -> Array:
        """Return the known columns at the nodes of these windows."""
        return self.kernel.known(self.starts[windows], self.ends[windows], self.parameters[:, self.members[windows]])

    def windows(self, stage: slice) -> WindowBatch:
        """Return what the equations of a stage need."""
        return WindowBatch(self.first[:, stage], self.half_widths[stage], self.known(stage))

    def reordered(self, order: Indices) -> Self:
        """Return these windows, in this order."""
        names = ("members", "ranks", "starts", "ends", "first", "jets")
        return replace(self, **{name: getattr(self, name).take(order, -1) for name in names})

    def of(self, kept: Mask) -> Self:
        """Return the windows of the `kept` members (members,)."""
        windows = np.flatnonzero(kept[self.members])
        return self if len(windows) == len(self.members) else self.reordered(windows)

    def piecewise(self, windows: Indices) -> PiecewiseSolution:
        """Return consecutive windows of one member in the form of a single solve."""
        edges = np.append(self.starts[windows], self.ends[windows[-1]])
        first = torch.from_numpy(self.first.T[windows])
        return PiecewiseSolution(edges, half_widths_of(edges), first, torch.from_numpy(self.jets.T[windows]))

    def halved(self, chosen: Mask | None = None) -> Self:
        """Interpolate to windows of half the length: all, or the `chosen` ones (windows,)."""
        split = np.arange(len(self.members)) if chosen is None else np.flatnonzero(chosen)
        nodes = self.kernel.scheme.basis.nodes
        positions = np.concatenate([(nodes - 1) / 2, (nodes + 1) / 2, [0.0]])
        halves = self.kernel.interpolate(
            self.jets[..., split], self.first[:, split], self.half_widths[split], positions
        )
        left, right, middle = np.split(halves, [len(nodes), 2 * len(nodes)], 1)
        middles = (self.starts + self.half_widths)[split]

        # The left halves take the places of their windows, and the right ones are appended.
        members = np.append(self.members, self.members[split])
        starts = np.append(self.starts, middles)
        ends = np.append(self.ends, self.ends[split])
        ends[split] = middles
        first = np.concatenate([self.first, middle[self.kernel.states, 0]], 1)
        jets = np.concatenate([self.jets, right], 2)
        jets[..., split] = left

        by_member = np.lexsort((starts, members))
        ranks = np.empty_like(members)
        ranks[by_member] = np.arange(len(members)) - members[by_member].searchsorted(members[by_member])
        curves = replace(self, members=members, ranks=ranks, starts=starts, ends=ends, first=first, jets=jets)
        return curves.reordered(ranks.argsort(kind="stable"))

    def fill(self, values: Array, times: Array, rows: Indices) -> None:
        """Write these `rows` of the jets at the increasing `times` (n,) into `values` (members, n, rows).

        Members without windows are left as they are.
        """
        scheme = self.kernel.scheme
        is_state = rows < scheme.n_states
        states = rows[is_state]
        for windows, moments, positions in self._points(times):
            found = np.empty((len(windows), len(rows)))
            if len(states):
                rises = self._combined(scheme.successor[states], windows, scheme.basis.integrals_at_many(positions))
                found[:, is_state] = (self.first[states[:, None], windows] + self.half_widths[windows] * rises).T
            if len(states) < len(rows):
                rates = to_numpy(scheme.basis.rates(positions))
                found[:, ~is_state] = self._combined(rows[~is_state], windows, rates).T
            values[self.members[windows], moments] = found

    def _combined(self, rows: Indices, windows: Indices, factors: Array) -> Array:
        """Sum these `rows` of the jets over the nodes of increasing `windows`, with `factors` (points, nodes)."""
        reached = self.jets[rows, :, windows[0] : windows[-1] + 1].transpose(2, 0, 1)
        return np.asarray(np.einsum("prn,pn->rp", reached.take(windows - windows[0], 0), factors))

    def cotangents(self, weights: Array, times: Array) -> tuple[Array, Array]:
        """Transpose `fill` for the variables: turn their `weights` (members, n, variables) into those of the windows.

        Returns the cotangents of their first values (variables, windows), and of their derivatives by s at the nodes
        (variables, nodes, windows).
        """
        scheme = self.kernel.scheme
        count = scheme.n_variables
        of_first = np.zeros(len(self.members) * count)
        of_rates = np.zeros((len(self.members) * count, scheme.n_nodes))
        for windows, moments, positions in self._points(times):
            reached = slice(windows[0] * count, (windows[-1] + 1) * count)
            # A column for each point, with its weights in the rows of its window's variables.
            rows = ((windows - windows[0])[:, None] * count + np.arange(count)).ravel()
            entries = weights[self.members[windows], moments].ravel()
            matrix = sparse.csc_array((entries, rows, np.arange(0, len(rows) + 1, count)))
            of_first[reached] += np.bincount(rows, entries)
            of_rates[reached] += matrix @ scheme.basis.integrals_at_many(positions)
        return of_first.reshape(-1, count).T, of_rates.reshape(-1, count, scheme.n_nodes).transpose(1, 2, 0)

    def _points(self, times: Array) -> Iterator[_Points]:
        """Pair each of the increasing `times` with a window of each member."""
        firsts = times.searchsorted(self.starts)
        is_last = self.ends == self.ends.max(initial=-np.inf)
        counts = np.where(is_last, len(times), times.searchsorted(self.ends)) - firsts
        totals = counts.cumsum()
        offsets = firsts - (totals - counts)
        total = int(counts.sum())
        for head in range(0, total, _POINTS):
            numbers = np.arange(head, min(head + _POINTS, total))
            first, last = totals.searchsorted(numbers[[0, -1]], "right")
            windows = np.arange(first, last + 1).repeat(counts[first : last + 1])
            windows = windows[head - totals[first] + counts[first] :][: len(numbers)]
            moments = numbers + offsets[windows]
            positions = (times[moments] - self.starts[windows]) / self.half_widths[windows] - 1
            yield _Points(windows, moments, torch.from_numpy(positions))
