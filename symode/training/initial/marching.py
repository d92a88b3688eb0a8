"""The schedule for initial-value problems: train one window after another, each as long as its accuracy allows."""

import bisect
import math
from collections.abc import Iterator

import numpy as np
import torch

from symode.errors import Unsolvable
from symode.problem.system import Array
from symode.training.chains.collocation import EPS, Chain, Collocation, Junction, half_lengths, host
from symode.training.chains.junctions import onto_constraints
from symode.training.chains.sampling import Sampler
from symode.training.chains.scanning import Scan
from symode.training.chains.stability import rates
from symode.training.chains.stops import Stops, same_time
from symode.training.chains.window import DelayWindow, DenseWindow, LargeWindow, Window
from symode.training.initial import causes
from symode.training.initial.branch import Branch
from symode.training.initial.conservation import Conservation
from symode.training.initial.control import Accuracy, Control
from symode.training.initial.guards import Finding
from symode.training.initial.lookout import UNSOUND, Lookout, Sight
from symode.training.outcome import Budget

# The first window spans this many radians of the fastest mode for each node.
_FIRST_RADIANS = 0.18
# A window's training ends this far inside its allowed error, and further in a long march: what is left adds up.
_TRAINING_SHARE, _LEAST_SHARE, _SHORT_MARCH = 0.3, 1e-3, 8
# The shortest window, relative to its time or, at time zero, to the span.
_SHORTEST, _SHORTEST_AT_ZERO = 256 * EPS, 1e-80
# So many of the shortest windows in a row may be inaccurate, to pass an integrable singularity.
_FORCED = 3
# A window is cut at a crossing at most this often, and until the crossing is this share of the tolerance from its end.
_CUTS, _CROSSING_SHARE = 4, 0.01
# After this many rejections in a row, rounding is suspected; after this many, the need for damping.
_NOISY, _STUBBORN = 2, 4
# Noise just below the tolerance causes no rejection but keeps windows short, so it is measured this often too.
_NOISE_CHECK = 24
# A rejected window with a local error below this is a good guess for a shorter one.
_USABLE = 0.01
# A window that looks back into itself costs about this many that do not.
_PAST_DELAY = 3.0
# The cause of a stall is sought this many of the shortest windows ahead.
_LOOK_AHEAD = 1e3


def _stacked(arrays: list[Array]) -> torch.Tensor:
    return torch.from_numpy(np.array(arrays))


