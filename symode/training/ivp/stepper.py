"""The stepper: it trains a window of a given length from the present state, and keeps those that are accepted.

It chooses no lengths and knows no events. `marching.py` joins it to the step controller and the event locator.
"""

import bisect
from typing import NamedTuple

import numpy as np
import torch

from symode.compiler.passes.delays import depends_on_state
from symode.system.records import Array
from symode.training.arrays import EPS, to_numpy
from symode.training.collocation.piecewise import BRIEF, Junction, PiecewiseSolution
from symode.training.collocation.sampling import Sampler
from symode.training.collocation.scheme import Scheme
from symode.training.collocation.window import DelayWindow, DenseWindow, LargeWindow, StateDelayWindow, Window
from symode.training.events.breakpoints import same_time
from symode.training.events.features import WindowScan

# The resolution of the time axis: the least distance between edges, relative to their time.
RESOLUTION = 256 * EPS


class Step(NamedTuple):
    """The extent of a next window. Its signed `length` is the distance to `end`, unless the window is brief."""

    end: float
    length: float


def _stacked(arrays: list[Array]) -> torch.Tensor:
    return torch.from_numpy(np.array(arrays))


class Stepper:
    """The accepted windows of a march, and the point from which the next one starts.

    Attributes:
        time: The last edge.
        state: (states,) What the next window starts from.
        last: (1, columns) The columns at `time`: those at the end of the last window, or just after an event.
        modes: (switches,) The modes of the next window.
        exact_lengths: Whether windows may be shorter than the time axis resolves, as on a very steep front.
    """

    def __init__(self, scheme: Scheme, parameters: Array, start: Array, origin: float, delays: list[float]) -> None:
        """Begin at the time `origin` with the jets `start`. `delays` are those that are constant."""
        system = scheme.model.system
        self.scheme = scheme
        self.parameters = parameters
        self.delays = delays
        self._has_lags = bool(system.lags)
        self._delays_vary = len(delays) < len(system.lags)
        self._delays_hold_state = any(depends_on_state(lag, system) for lag in system.lags)
        # Where delays vary, any window may be reached, and all are kept stacked: their states and their jets.
        self._past = torch.zeros(0, scheme.n_states).double(), torch.zeros(0, scheme.n_nodes, scheme.n_jets).double()
        # Delays and fits solve for all windows at once, by a Jacobian that takes the lengths from the edges.
        self.exact_lengths = not (system.lags or (system.experiments and system.unknowns))

        self.edges = [origin]
        self.lengths: list[float] = []
        self.states: list[Array] = []
        self.jets: list[Array] = []
        self.window_modes: list[Array] = []
        self.junctions: dict[int, Junction] = {}

        self.time = origin
        # The time that brief windows have covered beyond `time`.
        self._carry = 0.0
        self.modes = np.zeros(len(scheme.model.switches))
        self.state = start[: scheme.n_states]
        if system.lags:
            just_after = self.step_to(origin + RESOLUTION * (system.span[1] - origin))
            self.last_columns = to_numpy(self.scan(just_after, start[None]).at(-np.ones(1)))
        else:
            self.last_columns = np.concatenate([start[None], scheme.known(np.array([origin]), parameters, 0.0)], 1)

    def step_to(self, end: float) -> Step:
        """Return the step that ends at this time."""
        return Step(end, end - self.time)

    def step_of(self, length: float) -> Step:
        """Return the step of this signed length, or of the nearest that the time axis has."""
        if not (self.exact_lengths and abs(length) < BRIEF * abs(self.time)):
            return self.step_to(self.time + length)
        covered = self._carry + length
        return Step(self.time + covered if abs(covered) >= RESOLUTION * abs(self.time) else self.time, length)

    def window(self, step: Step) -> Window:
        """Set up the collocation equations of a next window."""
        scheme = self.scheme
        if not self._has_lags:
            times = scheme.times(self.time, step.end, scheme.basis.nodes)
            known = scheme.known(times, self.parameters, self.modes)
        elif self._delays_hold_state:
            return StateDelayWindow(scheme, self._with_next(step), self.parameters)
        elif self._looks_into_itself(step):
            return DelayWindow(scheme, self._with_next(step), self.parameters)
        else:
            # The delays reach only into earlier windows, so the lagged values are known.
            piecewise = self._with_next(step)
            nodes = Sampler.nodes(scheme, piecewise.edges, len(piecewise.states) - 1)
            known = to_numpy(nodes.columns(piecewise, self.parameters))[:, scheme.n_jets :]
        return (DenseWindow if scheme.dense else LargeWindow)(scheme, self.state, step.length / 2, known)

    def _looks_into_itself(self, step: Step) -> bool:
        """Tell whether a delay that is known beforehand reaches from a next window into that window."""
        if not self._delays_vary:
            return step.length > min(self.delays) and not same_time(step.end, self.time + min(self.delays))
        scheme = self.scheme
        times = scheme.times(self.time, step.end, scheme.basis.nodes)
        x = np.zeros((scheme.n_nodes, scheme.model.layout.size))
        x[:, scheme.model.layout.known] = scheme.known(times, self.parameters, self.modes)
        return bool((times[:, None] - to_numpy(scheme.lowered.delays(torch.from_numpy(x))) > self.time).any())

    def scan(self, step: Step, x: Array) -> WindowScan:
        """Return a view between the nodes of a next window with the columns `x`, (nodes or 1, columns)."""
        jets = x[:, : self.scheme.n_jets].repeat(self.scheme.n_nodes // len(x), 0)
        piecewise = self._with_next(step, jets)
        return WindowScan(self.scheme, piecewise, len(piecewise.states) - 1, self.parameters)

    def shortened(self, x: Array, step: Step, shorter: Step) -> Array:
        """Return the jets (nodes, jets) of the trained window `x` at the nodes of a shorter one."""
        scheme = self.scheme
        matrices = scheme.basis.matrices((scheme.basis.nodes + 1) * (shorter.length / step.length) - 1)
        return scheme.interpolate(self.state, x[:, : scheme.n_jets], step.length / 2, *matrices)

    def append(self, step: Step, x: Array) -> None:
        """Accept a window with the columns `x` (nodes, columns). The caller sets the `state` that follows it."""
        self.edges.append(step.end)
        self.lengths.append(step.length)
        self.states.append(self.state)
        self.jets.append(x[:, : self.scheme.n_jets])
        self.window_modes.append(self.modes)
        if self._delays_vary:
            self._past = self._past_with(self.state, self.jets[-1])
        self._carry = self._carry + step.length if step.end == self.time else 0.0
        self.time = step.end
        self.last_columns = x[-1:]

    def truncate(self, count: int) -> None:
        """Keep only the first `count` windows, at the end of a march that has failed."""
        for records in (self.lengths, self.states, self.jets, self.window_modes):
            del records[count:]
        del self.edges[count + 1 :]
        self.time = self.edges[-1]

    def piecewise(self, first: int = 0) -> PiecewiseSolution:
        """Return the accepted windows from `first` on."""
        later = range(first + 1, len(self.states))
        return PiecewiseSolution(
            np.array(self.edges[first:]),
            _half_widths(self.lengths[first:]),
            _stacked(self.states[first:]),
            _stacked(self.jets[first:]),
            np.array(self.window_modes[first:]),
            {window - first: self.junctions[window] for window in later if window in self.junctions},
        )

    def first_reached(self, time: float) -> int:
        """Return a window before which the delays reach none from this time on."""
        return 0 if self._delays_vary else max(0, bisect.bisect_left(self.edges, time - max(self.delays)) - 2)

    def _with_next(self, step: Step, jets: Array | None = None) -> PiecewiseSolution:
        """Return a next window, after as many as the delays reach. Without `jets`, its highest derivatives are zero."""
        scheme = self.scheme
        first = self.first_reached(self.time) if self._has_lags else len(self.states)
        half_widths = _half_widths([*self.lengths[first:], step.length])
        if jets is None:
            jets = scheme.integrate(self.state[None], np.zeros(scheme.n_variables), step.length / 2)[0]
        edges = np.array([*self.edges[first:], step.end])
        modes = np.array([*self.window_modes[first:], self.modes])
        if self._delays_vary:
            return PiecewiseSolution(edges, half_widths, *self._past_with(self.state, jets), modes)
        states = _stacked([*self.states[first:], self.state])
        return PiecewiseSolution(edges, half_widths, states, _stacked([*self.jets[first:], jets]), modes)

    def _past_with(self, state: Array, jets: Array) -> tuple[torch.Tensor, torch.Tensor]:
        """Stack the states and the jets of all windows, and of one more."""
        return torch.cat([self._past[0], _stacked([state])]), torch.cat([self._past[1], _stacked([jets])])


def _half_widths(lengths: list[float]) -> torch.Tensor:
    return torch.from_numpy(np.array(lengths).reshape(-1, 1, 1) / 2)
