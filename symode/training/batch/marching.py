"""Marching many members in step, each on windows of its own length; and solving again on the same windows."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symode.norm import TINY
from symode.system.records import Array
from symode.training.arrays import Indices, Mask
from symode.training.batch.curves import Curves
from symode.training.batch.iterations import Iteration, Solved, WindowBatch
from symode.training.batch.kernel import BatchKernel, peaks_of
from symode.training.collocation.scheme import MANY_VARIABLES
from symode.training.events.breakpoints import corners
from symode.training.ivp.controller import Accuracy, length_ratio
from symode.training.outcome import Budget

# A window's iteration ends this far inside its allowed error: unlike the truncation error, what is left adds up.
_ITERATION_SHARE = 0.03
# Windows aim this far below the allowed error, and at this many radians where the iteration limits them.
_AIM = 0.1
_RADIANS = 3.0
_FAR_BELOW = 0.01
# The limit on a window's length over that of the one before.
_MOST_GROWTH = 6.0
# Each rejection in a row shrinks a window by a further such factor. A failed iteration counts as this error ratio.
_SHRINKAGE = 0.7
_AFTER_FAILURE = 1e4
# A window is stretched by up to this factor to reach a breakpoint.
_STRETCH = 1.1
# A member leaves the batch after this many rejections in a row or this many windows, or at this length over its time.
_MOST_REJECTIONS = 14
_MOST_WINDOWS = 5000
_SHORTEST = 1e-9
# It may be this many windows behind the pace that would keep it within that limit.
_SPARE_WINDOWS = 100
# It is far behind if it has not come this share of the way when nearly all others have arrived.
_FAR_BEHIND = 0.5
# It is stiff if the iteration limits this many windows in which it changes by less than this share of its size, and
# which are below this share of the way that is left. Over a shorter way, sweeps cost less than factorisations.
_STIFF_WINDOWS = 4
_CALM = 0.1
_STIFF_SHARE = 0.02
# A member follows its windows of an earlier march while its states are within this share of those then.
_NEAR = 0.2
# The most numbers in the windows of one march.
_MOST_NUMBERS = 10_000_000


class TooLarge(Exception):
    """The windows of these members together would take too much memory."""


def floors_of(kernel: BatchKernel, peaks: Array, accuracy: Accuracy) -> Array:
    """Return the sizes (states, members) below which a state's own does not count, as in a single march."""
    floors = accuracy.floor * peaks + TINY
    if kernel.scheme.n_variables >= MANY_VARIABLES:
        floors += accuracy.front_floor * peaks.max(0)
    return floors


class _Accepted(NamedTuple):
    """The fields of `Curves` for the windows of one round."""

    members: Indices
    ranks: Indices
    starts: Array
    ends: Array
    first: Array
    jets: Array