class March:
    """Marches from the jets `start` at `origin` toward `end`. `cause` says why, if it ends early."""

    def __init__(
        self, grid: Collocation, parameters: Array, start: Array, span: tuple[float, float], accuracy: Accuracy
    ) -> None:
        self.grid, self.parameters, self.accuracy, (self.time, self.end) = grid, parameters, accuracy, span
        self.control, self.branch = Control(grid, accuracy, start), Branch(grid, accuracy)
        self.conservation, self.stops = Conservation(grid, accuracy.tolerance), Stops(grid.model, parameters, *span)
        self.lookout = Lookout(grid, accuracy, self.stops.delays)
        self.guards = self.lookout.guards
        self.cause: str | None = None

        self.edges, self.junctions = [self.time], dict[int, Junction]()
        self.states: list[Array] = []
        self.jets: list[Array] = []
        self.modes: list[Array] = []
        self._forced, self._shortest = 0, _SHORTEST_AT_ZERO * abs(self.end - self.time)
        self._restart(start)
        self.length = abs(self.end - self.time)
        radians = rates(grid, self.last, np.ones(1))[1][0] * self.length
        self.length *= min(1.0, _FIRST_RADIANS * grid.n_nodes / radians) if radians else 1.0

    def _restart(self, jets: Array) -> None:
        """Begin anew from these jets, at the origin or after an event."""
        grid = self.grid
        self.state = jets[: grid.n_states]
        if grid.model.system.lags:
            self.last = host(self._scan(self.time + _SHORTEST * (self.end - self.time), jets[None]).at(-np.ones(1)))
        else:
            self.last = np.concatenate([jets[None], grid.known(np.array([self.time]), self.parameters, 0.0)], 1)
        self.guards.reset(self.last)
        self.conservation.rebase(self.last)

    def chain(self, first: int = 0) -> Chain:
        """The windows from `first` on."""
        edges = np.array(self.edges[first:])
        junctions = {k - first: junction for k, junction in self.junctions.items() if first < k < len(self.states)}
        states, jets = _stacked(self.states[first:]), _stacked(self.jets[first:])
        return Chain(edges, half_lengths(edges), states, jets, np.array(self.modes[first:]), junctions)

    def _with_next(self, end: float, jets: Array | None = None) -> Chain:
        """A next window, after as many as the delays reach; without `jets`, its highest derivatives are zero."""
        grid, first = self.grid, len(self.states)
        if self.stops.delays:
            first = max(0, bisect.bisect_left(self.edges, self.time - max(self.stops.delays)) - 2)
        edges = np.array([*self.edges[first:], end])
        halves, states = half_lengths(edges), _stacked([*self.states[first:], self.state])
        if jets is None:
            still = halves.new_zeros(1, grid.n_nodes, grid.n_variables)
            jets = host(grid.integrate(states[-1:], still, halves[-1:])[0])
        modes = np.array([*self.modes[first:], self.guards.modes])
        return Chain(edges, halves, states, _stacked([*self.jets[first:], jets]), modes)

    def windows(self, budget: Budget) -> Iterator[None]:
        """March, pausing after each window."""
        try:
            while True:
                while (event := self.stops.due(self.time)) is not None:
                    self._fire(event)
                if self.time == self.end:
                    break
                if cause := budget.spent():
                    raise Unsolvable(cause)
                self._advance()
                yield
            if (junction := self.junctions.get(len(self.states))) and junction.event is not None:
                self._hold_instant()
        except Unsolvable as cause:
            self.cause = str(cause)

    def _window(self, end: float) -> Window:
        grid, length, delays = self.grid, end - self.time, self.stops.delays
        if delays and length > min(delays) and not same_time(end, self.time + min(delays)):
            return DelayWindow(grid, self._with_next(end), self.parameters)
        if delays:
            # The delays reach only into earlier windows, so the lagged values are known.
            chain = self._with_next(end)
            nodes = Sampler.nodes(grid, chain.edges, len(chain.states) - 1)
            known = host(nodes.columns(chain, self.parameters))[:, grid.n_jets :]
        else:
            known = grid.known(grid.times(self.time, end, grid.basis.nodes), self.parameters, self.guards.modes)
        return (DenseWindow if grid.dense else LargeWindow)(grid, self.state, length / 2, known)

    def _train(self, window: Window, guess: Array | None = None, damped: bool = False) -> Array | None:
        start = self.last[:, : self.grid.n_jets] if guess is None else guess
        share = max(_TRAINING_SHARE / (1 + len(self.states) / _SHORT_MARCH), _LEAST_SHARE)
        tolerance = max(share * self.accuracy.tolerance, 8 * EPS)
        return window.train(start, self.control.floors(), tolerance, damped)

    def _advance(self) -> None:
        """Add one window, or change the sides of guards at the present time."""
        stop, shortest = self.stops.following(self.time), max(_SHORTEST * abs(self.time), self._shortest)
        end, guess, rejections, cuts = self._end_toward(stop, shortest), None, 0, 0
        while True:
            length, previous = end - self.time, end
            x, excess, sight = self._attempt(end, guess, rejections, minimal=abs(length) <= 2 * shortest)
            if x is None or not sight.sound or (sight.position is not None and cuts > 2 * _CUTS):
                if abs(length) <= 2 * shortest:
                    raise Unsolvable(self._stalled(x))
                rejections, cuts = rejections + 1, min(cuts, _CUTS)
                self.length = abs(length) * self.control.shrinkage(excess if excess > 1 else math.inf, rejections)
                end = self._end_toward(stop, shortest)
            elif sight.position is None:
                return self._accept(x, end, excess, rejections, cut=cuts > 0 or end == stop)
            elif sight.finding is None:
                end = stop = self.time + length * (sight.position + 1) / 2
                self.stops.add(stop)
                self.length, cuts = abs(end - self.time), cuts + 1
            else:
                when, miss = self.time + length * (sight.position + 1) / 2, abs(sight.position - 1)
                if when == self.time:
                    return self._cross(sight.finding)
                arrived = same_time(when, end) or miss < _CROSSING_SHARE * self.accuracy.tolerance
                if arrived or cuts >= _CUTS or (sight.position > 1 and end == stop):
                    # A crossing just beyond the end is left for the next window to find.
                    self._accept(x, end, excess, rejections, cut=cuts > 0 or end == stop)
                    return self._cross(sight.finding) if arrived or sight.position < 1 else None
                end, cuts = stop if (when - stop) * length > 0 else when, cuts + 1
            usable = x is not None and excess * self.accuracy.tolerance < _USABLE
            guess = self._shortened(x, previous, end) if x is not None and usable else None

    def _attempt(
        self, end: float, guess: Array | None, rejections: int, minimal: bool
    ) -> tuple[Array | None, float, Sight]:
        """Train a window up to `end`: its columns, its local error over what is allowed, and what else it shows."""
        window, length = self._window(end), end - self.time
        x = self._train(window, guess, damped=rejections >= _STUBBORN and guess is None)
        if rejections >= _NOISY or (x is not None and len(self.states) % _NOISE_CHECK == _NOISE_CHECK - 1):
            self.control.hear(window.noise(window.holding(self.last) if x is None else x))
        if x is None:
            return x, math.inf, UNSOUND
        jets = x[:, : self.grid.n_jets]
        excess = self.control.excess(jets, length / 2)
        if excess > 1 and not (minimal and self._forced < _FORCED and self.control.negligible(jets, length / 2)):
            return x, excess, UNSOUND
        sight = self.lookout.inspect(self.last, x, length, minimal, lambda: self._scan(end, x))
        # The highest derivatives may jump at a junction.
        tied = sight.sound and sight.position != -1 and len(self.states) not in self.junctions
        return x, excess, UNSOUND if tied and not self._on_branch(x) else sight

    def _on_branch(self, x: Array) -> bool:
        if self.branch.continues(self.last, x):
            return True
        # The last window's end may just be unfinished. At a singular origin there are no values to compare with.
        instant = self._train(self._window(self.time), damped=True)
        return not self.states if instant is None else self.branch.continues(instant, x)

    def _scan(self, end: float, x: Array) -> Scan:
        chain = self._with_next(end, np.broadcast_to(x[:, : self.grid.n_jets], (self.grid.n_nodes, self.grid.n_jets)))
        return Scan(self.grid, chain, len(chain.states) - 1, self.parameters)

    def _end_toward(self, stop: float, shortest: float) -> float:
        """The end of the next window. Two that reach the stop share the way, so that no sliver is left."""
        length, remaining = max(self.length, shortest), abs(stop - self.time)
        if self.stops.delays and 1 < length / min(self.stops.delays) < _PAST_DELAY:
            length = min(self.stops.delays)
        if remaining <= 1.05 * length:
            return stop
        return self.time + self.stops.sign * min(length, remaining / 2)

    def _shortened(self, x: Array, end: float, shorter: float) -> Array:
        """The jets of a trained window at the nodes of a shorter one."""
        grid, half = self.grid, torch.tensor((end - self.time) / 2, dtype=torch.float64)
        matrices = grid.basis.matrices((grid.basis.nodes + 1) * ((shorter - self.time) / (end - self.time)) - 1)
        return host(
            grid.interpolate(torch.from_numpy(self.state), torch.from_numpy(x[:, : grid.n_jets]), half, *matrices)
        )

    def _accept(self, x: Array, end: float, excess: float, rejections: int, cut: bool) -> None:
        length = abs(end - self.time)
        self._append(x, end)
        self._forced = self._forced + 1 if excess > 1 else 0
        self.state = self.conservation.restart(self.last, self.control.sizes)
        growth = self.control.growth(excess)
        proposal = length * (min(growth, 1.0) if rejections > 1 else growth)
        self.length = max(proposal, self.length) if cut and growth > 1 else proposal
        self.guards.advance()

    def _append(self, x: Array, end: float) -> None:
        self.edges.append(end)
        self.states.append(self.state)
        self.jets.append(x[:, : self.grid.n_jets])
        self.modes.append(self.guards.modes)
        self.time, self.last = end, x[-1:]

    def _hold_instant(self) -> None:
        """Add a window of no length, which holds the values before or after an event where no other does."""
        x = self._train(self._window(self.time), damped=True)
        if x is None:
            raise Unsolvable(self._stalled(x))
        self._append(x, self.time)

    def _cross(self, finding: Finding) -> None:
        lowered, count = self.grid.lowered, len(self.states)
        self.length = min(self.length, self.guards.change(finding, self.time, self.last))
        self.junctions.setdefault(count, Junction(next(iter(finding.crossing), None)))
        self.stops.kink(self.time)
        if self.grid.model.constraints and self.guards.n_switches:
            self.state = onto_constraints(self.grid, self.last[0], self.guards.modes)
        crossed = [index - self.guards.n_switches for index in finding.sides if index >= self.guards.n_switches]
        if crossed:
            allowed = host(lowered.provisos(torch.from_numpy(self.last)))[0]
            for index in (index for index in crossed if allowed[index]):
                self._fire(lowered.crossing_indices[index])

    def _fire(self, index: int) -> None:
        grid = self.grid
        if not self.states or self.junctions.get(len(self.states), Junction()).event is not None:
            self._hold_instant()
        self.junctions[len(self.states)] = self.junctions.get(len(self.states), Junction())._replace(event=index)
        state = grid.lowered.jumps[index](self.last)[0]
        if not np.isfinite(state).all():
            raise Unsolvable(f"the event in {grid.model.system.events[index].place} gives a value that is not finite")
        self._restart(np.concatenate([state, self.last[0, grid.n_states : grid.n_jets]]))
        self.stops.kink(self.time)
        if grid.model.system.events[index].stop:
            self.end = self.time

    def _stalled(self, x: Array | None) -> str:
        if x is None:
            ahead = self.time + self.stops.sign * _LOOK_AHEAD * max(_SHORTEST * abs(self.time), self._shortest)
            x = self._window(ahead).holding(self.last)
        in_domain = bool(np.isfinite(self.grid.lowered.equations(x)).all()) and self.lookout.domain.holds(x)
        return causes.stalled(self.grid, self.chain() if self.states else None, self.time, in_domain)
