"""The members of a family, each trained on the physics, and the measure of a difference between two."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from symode import failures
from symode.compiler.model import Model
from symode.failures import Failure, Unsolvable
from symode.networks.family import UNSTRETCHED, Box
from symode.networks.windows import Windows
from symode.norm import MOST_NOISE, ErrorNorm
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.batch.curves import Curves
from symode.training.batch.equations import batch_equations
from symode.training.batch.solve import Part, solve_batch
from symode.training.family.removable import Quotients
from symode.training.outcome import Budget, Trained
from symode.training.solve import solve_member

# A member's tolerance over the family's. Interpolation amplifies the members' errors, so they get the tight share
# until one of them cannot meet it.
_TIGHT_SHARE = 1e-3
_LOOSE_SHARE = 0.1
_TIGHTEST = 1e-12
# Where a member is looked at in each window. Not at the very edges: members place a jump a rounding error apart.
_POSITIONS = np.clip((1 - np.cos(np.linspace(0, np.pi, 33))) / 2, 1e-7, 1 - 1e-7)
# A boundary member that differs from its start by more than this may be on another branch, unless the step to it was
# no more than this share of the box.
_LARGEST_CHANGE = 0.3
_SHORT_STEP = 1 / 64
# Fewer members than this are trained as quickly one by one.
_LEAST_BATCH = 4
# A member at which the equations read 0/0 is taken from this share of the box away, times the tolerance.
_BESIDE = 0.03


def relative_error(differences: Tensor, scales: Tensor) -> Tensor:
    """Return the largest of the `differences` (..., times, variables) over their `scales`, as (...)."""
    return (differences.abs() / scales).nan_to_num(torch.inf, torch.inf).amax((-2, -1))


def resolving_times(edges: Tensor) -> Tensor:
    """Return increasing times that show all detail in the windows with these edges."""
    return (edges[:-1, None] + edges.diff()[:, None] * torch.as_tensor(_POSITIONS)).flatten()


@dataclass(frozen=True, eq=False)
class Member:
    """The solution at one choice of the `constants` (varied,), with its own estimate of its `error`."""

    constants: Tensor
    network: Windows
    span: tuple[float, float]
    error: float
    norm: ErrorNorm

    @cached_property
    def edges(self) -> Tensor:
        """The span's ends and the edges of the windows; the end comes twice after an event there."""
        start, end = self.constants.new_tensor(self.span)[:, None]
        lower_ends = self.network.starts + self.network.lengths.clamp(max=0)
        return torch.cat([start, lower_ends[1:], end])

    @cached_property
    def peaks(self) -> Tensor:
        """Each variable's largest magnitude, (variables,)."""
        return self(resolving_times(self.edges)).abs().amax(0)

    @cached_property
    def scales(self) -> Tensor:
        """What each variable's error is relative to, (1, variables)."""
        return torch.as_tensor(self.norm.scales(to_numpy(self.peaks)))[None]

    def __call__(self, times: Tensor) -> Tensor:
        """Evaluate at increasing times (n,), as (n, variables). Past the end of the span, follow the tangent there."""
        within = times.clamp(max=self.span[1])
        values = self.network.derivative(within)
        if times[-1] > self.span[1]:
            values = values + (times - within)[:, None] * self.network.derivative(within[-1:], 1)
        return values


class SharedNorm:
    """The measure of error for members that were not trained alone: that of a sample, in proportion to their sizes."""

    def __init__(self, sample: list[Member]) -> None:
        norms = []
        for member in sample:
            largest = float(member.scales.max())
            norms.append(ErrorNorm(member.norm.reach / largest, member.norm.resolution / largest))
        self._per_unit = ErrorNorm.covering(norms)

    def scales(self, values: Tensor) -> Tensor:
        """Return what errors in `values` (..., times, variables) are relative to, as (..., 1, variables)."""
        peaks = values.abs().amax(-2, keepdim=True)
        largest = peaks.amax(-1, keepdim=True)
        units = torch.where(largest > 0, largest, 1.0)
        return torch.as_tensor(self._per_unit.scales(to_numpy(peaks / units))) * units


def times_of(members: list[Member]) -> Tensor:
    """Return times that resolve all of these members."""
    return resolving_times(torch.unique(torch.cat([member.edges for member in members])))


def constants_of(members: list[Member]) -> Tensor:
    """Return the members' constants, (members, varied)."""
    return torch.stack([member.constants for member in members])


def largest_scales(members: list[Member]) -> Tensor:
    """Return each variable's largest scale among the members, (1, variables)."""
    return torch.stack([member.scales for member in members]).amax(0)


def difference(first: Member, second: Member, scales: Tensor) -> float:
    """Return how far apart two members' curves are, relative to `scales`."""
    times = times_of([first, second])
    return float(relative_error(first(times) - second(times), scales))


