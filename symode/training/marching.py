"""The schedule for initial-value problems: train one window after another, each as long as its accuracy allows."""

import bisect
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from symode.errors import Unsolvable
from symode.problem.system import Array
from symode.training.collocation import EPS, Chain, Collocation, Junction, half_lengths, host
from symode.training.conservation import Conservation
from symode.training.control import Accuracy, Control
from symode.training.guards import Finding, Guards
from symode.training.outcome import Budget
from symode.training.scanning import Domain, Scan, pulse_suspects
from symode.training.stability import FOLDS_PER_NODE, rates
from symode.training.stops import Stops, same_time
from symode.training.window import DenseWindow, SparseWindow, Window

# The first window spans this many radians of the fastest mode for each node.
_FIRST_RADIANS = 0.25
# A window's training ends this far inside its allowed error, since what is left adds up from window to window.
_TRAINING_SHARE = 0.01
# The shortest window, relative to its time or, at time zero, to the span.
_SHORTEST, _SHORTEST_AT_ZERO = 256 * EPS, 1e-80
# So many of the shortest windows in a row may be inaccurate, to pass an integrable singularity.
_FORCED = 3
# A window is cut at a crossing at most this often, and until the crossing is this share of the tolerance from its end.
_CUTS, _CROSSING_SHARE = 4, 0.01
# After this many rejections in a row, rounding is suspected; after this many, the need for damping.
_NOISY, _STUBBORN = 2, 4


