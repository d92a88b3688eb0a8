"""Solving a batch to a tolerance. Every member is solved twice on the same windows, the second time with more nodes.

The second solution is the result, and the difference between the two estimates its global error. The first starts from
values that are off by a few rounding errors, so that the difference also shows a solution that is too sensitive.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch

from symode.networks.device import CPU
from symode.system.records import Array
from symode.training.arrays import EPS, Indices, Mask, noise
from symode.training.batch.checks import loses_digits, misses_modes, near_singularities
from symode.training.batch.curves import Curves
from symode.training.batch.equations import Equations
from symode.training.batch.iterations import Iteration, Newton, Picard
from symode.training.batch.kernel import BatchKernel, kernel_for
from symode.training.batch.marching import BatchMarch, TooLarge, solve_again
from symode.training.ivp.controller import Accuracy
from symode.training.outcome import Budget

# Below this tolerance, rounding needs the estimate of a single solve.
LEAST_TOLERANCE = 1e-11
# The difference may miss part of the error where convergence is slow, as beside a singularity.
SAFETY = 3.0
# The rounding in evaluating a network, relative to its variable.
_EVALUATION = 500 * EPS
# The local tolerance over `tol`, and at its loosest; and the floor of each state's size over its largest so far.
_LOCAL_SHARE = 0.3
_LOOSEST = 1e-3
_FLOOR = 1e-3
# The second solve iterates to this share of the local tolerance, which leaves it a smooth function of the parameters.
_SECOND_SHARE = 1e-4
# The first solve's start is moved by this many rounding errors.
_DISTURBANCE = 8.0
# A member's windows are halved up to this often, while each time leaves at most this share of the error.
HALVINGS = 2
_LEAST_GAIN = 0.5
# A part has about this many numbers at the nodes of one stage, which makes the cost of each call small beside its work.
_PART_NUMBERS = 2**17
_DEVICE_PART_NUMBERS = 2**19
# Calls cost more than factorisations do, up to this many members times the square of the variables.
_FEW = 40
# At most one member in this many is a straggler.
_STRAGGLERS = 10
# Earlier windows serve this many solves. After that they may be shorter than the members need.
_MOST_REUSES = 20


class Method(NamedTuple):
    """An iteration, with the nodes of the first and of the second solve, and the device that it may use."""

    iteration: type[Iteration]
    nodes: tuple[int, int]
    device: torch.device = CPU

    def on(self, kernel: BatchKernel) -> Iteration:
        """Return the iteration for one of the two solves."""
        return self.iteration(kernel, self.device)


PICARD = Method(Picard, (12, 16))
NEWTON = Method(Newton, (12, 16))
# For a few members, on longer windows.
NEWTON_FOR_FEW = Method(Newton, (20, 28))


@dataclass(frozen=True, eq=False)
class Pair:
    """The two solves of some members of a part."""

    method: Method
    accuracy: Accuracy
    coarse: Curves
    fine: Curves
    # (members,): how far apart they are, with each variable on its own scale.
    distances: Array

    @classmethod
    def completing(cls, method: Method, accuracy: Accuracy, coarse: Curves, parameters: Array) -> Self:
        """Make the second solve, for the members' true `parameters`."""
        equations = coarse.kernel.equations
        kernel = kernel_for(equations, method.nodes[1])
        guess = replace(coarse, parameters=parameters)
        tolerance = _SECOND_SHARE * accuracy.tolerance
        fine, distances = solve_again(method.on(kernel), guess, equations.start(parameters), accuracy, tolerance)
        return cls(method, accuracy, coarse, fine, distances)

    def of(self, kept: Mask) -> Self:
        """Return the solves of the `kept` members (members,)."""
        return replace(self, coarse=self.coarse.of(kept), fine=self.fine.of(kept))

    def solved_on(self, guess: Curves) -> Self:
        """Solve both again, on the windows of a refined copy of the first solve."""
        start = _disturbed(guess.kernel.equations.start(self.fine.parameters))
        tolerance = _SECOND_SHARE * self.accuracy.tolerance
        coarse, _ = solve_again(self.method.on(guess.kernel), guess, start, self.accuracy, tolerance)
        return self.completing(self.method, self.accuracy, coarse, self.fine.parameters)

    def errors(self) -> Array:
        """Estimate each member's error (members,), with each variable on its own scale. It is NaN for a failed one."""
        return np.where(self.fine.present, SAFETY * self.distances + _EVALUATION, np.nan)


@dataclass(frozen=True, eq=False)
class Part:
    """Consecutive members of a batch. Those that it vouches for are each in one of the `pairs`."""

    rows: slice
    pairs: list[Pair]
    # (members,): the estimated error; infinite for the members that are left to a single solve.
    errors: Array
    # How many solves have started from these windows.
    reuses: int = 0

    @property
    def size(self) -> int:
        """The count of numbers that it holds."""
        return sum(pair.coarse.jets.size + pair.fine.jets.size for pair in self.pairs)

    def jets(self, times: Array, rows: Indices) -> Array:
        """Return these `rows` of the jets at increasing `times` (n,), as (members, n, rows); NaN where it has none."""
        values = np.full((len(self.errors), len(times), len(rows)), np.nan)
        with torch.inference_mode():
            for pair in self.pairs:
                pair.fine.fill(values, times, rows)
        return values


