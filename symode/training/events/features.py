"""Looking between a window's nodes, for the zeros of guards and for pulses that the nodes miss."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from symode.compiler.runtime.lowered import Table
from symode.system.records import Array
from symode.training.arrays import Mask, to_numpy
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.sampling import Sampler
from symode.training.collocation.scheme import Scheme
from symode.training.events import chebyshev
from symode.training.events.chebyshev import NEGLIGIBLE, POSITIONS, zeros

# From this position on, a landmark lies at the end of the window.
AT_END = 1 - 1e-6
# A pulse can hide only where its argument spans this much; for a power, the logarithm of the function.
_WIDE = 8.0
# An argument is resolved when its series ends this small; for a power, relative to its size.
_RESOLVED = 1e-4
# A function that changes by this share of its range from a landmark to the next node is not resolved.
_ABRUPT = 0.3
# A function is flat if it changes by this share of its value.
_FLAT = 1e-9
# The far tail of a pulse of height 1 may go unresolved below this.
_NOTHING = 1e-40
# A zero of a denominator inside a window is examined at these distances. It is a pole if the function doubles toward
# it, or if the numerator's zero is apart from it by more than this share of the denominator's size.
_INSIDE, _BESIDE, _FAINT = 1 - 1e-9, (-1e-7, 1e-7, 1e-4), 1e-12
# A window goes this share of the way to a pole.
_APPROACH = 0.9
# A lagged value that passes more edges than this is checked there, to this many times the error that its nodes show.
_FEW_EDGES, _ECHO = 2, 30.0


class WindowScan:
    """One window of a chain, sampled at the Chebyshev `POSITIONS`."""

    def __init__(self, scheme: Scheme, piecewise: PiecewiseSolution, window: int, parameters: Array) -> None:
        self.scheme, self.piecewise, self.window, self.parameters = scheme, piecewise, window, parameters

    def at(self, positions: Array) -> Tensor:
        sampler = Sampler(self.scheme, self.piecewise.edges, np.full(len(positions), self.window), positions)
        return sampler.columns(self.piecewise, self.parameters)

    @cached_property
    def columns(self) -> Tensor:
        return self.at(POSITIONS)

    def expand(self, table: Table) -> tuple[Array, Array]:
        """Each expression's samples and its Chebyshev series, both (expressions, positions)."""
        samples = to_numpy(table(self.columns)).T
        return samples, chebyshev.through(samples)

    def time(self, position: float) -> float:
        start, end = self.piecewise.edges[self.window : self.window + 2]
        return float(start + (end - start) * (position + 1) / 2)

    def misses_echo(self, x: Array, delays: list[float], tolerance: float) -> bool:
        """Whether a lagged value has a feature between the nodes, where `x` has its columns.

        Such a feature needed short windows when it first came, so their edges show where to look.
        """
        scheme, (start, end) = self.scheme, self.piecewise.edges[self.window : self.window + 2]
        positions = (
            2 * (np.add.outer(delays, self.piecewise.edges[: self.window + 1]).ravel() - start) / (end - start) - 1
        )
        positions = positions[np.abs(positions) < AT_END]
        if len(positions) <= _FEW_EDGES * len(delays):
            return False
        lags = slice(scheme.n_jets, scheme.n_jets + len(delays))
        values = to_numpy(self.at(positions))[:, lags]
        seen = to_numpy(scheme.basis.rates(torch.as_tensor(positions))) @ x[:, lags]
        local_errors = np.abs(to_numpy(scheme.basis.weakest) @ x[:, lags]).max(0)
        return bool((np.abs(values - seen) > _ECHO * (local_errors + tolerance * np.abs(values).max(0))).any())

    def pulse(self, suspects: Mask) -> float | None:
        """The first position, maybe an end, at which one of the suspect functions does what the nodes do not see.

        A pulse or a step lies at a zero or an extremum of its argument, and the argument is smooth; a window that
        is too long even for the argument gives its end.
        """
        lowered = self.scheme.lowered
        samples, terms = self.expand(lowered.pulse_tables[1])
        searched = suspects & np.isfinite(terms).all(1)
        sizes = np.abs(samples)
        clear = np.maximum(sizes.min(1) / 100, _RESOLVED * np.where(lowered.pulse_powers, sizes.max(1), 1.0))
        if (searched & (np.abs(terms[:, -4:]).max(1) > np.maximum(clear, NEGLIGIBLE * 100 * sizes.max(1)))).any():
            return 1.0
        missed = (position for i in np.flatnonzero(searched).tolist() for position in self._missed(i, terms[i]))
        return min(missed, default=None)

    def _missed(self, index: int, argument: Array) -> list[float]:
        lowered, nodes = self.scheme.lowered, self.scheme.basis.nodes
        crossings = zeros(argument)
        marks = np.concatenate([[-1, 1], zeros(chebyshev.derivative(argument))])
        poles = self._poles(index, crossings, argument) if lowered.pulse_powers[index] else []
        marks = marks if lowered.pulse_powers[index] else np.append(marks, crossings)
        marks = marks[marks <= 1]
        values = to_numpy(lowered.pulse_tables[0](self.at(np.concatenate([nodes, marks]))))[:, index]
        at_nodes, at_marks, after = values[: len(nodes)], values[len(nodes) :], np.searchsorted(nodes, marks)
        neighbours = at_nodes[np.clip([after - 1, after], 0, len(nodes) - 1)]
        # A denominator that vanishes at an end makes it a singular end, which the nodes stay clear of.
        vanishes = np.abs(chebyshev.value(argument, marks)) < NEGLIGIBLE * np.abs(argument).sum()
        counted = ~(vanishes & (np.abs(marks) == 1) & bool(lowered.pulse_powers[index]))
        spread = np.ptp(np.concatenate([at_nodes, at_marks[counted & np.isfinite(at_marks)]]))
        abrupt = np.abs(neighbours - at_marks).max(0) > _ABRUPT * spread + _FLAT * np.abs(at_marks)
        counted &= (np.abs(marks) < 1) | (spread > _NOTHING) | bool(lowered.pulse_powers[index])
        return [*marks[counted & (abrupt | np.isinf(at_marks))].tolist(), *poles]

    def _poles(self, index: int, crossings: Array, denominator: Array) -> list[float]:
        """Positions short of the zeros of a denominator that the numerator does not cancel.

        A window can glide through a faint pole, where the solution itself turns away, so a pole is approached in steps.
        At a zero that is cancelled there must be no edge, where the last node would evaluate 0/0.
        """
        crossings, pulse = crossings[np.abs(crossings) < _INSIDE], self.scheme.lowered.pulses[index]
        if not len(crossings):
            return []
        x = self.at((crossings + np.array(_BESIDE)[:, None]).ravel())
        (before, after, far), bases = (
            to_numpy(table(x))[:, index].reshape(3, -1) for table in self.scheme.lowered.pulse_tables
        )
        residues = np.abs((before - after) / (1 / bases[0] - 1 / bases[1]))
        noise = _FAINT * (np.abs(denominator).sum() + abs(float(pulse.argument.as_coeff_Add()[0])) / 10)
        cancelled = (np.abs(before) <= 2 * np.abs(far)) & (residues <= noise * np.abs(far))
        return list((_APPROACH * (crossings[~cancelled] + 1) - 1).tolist())