class March:
    """Marches from the jets `start` at `origin` toward `end`. `cause` says why, if it ends early."""

    def __init__(
        self, grid: Collocation, parameters: Array, start: Array, span: tuple[float, float], accuracy: Accuracy
    ) -> None:
        self.grid, self.parameters, self.accuracy, (self.time, self.end) = grid, parameters, accuracy, span
        self.control, self.domain = Control(grid, accuracy, start), Domain(grid, accuracy.tolerance)
        self.conservation, self.stops = Conservation(grid, accuracy.tolerance), Stops(grid.model, parameters, *span)
        self.guards = Guards(grid, accuracy.tolerance)
        self.cause: str | None = None

        self.edges, self.junctions = [self.time], dict[int, Junction]()
        self.states: list[Tensor] = []
        self.jets: list[Tensor] = []
        self.modes: list[Array] = []
        self._forced, self._shortest = 0, _SHORTEST_AT_ZERO * abs(self.end - self.time)
        self._restart(torch.as_tensor(start))
        self.length = abs(self.end - self.time)
        radians = rates(grid, self.last, np.ones(1))[1][0] * self.length
        self.length *= min(1.0, _FIRST_RADIANS * grid.n_nodes / radians) if radians else 1.0

    def _restart(self, jets: Tensor) -> None:
        """Begin anew from these jets, at the origin or after an event."""
        grid = self.grid
        self.state = jets[: grid.n_states]
        if grid.model.system.lags:
            chain = self._with_next(self.time + self._shortest, jets.expand(grid.n_nodes, -1))
            self.last = Scan(grid, chain, len(chain.states) - 1, self.parameters).at(-np.ones(1)).nan_to_num()
        else:
            self.last = torch.cat([jets[None], grid.known(np.array([self.time]), self.parameters, 0.0)], 1)
        self.guards.reset(self.last)
        self.conservation.rebase(self.last)

    def chain(self, first: int = 0) -> Chain:
        """The windows from `first` on."""
        edges = np.array(self.edges[first:])
        junctions = {k - first: junction for k, junction in self.junctions.items() if first < k < len(self.states)}
        states, jets = torch.stack(self.states[first:]), torch.stack(self.jets[first:])
        return Chain(edges, half_lengths(edges), states, jets, np.array(self.modes[first:]), junctions)

    def _with_next(self, end: float, jets: Tensor | None = None) -> Chain:
        """A next window, after as many as the delays reach; without `jets`, its highest derivatives are zero."""
        grid, first = self.grid, len(self.states)
        if self.stops.delays:
            first = max(0, bisect.bisect_left(self.edges, self.time - max(self.stops.delays)) - 2)
        edges = np.array([*self.edges[first:], end])
        halves = half_lengths(edges)
        if jets is None:
            jets = grid.integrate(self.state[None], halves.new_zeros(1, grid.n_nodes, grid.n_variables), halves[-1:])[0]
        states, modes = (
            torch.stack([*self.states[first:], self.state]),
            np.array([*self.modes[first:], self.guards.modes]),
        )
        return Chain(edges, halves, states, torch.stack([*self.jets[first:], jets]), modes)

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
        grid = self.grid
        if not grid.dense:
            return SparseWindow(grid, self._with_next(end), self.parameters)
        known = grid.known(grid.times(self.time, end, grid.basis.nodes), self.parameters, self.guards.modes)
        return DenseWindow(grid, self.state, (end - self.time) / 2, known)

    def _train(self, window: Window, guess: Tensor | None = None, damped: bool = False) -> Tensor | None:
        start = self.last[:, : self.grid.n_jets] if guess is None else guess
        tolerance = max(_TRAINING_SHARE * self.accuracy.tolerance, 8 * EPS)
        return window.train(start, self.control.floors(), tolerance, damped)[0]

    def _advance(self) -> None:
        """Add one window, or change the sides of guards at the present time."""
        stop = self.stops.following(self.time)
        shortest = max(_SHORTEST * abs(self.time), self._shortest)
        end, guess, rejections, cuts = self._end_toward(stop, shortest), None, 0, 0
        while True:
            length, window = abs(end - self.time), self._window(end)
            x = self._train(window, guess, damped=rejections >= _STUBBORN and guess is None)
            if rejections >= _NOISY:
                self.control.noise = window.noise(window.holding(self.last.expand_as(window.base)) if x is None else x)
            excess = (
                math.inf if x is None else self.control.excess(host(x)[:, : self.grid.n_jets], (end - self.time) / 2)
            )
            minimal = length <= 2 * shortest
            finding: Finding | float | bool = False
            if x is not None and (excess <= 1 or (minimal and excess < math.inf and self._forced < _FORCED)):
                finding = self._inspect(x, end, minimal)

            previous = end
            if isinstance(finding, Finding):
                when = self.time + (end - self.time) * (finding.position + 1) / 2
                if finding.position == -1 or when == self.time:
                    return self._cross(finding)
                arrived = same_time(when, end) or abs(finding.position - 1) < _CROSSING_SHARE * self.accuracy.tolerance
                if arrived or cuts >= _CUTS or (finding.position > 1 and end == stop):
                    assert x is not None
                    self._accept(x, end, excess, rejections, cut=cuts > 0 or end == stop)
                    return self._cross(finding) if arrived or (abs(finding.position - 1) < 1e-6 and end != stop) else None
                end, cuts = (stop if (when - stop) * self.stops.sign > 0 else when), cuts + 1
            elif finding is True:
                assert x is not None
                return self._accept(x, end, excess, rejections, cut=cuts > 0 or end == stop)
            elif finding is not False:
                self.stops.add(finding)
                end = stop = finding
            elif minimal:
                raise Unsolvable(self._stall(x))
            else:
                rejections += 1
                self.length = length * self.control.shrinkage(excess if excess > 1 else math.inf, rejections)
                end = self._end_toward(stop, shortest)
            guess = (
                self._shortened(x, previous, end) if x is not None and excess * self.accuracy.tolerance < 0.01 else None
            )

    def _end_toward(self, stop: float, shortest: float) -> float:
        """The end of the next window. Two that reach the stop share the way, so that no sliver is left."""
        length, remaining = max(self.length, shortest), abs(stop - self.time)
        if remaining <= 1.05 * length:
            return stop
        return self.time + self.stops.sign * min(length, remaining / 2)

    def _shortened(self, x: Tensor, end: float, shorter: float) -> Tensor:
        """The jets of a trained window at the nodes of a shorter one."""
        grid, basis = self.grid, self.grid.basis
        s = torch.as_tensor((basis.nodes + 1) * ((shorter - self.time) / (end - self.time)) - 1)
        half = x.new_tensor((end - self.time) / 2)
        return grid.interpolate(self.state[None], x[None, :, : grid.n_jets], half, basis.integrals(s), basis.rates(s))[
            0
        ]

    def _inspect(self, x: Tensor, end: float, minimal: bool) -> Finding | float | bool:
        """Whether an accurate window may stand; or else where a guard changes side in it, or the time of a pulse."""
        grid, lowered = self.grid, self.grid.lowered
        suspects = pulse_suspects(grid, x) if lowered.pulses and not minimal else None
        finding: Finding | bool = True
        if lowered.guards or (suspects is not None and suspects.any()):
            chain = self._with_next(end, x[:, : grid.n_jets])
            scan = Scan(grid, chain, len(chain.states) - 1, self.parameters)
            if lowered.guards:
                finding = self.guards.inspect(scan) or minimal
            # Past a crossing the window holds no solution, so it is judged only once it is cut there.
            if finding is False or (isinstance(finding, Finding) and finding.position < 1 - 1e-6):
                return finding
            if suspects is not None and (position := scan.pulse(suspects)) is not None:
                return scan.time(position) if abs(position) < 1 - 1e-6 else False
        if self.accuracy.cautious:
            growth = rates(grid, x[1::3], np.full(len(x[1::3]), end - self.time))[0].max()
            if growth > FOLDS_PER_NODE * grid.n_nodes:
                return False
        return finding if self.domain.holds(x) else False

    def _accept(self, x: Tensor, end: float, excess: float, rejections: int, cut: bool) -> None:
        length = abs(end - self.time)
        self._append(x, end)
        self._forced = self._forced + 1 if excess > 1 else 0
        self.state = self.conservation.restart(self.last, self.control.sizes)
        growth = self.control.growth(excess)
        proposal = length * (min(growth, 1.0) if rejections > 1 else growth)
        self.length = max(proposal, self.length) if cut and growth > 1 else proposal
        self.guards.advance()

    def _append(self, x: Tensor, end: float) -> None:
        self.edges.append(end)
        self.states.append(self.state)
        self.jets.append(x[:, : self.grid.n_jets])
        self.modes.append(self.guards.modes)
        self.time, self.last = end, x[-1:]

    def _hold_instant(self) -> None:
        """Add a window of no length, which holds the values before or after an event where no other does."""
        x = self._train(self._window(self.time), damped=True)
        if x is None:
            raise Unsolvable(self._stall(x))
        self._append(x, self.time)

    def _cross(self, finding: Finding) -> None:
        lowered, count = self.grid.lowered, len(self.states)
        self.length = min(self.length, self.guards.change(finding, self.time, self.last))
        self.junctions.setdefault(count, Junction(next(iter(finding.crossing), None)))
        self.stops.kink(self.time)
        crossed = [index - self.guards.n_switches for index in finding.sides if index >= self.guards.n_switches]
        if crossed:
            allowed = host(lowered.provisos(self.last))[0]
            for index in (index for index in crossed if allowed[index]):
                self._fire(lowered.crossing_indices[index])

    def _fire(self, index: int) -> None:
        grid = self.grid
        if not self.states or self.junctions.get(len(self.states), Junction()).event is not None:
            self._hold_instant()
        self.junctions[len(self.states)] = self.junctions.get(len(self.states), Junction())._replace(event=index)
        state = grid.lowered.jumps[index](self.last)[0]
        if not bool(state.isfinite().all()):
            raise Unsolvable(f"the event in {grid.model.system.events[index].place} gives a value that is not finite")
        self._restart(torch.cat([state, self.last[0, grid.n_states : grid.n_jets]]))
        self.stops.kink(self.time)
        if grid.model.system.events[index].stop:
            self.end = self.time

    def _stall(self, x: Tensor | None) -> str:
        """Why no window, however short, can be trained from here."""
        grid, system = self.grid, self.grid.model.system
        now, advice = (
            f"{system.time} = {self.time:.6g}",
            "end the span before that, or check the equations and their signs",
        )
        if self.jets:
            # The values when the way still to go was a million times the last window: a pole has left them far behind.
            distances = np.abs(np.array(self.edges[1:]) - self.time)
            earlier = max(0, int(np.count_nonzero(distances > 1e6 * abs(self.edges[-1] - self.edges[-2]))) - 1)
            before, latest = (
                np.abs(host(self.jets[earlier])[:, grid.values]).max(0),
                np.abs(host(self.last)[0, grid.values]),
            )
            growth = np.where(latest > 1e150, np.inf, latest / np.maximum(before, np.finfo(float).tiny))
            if growth.max() > 1.3:
                return f"{system.variables[int(growth.argmax())]} blows up near {now}; {advice}"
        window = self._window(self.time + self.stops.sign * max(1e3 * _SHORTEST * abs(self.time), self._shortest))
        ahead = window.holding(self.last.expand_as(window.base)) if x is None else x
        if not (bool(grid.lowered.equations(ahead).isfinite().all()) and self.domain.holds(ahead)):
            return f"the solution leaves the domain of a function in the equations at {now}; {advice}"
        return f"the equations are singular at {now}, and no solution continues past it; {advice}"
