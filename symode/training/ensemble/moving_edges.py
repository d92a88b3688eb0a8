"""The discontinuities whose times move with the parameters, beyond those at a guard, which the junctions hold.

These are the events at set times, and the jumps that a delay brings back. Where one comes later, the state gains the
jump in its rate for that long. An edge can move in one way only, so those with several causes are noted as ties.
"""

from typing import NamedTuple

import numpy as np
import sympy as sp
from scipy import sparse

from symode import failures
from symode.compiler.passes.switches import smooth
from symode.compiler.runtime.columns import lag_histories, parameter_columns
from symode.compiler.runtime.evaluator import evaluate
from symode.failures import Failure, Unsolvable
from symode.system.calculus import gradients
from symode.system.records import Array, Event, Statement, System
from symode.training.arrays import to_numpy
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.piecewise import Junction, PiecewiseSolution
from symode.training.collocation.saltation import Edge, GuardAtEdge, guard_at_edge, passage
from symode.training.collocation.sampling import Sampler

# A rate jumps if it changes at an edge by this share of its largest size.
_JUMP = 1e-5
# Times that are this share of the span apart are the same.
_SAME = 1e-11
# The march may have taken a guard's crossing at a junction that is up to this share of the span from it.
_MERGED = 1e-6


class Tie(NamedTuple):
    """An edge with several causes."""

    time: float
    # (causes, unknowns): the derivatives of the time of each.
    shifts: sparse.csr_array

    def spreads(self, directions: Array, least: Array, tol: float) -> Array:
        """Return how fast the causes move apart in each of the `directions` (unknowns, directions).

        That is zero up to the `least` (directions,) plus this share of how fast they move.
        """
        shifts = self.shifts @ directions
        spreads = np.ptp(shifts, axis=0)
        return np.where(spreads > least + tol * np.abs(shifts).max(0), spreads, 0.0)