def pulse_suspects(scheme: Scheme, x: Tensor) -> Mask:
    """Which functions could hide a pulse in a window with these columns, which reach to both its ends."""
    arguments, powers = to_numpy(scheme.lowered.pulse_tables[1](x)), scheme.lowered.pulse_powers
    low, high = np.fmin.reduce(arguments), np.fmax.reduce(arguments)
    spans = np.where(powers, np.where(low * high > 0, powers * np.abs(np.log(high / low)), np.inf), high - low)
    return np.asarray(spans > _WIDE)


class Domain:
    """Whether the equations' roots are of numbers that are negative by more than the accuracy explains."""

    def __init__(self, scheme: Scheme, tolerance: float) -> None:
        self.scheme, self.slack, self.peaks = scheme, tolerance, np.zeros(len(scheme.lowered.radicands))

    def holds(self, x: Array) -> bool:
        if not len(self.peaks):
            return True
        table = self.scheme.lowered.radicand_table
        radicands = to_numpy(table(torch.from_numpy(x)))
        self.peaks = np.fmax(self.peaks, radicands.max(0))
        if (radicands >= 0).all():
            return True
        moved = torch.tensor(x)
        moved[:, : self.scheme.n_jets] *= 1 + self.slack
        return bool((radicands >= -self.slack * self.peaks - np.abs(to_numpy(table(moved)) - radicands)).all())
