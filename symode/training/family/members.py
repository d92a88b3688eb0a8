"""Single members of a family, each trained on the physics, and the measure of a difference between two."""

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
from symode.training.arrays import to_numpy
from symode.training.collocation.global_error import sizes_of
from symode.training.outcome import Budget
from symode.training.solve import solve_member

# A member's tolerance over the family's. Interpolation amplifies members' errors, so they get the first where they can.
_SHARES = (1e-3, 0.1)
_TIGHTEST = 1e-12
# Where a member is looked at in each window. Not at the very edges: members place a jump a rounding error apart.
_POSITIONS = np.clip((1 - np.cos(np.linspace(0, np.pi, 33))) / 2, 1e-7, 1 - 1e-7)
# A boundary member that differs from its start by more than this may be on another branch, unless the step was short.
_LONGEST_CHANGE, _SHORTEST_STEP = 0.3, 1 / 64


def relative(differences: Tensor, sizes: Tensor) -> Tensor:
    """The error by the worst variable: (..., times, variables) to (...)."""
    return (differences.abs() / sizes).nan_to_num(torch.inf, torch.inf).amax((-2, -1))


def resolving_times(edges: Tensor) -> Tensor:
    return (edges[:-1, None] + edges.diff()[:, None] * torch.as_tensor(_POSITIONS)).flatten()


@dataclass(frozen=True, eq=False)
class Member:
    constants: Tensor
    network: Windows
    span: tuple[float, float]
    error: float

    @cached_property
    def edges(self) -> Tensor:
        """The span's ends and the edges of the windows; the end comes twice after an event there."""
        start, end = self.constants.new_tensor(self.span)[:, None]
        lower_ends = self.network.starts + self.network.lengths.clamp(max=0)
        return torch.cat([start, lower_ends[1:], end])

    @cached_property
    def peaks(self) -> Tensor:
        """(variables,): the largest magnitudes."""
        return self(resolving_times(self.edges)).abs().amax(0)

    @cached_property
    def sizes(self) -> Tensor:
        return sizes_of(self.peaks[None])

    def __call__(self, times: Tensor) -> Tensor:
        """(n,) increasing times to (n, variables). Past the end of the span, the tangent there."""
        within = times.clamp(max=self.span[1])
        values = self.network.derivative(within)
        if times[-1] > self.span[1]:
            values = values + (times - within)[:, None] * self.network.derivative(within[-1:], 1)
        return values


def times_of(members: list[Member]) -> Tensor:
    """Times that resolve all of these members."""
    return resolving_times(torch.unique(torch.cat([member.edges for member in members])))


def constants_of(members: list[Member]) -> Tensor:
    return torch.stack([member.constants for member in members])


def largest(members: list[Member]) -> Tensor:
    """(1, variables): each variable's greatest size."""
    return torch.stack([member.sizes for member in members]).amax(0)


def gap(first: Member, second: Member, sizes: Tensor) -> float:
    """How far apart two members are, relative to `sizes`."""
    times = times_of([first, second])
    return float(relative(first(times) - second(times), sizes))


class Members:
    """Trains members on demand, each once. Raises Unsolvable where one fails or the budget is spent."""

    def __init__(self, model: Model, tol: float, budget: Budget) -> None:
        self.model, self.budget = model, budget
        low, high = torch.tensor([(p.low, p.high) for p in model.system.varied], dtype=torch.float64).T
        self.box = Box(low, high, torch.full_like(low, UNSTRETCHED))
        self.trained: dict[tuple[float, ...], Member] = {}
        self.windows, self.stage = 0, "training, first members"
        self._tolerances = [max(share * tol, min(_TIGHTEST, _SHARES[-1] * tol)) for share in _SHARES]

    def name(self, constants: Tensor) -> str:
        pairs = zip(self.model.system.varied, constants.tolist(), strict=True)
        return ", ".join(f"{parameter.name} = {value:.6g}" for parameter, value in pairs)

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        """Between constants, as a share of the box."""
        distance: Tensor = (self.box(first) - self.box(second)).abs().amax(-1)
        return distance

    def between(self, first: Tensor, second: Tensor) -> Member:
        return self(self.box.constants((self.box(first) + self.box(second)) / 2))

    def __call__(self, constants: Tensor) -> Member:
        key = tuple(constants.tolist())
        if key not in self.trained:
            self.budget.progress(self.stage)
            follows = self.model.origin is None and self.trained
            self.trained[key] = member = self._follow(constants) if follows else self._train(constants)
            self.windows += len(member.network.starts)
        return self.trained[key]

    def _follow(self, constants: Tensor) -> Member:
        """Start from the nearest member, and in shorter steps if that leads far away, so as to keep to one branch."""
        distances = self.distance(constants.new_tensor(list(self.trained)), constants)
        near = list(self.trained.values())[int(distances.argmin())]
        while True:
            member = self._train(constants, near.network)
            short = self.distance(near.constants, constants) <= _SHORTEST_STEP
            if short or gap(member, near, largest([member, near])) <= _LONGEST_CHANGE:
                return member
            near = self.between(near.constants, constants)

    def _train(self, constants: Tensor, near: Windows | None = None) -> Member:
        while not (stop := self.budget.spent()):
            trained = solve_member(self.model, self._tolerances[0], _Quiet(self.budget), to_numpy(constants), near)
            if trained.failure is None:
                break
            if len(self._tolerances) == 1 and not self.budget.spent():
                failed = failures.MEMBER_FAILS.format(member=self.name(constants), failure=trained.failure)
                raise Unsolvable(replace(failed, cause=trained.failure.cause))
            self._tolerances = self._tolerances[-1:]
        if stop:
            raise Unsolvable(stop)
        if self.trained and trained.span != next(iter(self.trained.values())).span:
            raise Unsolvable(failures.MEMBERS_STOP_APART)
        assert isinstance(trained.network, Windows)
        return Member(constants, trained.network, trained.span, trained.error)


class _Quiet(Budget):
    """The family's budget, without one member's progress."""

    def __init__(self, whole: Budget) -> None:
        super().__init__(whole.seconds)
        self._whole = whole

    def spent(self) -> Failure | None:
        return self._whole.spent()