class BatchMarch:
    """A march of the members with the `parameters` (parameters, members) from their states `start` (states, members).

    Attributes:
        time, length: (members,) How far each has come, and the length to try next.
    """

    def __init__(
        self,
        iteration: Iteration,
        parameters: Array,
        start: Array,
        end: float,
        earlier: Curves | None = None,
        origin: float | None = None,
    ) -> None:
        """`earlier` has windows and curves to start from, for the same number of members.

        The march begins at `origin`, which by default is the start of the span.
        """
        kernel = iteration.kernel
        system = kernel.scheme.model.system
        count = start.shape[1]
        self.iteration = iteration
        self.kernel = kernel
        self.parameters = parameters
        self.end = end
        self._origin = system.span[0] if origin is None else origin
        self.time = np.full(count, self._origin)
        self._stops = np.unique(np.concatenate([[end], *map(corners, system.inputs)]))
        self._peaks = np.abs(start)
        self._ranks = np.zeros(count, np.int64)
        self._rejections = np.zeros(count, np.int64)
        self._stiff_windows = np.zeros(count, np.int64)
        # The length that would have met the aim in each member's last window, if its error was far below that.
        self._last_ideal = np.full(count, np.nan)
        self._exponent = math.log(length_ratio(kernel.scheme, math.e))
        self._accepted: list[_Accepted] = []

        rates = kernel.equations.program(start[:, None], kernel.known_at(self.time[None], parameters))
        # (jets, members): where each member stands.
        self._last = np.concatenate([start, rates[:, 0]])
        # The first window lets the quickest state change by about its own size.
        times_to_change = np.abs(start / self._last[kernel.scheme.successor])
        self.length = times_to_change.min(0, where=times_to_change > 0, initial=end - self._origin)

        self._earlier = earlier
        if earlier is not None:
            # (ranks, members): the position of each earlier window, or -1.
            self._positions = np.full((len(earlier.stages) + 1, count), -1)
            self._positions[earlier.ranks, earlier.members] = np.arange(len(earlier.ranks))
            self._following = earlier.present.copy()

    def run(self, chosen: Mask, accuracy: Accuracy, budget: Budget, max_tries: float = np.inf, few: int = 0) -> Curves:
        """March the `chosen` members (members,), and return those that get to the end. Raises TooLarge.

        No member tries more than `max_tries` windows. Once only a `few` are on their way, those far behind are dropped.
        """
        active = np.flatnonzero(chosen & np.isfinite(self._last).all(0))
        numbers = 0
        while len(active) and self.tries < max_tries and not budget.spent():
            self._advance(active, accuracy)
            numbers += self._accepted[-1].jets.size
            if numbers > _MOST_NUMBERS and len(active) > 1:
                raise TooLarge
            active = active[self._goes_on(active)]
            if len(active) <= few:
                active = active[self._done(active) >= _FAR_BEHIND]
        return self._curves()

    @property
    def tries(self) -> int:
        """The windows that the slowest member has tried."""
        return len(self._accepted)

    def _done(self, members: Indices) -> Array:
        """Return the share of the way that each has come."""
        return np.asarray((self.time[members] - self._origin) / (self.end - self._origin))

    def _goes_on(self, members: Indices) -> Mask:
        time = self.time[members]
        moving = (self.length[members] > _SHORTEST * np.abs(time)) & (self._rejections[members] < _MOST_REJECTIONS)
        affordable = self._ranks[members] < _SPARE_WINDOWS + _MOST_WINDOWS * self._done(members)
        affordable &= self._stiff_windows[members] < _STIFF_WINDOWS
        return np.asarray((time < self.end) & moving & affordable)

    def _advance(self, members: Indices, accuracy: Accuracy) -> None:
        """Try one window for each of the members, and choose the length of its next."""
        kernel = self.kernel
        starts = self.time[members]
        last = self._last[:, members]
        first = last[kernel.states]
        ends = self._next_ends(starts, self.length[members])
        guess = last[:, None].repeat(kernel.scheme.n_nodes, 1)
        if self._earlier is not None:
            self._follow_earlier(self._earlier, members, ends, guess)
        lengths = ends - starts
        windows = WindowBatch(first, lengths / 2, kernel.known(starts, ends, self.parameters[:, members]))
        peaks = self._peaks[:, members]
        floors = floors_of(kernel, peaks, accuracy)
        solved = self.iteration.solve(windows, guess, floors, _ITERATION_SHARE * accuracy.tolerance, is_final=False)

        sizes = peaks_of(solved.jets[kernel.states])
        allowed = accuracy.tolerance * (sizes + floors)
        error_ratios = (kernel.local_errors(solved.jets, windows.half_widths) / allowed).max(0)
        accepted = solved.converged & (error_ratios <= 1)
        error_ratios[~solved.converged] = _AFTER_FAILURE
        self.length[members] = self._next_lengths(members, lengths, error_ratios, accepted)
        if solved.radians is not None:
            self._limit_to_iteration(members, windows, solved, sizes + floors)
        self._rejections[members] = np.where(accepted, 0, self._rejections[members] + 1)
        # Even a window that is too long shows how large a state that starts from zero will be.
        self._peaks[:, members] = np.maximum(peaks, np.where(solved.converged, sizes, 0.0))

        kept = _Accepted(members, self._ranks[members], starts, ends, first, solved.jets)
        if not accepted.all():
            kept = _Accepted(*(field.compress(accepted, -1) for field in kept))
            if self._earlier is not None:
                self._following[members[~accepted]] = False
        self._accepted.append(kept)
        self.time[kept.members] = kept.ends
        self._last[:, kept.members] = kept.jets[:, -1]
        self._ranks[kept.members] += 1

    def _next_ends(self, starts: Array, lengths: Array) -> Array:
        """Return where the next windows end. Two that reach a breakpoint share the way, so that no sliver is left."""
        stops = self._stops[self._stops.searchsorted(starts, "right")]
        remaining = stops - starts
        return np.where(remaining <= _STRETCH * lengths, stops, starts + np.minimum(lengths, remaining / 2))

    def _follow_earlier(self, earlier: Curves, members: Indices, ends: Array, guess: Array) -> None:
        """Put the earlier windows in `ends` and their curves in `guess`, for the members that still keep near them."""
        states = self.kernel.states
        places = np.flatnonzero(self._following[members])
        if not len(places):
            return
        windows = self._positions[self._ranks[members[places]], members[places]]
        jets = earlier.jets[..., windows]
        shifts = guess[states, 0][:, places] - earlier.first[:, windows]
        near = (np.abs(shifts) <= _NEAR * peaks_of(jets[states])).all(0)
        jets[states] += shifts[:, None]
        ends[places[near]] = earlier.ends[windows[near]]
        guess[..., places[near]] = jets[..., near]
        self._following[members[places]] = near

    def _next_lengths(self, members: Indices, lengths: Array, error_ratios: Array, accepted: Mask) -> Array:
        """Return the lengths that would meet the aim.

        An error far below the aim may be only what the iteration left, and then says little of how much longer a window
        could be. While errors stay there, lengths follow their own trend too, as in Gustafsson's controller.
        """
        ideal = lengths * np.fmin((_AIM / error_ratios) ** self._exponent, _MOST_GROWTH)
        is_far_below = error_ratios < _FAR_BELOW
        trend = np.where(is_far_below, np.fmax(ideal / self._last_ideal[members], 1.0), 1.0)
        self._last_ideal[members] = np.where(is_far_below, ideal, np.nan)
        rejections = self._rejections[members]
        most = np.where(accepted, np.where(rejections > 0, 1.0, _MOST_GROWTH), _SHRINKAGE ** (1.0 + rejections))
        return np.asarray(np.minimum(trend * ideal, most * lengths))

    def _limit_to_iteration(self, members: Indices, windows: WindowBatch, solved: Solved, sizes: Array) -> None:
        """Keep the next windows short enough for the iteration to converge, and count the signs of stiffness."""
        assert solved.radians is not None
        radians = np.where(solved.converged, solved.radians, 0.0)
        longest = 2 * windows.half_widths * _RADIANS / radians
        limited = (longest < self.length[members]) & (radians > _RADIANS / 2)
        limited &= longest < _STIFF_SHARE * (self.end - self.time[members])
        if limited.any():
            changes = peaks_of(solved.jets[self.kernel.states] - windows.first[:, None])
            self._stiff_windows[members] += limited & (changes <= _CALM * sizes).all(0)
        self.length[members] = np.minimum(self.length[members], longest)

    def _curves(self) -> Curves:
        """Gather the windows of the members that have come to the end."""
        scheme = self.kernel.scheme
        none = np.zeros(0, np.int64)
        jets = np.zeros((scheme.n_jets, scheme.n_nodes, 0))
        empty = _Accepted(none, none, jets[0, 0], jets[0, 0], jets[self.kernel.states, 0], jets)
        fields = (np.concatenate(field, -1) for field in zip(empty, *self._accepted, strict=True))
        curves = Curves(self.kernel, self.parameters, *fields)
        complete = np.flatnonzero(self.time[curves.members] == self.end)
        return curves.reordered(complete[curves.ranks[complete].argsort(kind="stable")])