class Members:
    """Trains members on demand, each once. Raises Unsolvable where one fails or the budget is spent."""

    def __init__(self, model: Model, tol: float, budget: Budget) -> None:
        self.model = model
        self.budget = budget
        low, high = torch.tensor([(p.low, p.high) for p in model.system.varied], dtype=torch.float64).T
        self.box = Box(low, high, torch.full_like(low, UNSTRETCHED))
        self.trained: dict[tuple[float, ...], Member] = {}
        # The windows in all members so far, and the phrase for the progress line.
        self.windows = 0
        self.stage = "training, first members"
        self._quotients = Quotients(model)
        self._step_beside = _BESIDE * tol
        self._loose_tolerance = _LOOSE_SHARE * tol
        self._tolerance = min(max(_TIGHT_SHARE * tol, _TIGHTEST), self._loose_tolerance)

    def __call__(self, constants: Tensor) -> Member:
        """Return the member at `constants` (varied,)."""
        key = tuple(constants.tolist())
        if key not in self.trained:
            self.budget.progress(self.stage)
            is_boundary_problem = self.model.origin is None
            member = self._continue_to(constants) if is_boundary_problem and self.trained else self._train(constants)
            self.trained[key] = member
            self.windows += len(member.network.starts)
        return self.trained[key]

    def several(self, constants: Tensor) -> list[Member]:
        """Return the members at `constants` (members, varied), trained in a batch where that can be done."""
        new = [row for row in constants.tolist() if tuple(row) not in self.trained]
        for part in self.batch(np.array(new)):
            for pair in part.pairs:
                for position in np.flatnonzero(pair.fine.present).tolist():
                    self._adopt(pair.fine, position, float(part.errors[position]))
        return [self(row) for row in constants]

    def batch(self, constants: Array) -> list[Part]:
        """Train the members at `constants` (members, varied) together. There are no parts where that does not pay."""
        equations = batch_equations(self.model) if len(constants) >= _LEAST_BATCH else None
        return [] if equations is None else list(solve_batch(equations, constants, self._tolerance, self.budget))

    def _adopt(self, curves: Curves, position: int, error: float) -> None:
        """Keep a member of a batch, unless it has a variable that may be lost in the rounding of the others."""
        self.budget.progress(self.stage)
        self._check_budget()
        network = curves.kernel.scheme.network([curves.piecewise(np.flatnonzero(curves.members == position))])
        constants = torch.tensor(curves.parameters[:, position])
        member = Member(constants, network, self.model.system.span, error, ErrorNorm())
        if member.peaks.min() > MOST_NOISE * member.peaks.max():
            self.trained[tuple(constants.tolist())] = member
            self.windows += len(network.starts)

    def name(self, constants: Tensor) -> str:
        """Word the constants for a message, as "k = 2, m = 0.5"."""
        pairs = zip(self.model.system.varied, constants.tolist(), strict=True)
        return ", ".join(f"{parameter.name} = {value:.6g}" for parameter, value in pairs)

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        """Return the distances (...) between constants (..., varied), as shares of the box."""
        distance: Tensor = (self.box(first) - self.box(second)).abs().amax(-1)
        return distance

    def between(self, first: Tensor, second: Tensor) -> Member:
        """Return the member halfway between two choices of the constants."""
        return self(self.box.constants((self.box(first) + self.box(second)) / 2))

    def _continue_to(self, constants: Tensor) -> Member:
        """Train by continuation from the nearest member, in shorter steps if need be, so as to keep to one branch."""
        distances = self.distance(constants.new_tensor(list(self.trained)), constants)
        near = list(self.trained.values())[int(distances.argmin())]
        while True:
            member = self._train(constants, near.network)
            if self.distance(near.constants, constants) <= _SHORT_STEP:
                return member
            if difference(member, near, largest_scales([member, near])) <= _LARGEST_CHANGE:
                return member
            near = self.between(near.constants, constants)

    def _train(self, constants: Tensor, near: Windows | None = None) -> Member:
        self._check_budget()
        # A denominator that is merely tiny may mark a narrow feature, which a limit from beside it would miss.
        own = None if self._quotients.has_zero(constants) else self._solve(constants, near)
        limit = self._limit_at(constants, near) if own is None or own.failure is not None else None
        trained = limit or own or self._solve(constants, near)
        if trained.failure is not None:
            self._check_budget()
            if self._tolerance < self._loose_tolerance:
                self._tolerance = self._loose_tolerance
                return self._train(constants, near)
            failure = failures.MEMBER_FAILS.format(member=self.name(constants), failure=trained.failure)
            raise Unsolvable(replace(failure, cause=trained.failure.cause))
        if self.trained and trained.span != next(iter(self.trained.values())).span:
            raise Unsolvable(failures.MEMBERS_STOP_APART)
        assert isinstance(trained.network, Windows)
        return Member(constants, trained.network, trained.span, trained.error, trained.norm.coarsened())

    def _solve(self, constants: Tensor, near: Windows | None) -> Trained:
        return solve_member(self.model, self._tolerance, _Quiet(self.budget), to_numpy(constants), near, outputs=False)

    def _limit_at(self, constants: Tensor, near: Windows | None) -> Trained | None:
        """Return the solution just beside `constants`, if the equations read 0/0 there and it is their limit."""
        if not self._quotients.poles:
            return None
        coordinates = self.box(constants)
        # Unequal shares keep the step off a line such as a = b, on which a denominator may vanish.
        shares = self._step_beside / torch.arange(1, len(constants) + 1)
        step = self.box.constants(coordinates + torch.where(coordinates < 0.5, shares, -shares)) - constants
        if not self._quotients.vanishing(constants, step).any():
            return None
        beside = self._solve(constants + step, near)
        if beside.failure is not None or not isinstance(beside.network, Windows):
            return None
        if not self._quotients.cancel(beside.network, constants, step):
            return None
        further = self._solve(constants + 2 * step, beside.network)
        if further.failure is not None:
            return None
        times = beside.network.sample_times()
        values = [to_numpy(trained.network.derivative(times)) for trained in (further, beside)]
        return replace(beside, error=beside.error + beside.norm.distance(*values))

    def _check_budget(self) -> None:
        if failure := self.budget.spent():
            raise Unsolvable(failure)


class _Quiet(Budget):
    """The family's budget, without one member's progress."""

    def __init__(self, whole: Budget) -> None:
        super().__init__(whole.seconds)
        self._whole = whole

    def spent(self) -> Failure | None:
        return self._whole.spent()
