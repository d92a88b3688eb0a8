"""The schedule for initial-value problems: train one window after another, each as long as its accuracy allows."""

import bisect
import math
from collections.abc import Iterator

import numpy as np
import torch

from symode import failures
from symode.failures import Failure, Unsolvable
from symode.system.records import Array
from symode.training.arrays import EPS, to_numpy
from symode.training.collocation.piecewise import Junction, PiecewiseSolution, half_widths_of
from symode.training.collocation.saltation import onto_constraints
from symode.training.collocation.sampling import Sampler
from symode.training.collocation.scheme import Scheme
from symode.training.collocation.stability import rates
from symode.training.collocation.window import DelayWindow, DenseWindow, LargeWindow, Window
from symode.training.events.breakpoints import Breakpoints, same_time
from symode.training.events.detection import GuardCrossing
from symode.training.events.features import WindowScan
from symode.training.ivp import causes
from symode.training.ivp.acceptance import UNSOUND, Acceptance, AcceptanceChecks
from symode.training.ivp.branch import Branch
from symode.training.ivp.conservation import Conservation
from symode.training.ivp.controller import Accuracy, StepController
from symode.training.outcome import Budget, Firing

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
    """Marches from the jets `start` at `origin` toward `end`. `failure` says why, if it ends early."""

    def __init__(
        self, scheme: Scheme, parameters: Array, start: Array, span: tuple[float, float], accuracy: Accuracy
    ) -> None:
        self.scheme, self.parameters, self.accuracy, (self.time, self.end) = scheme, parameters, accuracy, span
        self.controller, self.branch = StepController(scheme, accuracy, start), Branch(scheme, accuracy)
        self.conservation, self.breakpoints = (
            Conservation(scheme, accuracy.tolerance),
            Breakpoints(scheme.model, parameters, *span),
        )
        self.checks = AcceptanceChecks(scheme, accuracy, self.breakpoints.delays)
        self.guards = self.checks.guards
        self.failure: Failure | None = None
        self.firings: list[Firing] = []
        self.notes: list[str] = []

        self.edges, self.junctions = [self.time], dict[int, Junction]()
        self.states: list[Array] = []
        self.jets: list[Array] = []
        self.modes: list[Array] = []
        self._forced, self._shortest = 0, _SHORTEST_AT_ZERO * abs(self.end - self.time)
        self._restart(start)
        self.length = abs(self.end - self.time)
        radians = rates(scheme, self.last, np.ones(1))[1][0] * self.length
        self.length *= min(1.0, _FIRST_RADIANS * scheme.n_nodes / radians) if radians else 1.0

    def _restart(self, jets: Array) -> None:
        """Begin anew from these jets, at the origin or after an event."""
        scheme = self.scheme
        self.state = jets[: scheme.n_states]
        if scheme.model.system.lags:
            self.last = to_numpy(self._scan(self.time + _SHORTEST * (self.end - self.time), jets[None]).at(-np.ones(1)))
        else:
            self.last = np.concatenate([jets[None], scheme.known(np.array([self.time]), self.parameters, 0.0)], 1)
        self.guards.reset(self.last)
        self.conservation.rebase(self.last)

    def piecewise(self, first: int = 0) -> PiecewiseSolution:
        """The windows from `first` on."""
        edges = np.array(self.edges[first:])
        junctions = {k - first: junction for k, junction in self.junctions.items() if first < k < len(self.states)}
        states, jets = _stacked(self.states[first:]), _stacked(self.jets[first:])
        return PiecewiseSolution(edges, half_widths_of(edges), states, jets, np.array(self.modes[first:]), junctions)

    def _with_next(self, end: float, jets: Array | None = None) -> PiecewiseSolution:
        """A next window, after as many as the delays reach; without `jets`, its highest derivatives are zero."""
        scheme, first = self.scheme, len(self.states)
        if self.breakpoints.delays:
            first = max(0, bisect.bisect_left(self.edges, self.time - max(self.breakpoints.delays)) - 2)
        edges = np.array([*self.edges[first:], end])
        half_widths, states = half_widths_of(edges), _stacked([*self.states[first:], self.state])
        if jets is None:
            still = half_widths.new_zeros(1, scheme.n_nodes, scheme.n_variables)
            jets = to_numpy(scheme.integrate(states[-1:], still, half_widths[-1:])[0])
        modes = np.array([*self.modes[first:], self.guards.modes])
        return PiecewiseSolution(edges, half_widths, states, _stacked([*self.jets[first:], jets]), modes)

    def windows(self, budget: Budget) -> Iterator[None]:
        """March, pausing after each window."""
        try:
            while True:
                while (event := self.breakpoints.due(self.time)) is not None:
                    self._fire(event)
                if self.time == self.end:
                    break
                if failure := budget.spent():
                    raise Unsolvable(failure)
                self._advance()
                yield
            if (junction := self.junctions.get(len(self.states))) and junction.event is not None:
                self._hold_instant()
        except Unsolvable as error:
            self.failure = error.failure

    def _window(self, end: float) -> Window:
        scheme, length, delays = self.scheme, end - self.time, self.breakpoints.delays
        if delays and length > min(delays) and not same_time(end, self.time + min(delays)):
            return DelayWindow(scheme, self._with_next(end), self.parameters)
        if delays:
            # The delays reach only into earlier windows, so the lagged values are known.
            piecewise = self._with_next(end)
            nodes = Sampler.nodes(scheme, piecewise.edges, len(piecewise.states) - 1)
            known = to_numpy(nodes.columns(piecewise, self.parameters))[:, scheme.n_jets :]
        else:
            known = scheme.known(scheme.times(self.time, end, scheme.basis.nodes), self.parameters, self.guards.modes)
        return (DenseWindow if scheme.dense else LargeWindow)(scheme, self.state, length / 2, known)

    def _train(self, window: Window, guess: Array | None = None, damped: bool = False) -> Array | None:
        start = self.last[:, : self.scheme.n_jets] if guess is None else guess
        share = max(_TRAINING_SHARE / (1 + len(self.states) / _SHORT_MARCH), _LEAST_SHARE)
        tolerance = max(share * self.accuracy.tolerance, 8 * EPS)
        return window.train(start, self.controller.floors(), tolerance, damped)

    def _advance(self) -> None:
        """Add one window, or change the sides of guards at the present time."""
        stop, shortest = self.breakpoints.following(self.time), max(_SHORTEST * abs(self.time), self._shortest)
        end, guess, rejections, cuts = self._end_toward(stop, shortest), None, 0, 0
        while True:
            length, previous = end - self.time, end
            x, excess, sight = self._attempt(end, guess, rejections, minimal=abs(length) <= 2 * shortest)
            if x is None or not sight.sound or (sight.position is not None and cuts > 2 * _CUTS):
                if abs(length) <= 2 * shortest:
                    raise Unsolvable(self._stalled(x))
                rejections, cuts = rejections + 1, min(cuts, _CUTS)
                self.length = abs(length) * self.controller.shrinkage(excess if excess > 1 else math.inf, rejections)
                end = self._end_toward(stop, shortest)
            elif sight.position is None:
                return self._accept(x, end, excess, rejections, cut=cuts > 0 or end == stop)
            elif sight.finding is None:
                end = stop = self.time + length * (sight.position + 1) / 2
                self.breakpoints.add(stop)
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
    ) -> tuple[Array | None, float, Acceptance]:
        """Train a window up to `end`: its columns, its local error over what is allowed, and what else it shows."""
        window, length = self._window(end), end - self.time
        x = self._train(window, guess, damped=rejections >= _STUBBORN and guess is None)
        if rejections >= _NOISY or (x is not None and len(self.states) % _NOISE_CHECK == _NOISE_CHECK - 1):
            self.controller.set_noise(window.noise(window.holding(self.last) if x is None else x))
        if x is None:
            return x, math.inf, UNSOUND
        jets = x[:, : self.scheme.n_jets]
        excess = self.controller.excess(jets, length / 2)
        if excess > 1 and not (minimal and self._forced < _FORCED and self.controller.negligible(jets, length / 2)):
            return x, excess, UNSOUND
        sight = self.checks.inspect(self.last, x, length, minimal, lambda: self._scan(end, x))
        # The highest derivatives may jump at a junction.
        tied = sight.sound and sight.position != -1 and len(self.states) not in self.junctions
        return x, excess, UNSOUND if tied and not self._on_branch(x) else sight

    def _on_branch(self, x: Array) -> bool:
        if self.branch.continues(self.last, x):
            return True
        # The last window's end may just be unfinished. At a singular origin there are no values to compare with.
        instant = self._train(self._window(self.time), damped=True)
        return not self.states if instant is None else self.branch.continues(instant, x)

    def _scan(self, end: float, x: Array) -> WindowScan:
        piecewise = self._with_next(
            end, np.broadcast_to(x[:, : self.scheme.n_jets], (self.scheme.n_nodes, self.scheme.n_jets))
        )
        return WindowScan(self.scheme, piecewise, len(piecewise.states) - 1, self.parameters)

    def _end_toward(self, stop: float, shortest: float) -> float:
        """The end of the next window. Two that reach the stop share the way, so that no sliver is left."""
        length, remaining = max(self.length, shortest), abs(stop - self.time)
        if self.breakpoints.delays and 1 < length / min(self.breakpoints.delays) < _PAST_DELAY:
            length = min(self.breakpoints.delays)
        if remaining <= 1.05 * length:
            return stop
        return self.time + self.breakpoints.sign * min(length, remaining / 2)

    def _shortened(self, x: Array, end: float, shorter: float) -> Array:
        """The jets of a trained window at the nodes of a shorter one."""
        scheme, half = self.scheme, torch.tensor((end - self.time) / 2, dtype=torch.float64)
        matrices = scheme.basis.matrices((scheme.basis.nodes + 1) * ((shorter - self.time) / (end - self.time)) - 1)
        return to_numpy(
            scheme.interpolate(torch.from_numpy(self.state), torch.from_numpy(x[:, : scheme.n_jets]), half, *matrices)
        )

    def _accept(self, x: Array, end: float, excess: float, rejections: int, cut: bool) -> None:
        length = abs(end - self.time)
        self._append(x, end)
        self._forced = self._forced + 1 if excess > 1 else 0
        self.state = self.conservation.restart(self.last, self.controller.sizes)
        growth = self.controller.growth(excess)
        proposal = length * (min(growth, 1.0) if rejections > 1 else growth)
        self.length = max(proposal, self.length) if cut and growth > 1 else proposal
        self.guards.advance()

    def _append(self, x: Array, end: float) -> None:
        self.edges.append(end)
        self.states.append(self.state)
        self.jets.append(x[:, : self.scheme.n_jets])
        self.modes.append(self.guards.modes)
        self.time, self.last = end, x[-1:]

    def _hold_instant(self) -> None:
        """Add a window of no length, which holds the values before or after an event where no other does."""
        x = self._train(self._window(self.time), damped=True)
        if x is None:
            raise Unsolvable(self._stalled(x))
        self._append(x, self.time)

    def _cross(self, finding: GuardCrossing) -> None:
        lowered, count = self.scheme.lowered, len(self.states)
        self.length = min(self.length, self.guards.change(finding, self.time, self.last))
        self.junctions.setdefault(count, Junction(next(iter(finding.crossing), None)))
        self.breakpoints.kink(self.time)
        if self.scheme.model.constraints and self.guards.n_switches:
            self.state = onto_constraints(self.scheme, self.last[0], self.guards.modes)
        crossed = [index - self.guards.n_switches for index in finding.sides if index >= self.guards.n_switches]
        if crossed:
            allowed = to_numpy(lowered.event_conditions(torch.from_numpy(self.last)))[0]
            for index in (index for index in crossed if allowed[index]):
                self._fire(lowered.crossing_indices[index])

    def _fire(self, index: int) -> None:
        scheme = self.scheme
        if not self.states or self.junctions.get(len(self.states), Junction()).event is not None:
            self._hold_instant()
        self.junctions[len(self.states)] = self.junctions.get(len(self.states), Junction())._replace(event=index)
        state = scheme.lowered.jumps[index](self.last)[0]
        if not np.isfinite(state).all():
            raise Unsolvable(failures.EVENT_NOT_FINITE.format(place=scheme.model.system.events[index].place))
        before = self.last[0, : scheme.n_jets]
        after = np.concatenate([state, before[scheme.n_states :]])
        self.firings.append(Firing(self.time, index, before, after))
        self._restart(after)
        self.breakpoints.kink(self.time)
        if scheme.model.system.events[index].stop:
            self.end = self.time

    def _stalled(self, x: Array | None) -> Failure:
        if x is None:
            ahead = self.time + self.breakpoints.sign * _LOOK_AHEAD * max(_SHORTEST * abs(self.time), self._shortest)
            x = self._window(ahead).holding(self.last)
        in_domain = bool(np.isfinite(self.scheme.lowered.equations(x)).all()) and self.checks.domain.holds(x)
        return causes.stalled(self.scheme, self.piecewise() if self.states else None, self.time, in_domain)