def solve_batch(
    equations: Equations,
    parameters: Array,
    tol: float,
    budget: Budget,
    earlier: Sequence[Part] = (),
    first: int = 0,
    device: torch.device = CPU,
) -> Iterator[Part]:
    """Solve for each row of `parameters` (members, parameters) from the `first` on, in parts of bounded size.

    If the `earlier` parts had as many members, each starts from its own windows and curves there. Picard's sweeps
    over many members run on the `device`.
    """
    count = len(parameters)
    numbers = _PART_NUMBERS if device == CPU else _DEVICE_PART_NUMBERS
    largest = max(1, numbers // (len(equations.model.jets) * PICARD.nodes[0]))
    is_alike = bool(earlier) and earlier[-1].rows.stop == count
    warm_parts = {part.rows.start: part for part in earlier if is_alike and part.reuses < _MOST_REUSES}
    while first < count:
        warm = warm_parts.pop(first, None)
        parts_left = math.ceil((count - first) / largest)
        rows = warm.rows if warm else slice(first, first + math.ceil((count - first) / parts_left))
        try:
            yield solve_part(equations, parameters, rows, tol, budget, warm, device)
            first = rows.stop
        except TooLarge:
            largest = max(1, (rows.stop - first) // 4)


def solve_part(
    equations: Equations,
    parameters: Array,
    rows: slice,
    tol: float,
    budget: Budget,
    warm: Part | None,
    device: torch.device,
) -> Part:
    """Solve these rows by the cheapest method first, and those that it leaves by the next. Raises TooLarge."""
    own = np.ascontiguousarray(parameters[rows].T)
    errors = np.full(own.shape[1], np.inf)
    pairs: list[Pair] = []
    if tol < LEAST_TOLERANCE:
        return Part(rows, pairs, errors)
    accuracy = Accuracy(min(_LOCAL_SHARE * tol, _LOOSEST), _FLOOR)
    earlier = {pair.method: pair.coarse for pair in reversed(warm.pairs if warm else [])}
    was_stiff = {method.iteration for method in earlier} == {Newton}
    left = np.ones(len(errors), bool)
    few = _FEW // len(equations.rates) ** 2
    picard = PICARD._replace(device=device)
    # Overflow and NaN are how a member fails.
    with torch.inference_mode(), np.errstate(all="ignore"):
        start = _disturbed(equations.start(own))
        for is_last in (False, True):
            is_few = left.sum() <= few
            method = NEWTON_FOR_FEW if is_few else NEWTON if is_last else picard
            if not left.any() or (not is_last and (is_few or was_stiff)):
                continue
            iteration = method.on(kernel_for(equations, method.nodes[0]))
            march = BatchMarch(iteration, _disturbed(own), start, equations.model.system.span[1], earlier.get(method))
            # A few that need many more windows than the others are quicker by a method of their own.
            coarse = march.run(left, accuracy, budget, few=0 if is_last else min(few, len(left) // _STRAGGLERS))
            if coarse.present.any():
                found, beyond_help = _settle(Pair.completing(method, accuracy, coarse, own), errors, tol)
                pairs += found
                left &= np.isinf(errors) & ~beyond_help
    return Part(rows, pairs, errors, 0 if warm is None else warm.reuses + 1)


def _settle(pair: Pair, errors: Array, tol: float) -> tuple[list[Pair], Mask]:
    """Halve members' windows until they pass, and enter their `errors`. Also tell which no other method would help."""
    settled = []
    beyond_help = np.zeros(len(errors), bool)
    previous = np.full(len(errors), np.inf)
    for halvings in range(HALVINGS + 1):
        if halvings:
            pair = pair.solved_on(pair.coarse.halved())
        estimates = pair.errors()
        accurate = pair.of(estimates <= tol)
        passed = accurate.fine.present
        if passed.any():
            beyond_help |= near_singularities(accurate.fine) | loses_digits(accurate.fine, tol)
            passed = passed & ~beyond_help & ~misses_modes(accurate.coarse)
        if passed.any():
            errors[passed] = estimates[passed]
            settled.append(pair.of(passed))
        beyond_help |= (estimates > tol) & ((estimates > _LEAST_GAIN * previous) | (halvings == HALVINGS))
        previous = np.where(estimates > tol, estimates, np.inf)
        pair = pair.of(~passed & ~beyond_help & np.isfinite(estimates))
        if not pair.fine.present.any():
            break
    return settled, beyond_help


def _disturbed(values: Array) -> Array:
    """Move the values (rows, members) by a few rounding errors, alike for all members."""
    shares = noise((len(values), 1))
    return values * (1 + _DISTURBANCE * (shares + np.sign(shares) * EPS / 2))