class MovingEdges:
    """Finds how each edge's time depends on the unknowns of a coupled system, from the first edge to the last.

    Attributes:
        ties: What `jacobian` has found. Its result is right only if the causes of each move together.
    """

    def __init__(self, coupled: CoupledSystem, piecewise: PiecewiseSolution, parameters: Array) -> None:
        self.coupled = coupled
        self.scheme = coupled.scheme
        self.system: System = self.scheme.model.system
        self.piecewise = piecewise
        self.parameters = parameters
        self._slack = _SAME * (self.system.span[1] - self.system.span[0])
        self._rate_sizes = np.abs(to_numpy(piecewise.jets)[..., self.scheme.successor]).max((0, 1))
        self.ties: list[Tie] = []
        self._junction_times = piecewise.edges[list(piecewise.junctions)]
        # The discontinuities so far: the time of each, and its derivatives (1, unknowns).
        self._sources: list[tuple[float, sparse.csr_array]] = [(self.system.span[0], self._by_parameters(0.0))]

    def jacobian(self, shape: tuple[int, int]) -> sparse.csr_array:
        """Return what these edges add to the Jacobian of the coupled system. Raises Unsolvable if that is not known."""
        piecewise = self.piecewise
        added = sparse.csr_array(shape)
        for window in range(1, len(piecewise.states)) if self.system.lags else sorted(piecewise.junctions):
            time = float(piecewise.edges[window])
            junction = piecewise.junctions.get(window)
            timed = self._event_shifts(time, junction or Junction())
            echoes, in_history = self._echo_shifts(time)
            if junction is not None and junction.guard is not None:
                self._note_tie(window, [*timed, *echoes])
                if self.system.lags:
                    guard = guard_at_edge(self.scheme, piecewise, window, self.parameters)
                    self._sources.append((time, self._guard_shift(window, guard)))
                continue
            rate_jump = passage(self.scheme, piecewise, window, self.parameters).rate_jump
            is_jump = bool((np.abs(rate_jump) > _JUMP * self._rate_sizes).any())
            shifts = [*timed, *echoes] or in_history
            if is_jump and not shifts:
                raise Unsolvable(not_differentiable(self.system, time))
            self._note_tie(window, shifts if is_jump else [*timed, *echoes])
            if shifts and (is_jump or junction is not None):
                self._sources.append((time, shifts[0]))
            if shifts and shifts[0].nnz:
                rows = self.coupled.continuity_rows(window)
                added -= sparse.csr_array((rate_jump, (rows, 0 * rows)), (shape[0], 1)) @ shifts[0]
        return added

    def ties_at_guards(self) -> list[Tie]:
        """Find only the ties of a guard with other guards and with events at set times."""
        for window, junction in sorted(self.piecewise.junctions.items()):
            if junction.guard is not None:
                self._note_tie(window, self._event_shifts(float(self.piecewise.edges[window]), junction))
        return self.ties

    def _by_parameters(self, slopes: Array | float) -> sparse.csr_array:
        row = np.zeros((1, self.coupled.n_unknowns))
        row[0, self.coupled.n_weights :] = slopes
        return sparse.csr_array(row)

    def _linearised(self, expression: sp.Expr) -> tuple[float, Array]:
        """Evaluate an expression of the parameters, and its gradient (parameters,)."""
        values = parameter_columns(self.system, self.parameters)
        gradient = gradients(values)(expression)
        found = evaluate([expression, *(gradient.get(symbol, 0 * symbol) for symbol in values)], values)
        return float(found[0]), found[1:]

    def _note_tie(self, window: int, shifts: list[sparse.csr_array]) -> None:
        """Note an edge if it has several causes: its guards, and those with these `shifts`."""
        time = float(self.piecewise.edges[window])
        suspects = self._acting_guards(window)
        if len(suspects) + len(shifts) < 2:
            return
        if suspects:
            # An event may also throw a guard across its level from afar. That guard is no cause.
            gaps = np.abs(self._junction_times - time)
            reach = gaps.min(where=gaps > 0, initial=2 * _MERGED * np.ptp(self.system.span)) / 2
            guards = map(Edge(self.scheme, self.piecewise, window, self.parameters).guard, suspects)
            causes = [guard for guard in guards if abs(guard.offset) < reach * abs(guard.speed)]
            shifts = [*shifts, *(self._guard_shift(window, guard) for guard in causes)]
        if len(shifts) > 1:
            self.ties.append(Tie(time, sparse.csr_array(sparse.vstack(shifts))))

    def _acting_guards(self, window: int) -> list[int]:
        """List the guards of the switches that are thrown at an edge, and of the events that fire there."""
        modes = self.piecewise.modes
        thrown = [] if modes is None else np.flatnonzero(modes[window] != modes[window - 1]).tolist()
        events = [self.system.events[index] for index in self.piecewise.junctions.get(window, Junction()).events]
        positions = self.scheme.lowered.guard_positions
        return sorted({*thrown, *(positions[guard] for event in events for guard in event.guards)})

    def _guard_shift(self, window: int, guard: GuardAtEdge) -> sparse.csr_array:
        """Differentiate the time at which a guard crosses its level."""
        end = Sampler(self.scheme, self.piecewise.edges, np.array([window - 1]), np.ones(1))
        slopes = -guard.gradient / guard.speed if guard.speed else 0 * guard.gradient
        return sparse.csr_array(slopes[None]) @ end.design(self.piecewise, self.parameters)

    def _event_shifts(self, time: float, junction: Junction) -> list[sparse.csr_array]:
        """Differentiate the time of each event at a set time that fires at this junction."""
        events = [self.system.events[index] for index in junction.events]
        shifts = [self._by_parameters(self._event_slopes(event, time)) for event in events if event.at is not None]
        # An event at the start of the span stays there, whatever set it off.
        return shifts or ([self._by_parameters(0.0)] if time == self.system.span[0] else [])

    def _event_slopes(self, event: Event, time: float) -> Array:
        first, slopes = self._linearised(event.at)
        if event.every is None:
            return slopes
        period, period_slopes = self._linearised(event.every)
        return slopes + (round((time - first) / period) if period > 0 else 0) * period_slopes

    def _echo_shifts(self, time: float) -> tuple[list[sparse.csr_array], list[sparse.csr_array]]:
        """Differentiate the time of each earlier discontinuity that a constant delay brings back to this one.

        The second list is for the delays that may bring back a jump of the history.
        """
        symbols = {parameter.symbol for parameter in self.system.parameters}
        shifts = []
        in_history = []
        for lag, history in zip(self.system.lags, lag_histories(self.system), strict=True):
            if not lag.delay.free_symbols <= symbols:
                return [], []
            delay, slopes = self._linearised(lag.delay)
            own = self._by_parameters(slopes)
            shifts += [shift + own for source, shift in self._sources if abs(time - delay - source) <= self._slack]
            switches = smooth([Statement(history, lag.place)])[1]
            stays = all(symbols.isdisjoint(switch.argument.free_symbols) for switch in switches)
            if time - delay < self.system.span[0] and switches and stays:
                in_history.append(own)
        return shifts, in_history


def not_differentiable(system: System, time: float) -> Failure:
    """Say that the jump at this time has no derivative."""
    return failures.JUMP_NOT_DIFFERENTIABLE.format(moment=f"{system.time} = {time:.6g}")