def solve_again(
    iteration: Iteration, guess: Curves, start: Array, accuracy: Accuracy, tolerance: float
) -> tuple[Curves, Array]:
    """Solve on the windows of `guess`, with the iteration's nodes, from the states `start` and to `tolerance`.

    Also returns each member's distance (members,) from its guess, with each variable on its own scale. A member that
    fails is NaN.
    """
    kernel = iteration.kernel
    values = kernel.scheme.values
    state = start.copy()
    peaks = np.abs(start)
    misses, sizes = np.zeros((2, len(values), guess.count))
    jets = np.empty((len(guess.jets), kernel.scheme.n_nodes, len(guess.members)))
    curves = replace(guess, kernel=kernel, first=np.empty_like(guess.first), jets=jets)
    for stage in guess.stages:
        members = guess.members[stage]
        curves.first[:, stage] = state[:, members]
        windows = curves.windows(stage)
        shifted = guess.kernel.interpolate(
            guess.jets[..., stage], guess.first[:, stage], windows.half_widths, kernel.scheme.basis.nodes
        )
        guessed = shifted.take(values, 0)
        own_peaks = peaks[:, members] = np.maximum(peaks[:, members], peaks_of(shifted[kernel.states]))
        shifted[kernel.states] += (windows.first - guess.first[:, stage])[:, None]
        solved = iteration.solve(windows, shifted, floors_of(kernel, own_peaks, accuracy), tolerance, is_final=True)
        if not solved.converged.all():
            solved.jets[..., ~solved.converged] = np.nan
        jets[..., stage] = solved.jets
        state[:, members] = solved.jets[kernel.states, -1]

        found = solved.jets.take(values, 0)
        sizes[:, members] = np.maximum(sizes[:, members], peaks_of(found))
        misses[:, members] = np.maximum(misses[:, members], peaks_of(found - guessed))
    return curves, np.where(misses == 0, 0.0, misses / sizes).max(0)
