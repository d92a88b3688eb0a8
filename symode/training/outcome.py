"""What training is given besides the model, and what it hands back."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np

from symode import failures
from symode.compiler.model import Model
from symode.failures import Failure
from symode.networks.network import Network
from symode.norm import ErrorNorm
from symode.system.records import Array


@dataclass
class Budget:
    """Tells training when to stop, and passes its progress on. Training polls it and returns what it has."""

    seconds: float | None = None
    # Called with a short phrase and the fraction done, if known.
    listener: Callable[[str, float | None], None] | None = None
    # Set by whoever handles Ctrl-C.
    interrupted: bool = False
    started: float = field(default_factory=time.perf_counter)

    def spent(self) -> Failure | None:
        """Return the reason to stop now, if there is one."""
        if self.interrupted:
            return failures.INTERRUPTED
        if self.seconds is not None and time.perf_counter() - self.started > self.seconds:
            return failures.OUT_OF_TIME.format(seconds=self.seconds)
        return None

    def affords(self, seconds: float) -> bool:
        """Return whether that many seconds are left."""
        return self.seconds is None or time.perf_counter() - self.started + seconds <= self.seconds

    def progress(self, stage: str, fraction: float | None = None) -> None:
        """Tell the listener, if there is one, what training is doing."""
        if self.listener:
            self.listener(stage, fraction)


@dataclass(frozen=True, eq=False)
class Firing:
    """One occurrence of an event."""

    time: float
    # The index in `system.events`.
    event: int
    # In a fit, the index in `system.experiments`.
    experiment: int = 0


@dataclass(frozen=True)
class Measured:
    """A number of the solution, with a bound on its absolute error."""

    value: float
    error: float
    # The change that errors of the tolerance in the variables could make. Less than this can pass for zero.
    negligible: float
    # Whether the solution reaches all the times that it needs.
    reached: bool = True

    @property
    def relative_error(self) -> float:
        """The error on the number's own scale; infinite if it has no digits."""
        if not self.error:
            return 0.0
        return self.error / abs(self.value) if abs(self.value) > self.error else math.inf

    def vouched(self, tol: float) -> float:
        """Return the value if it meets `tol`, zero if it is lost in rounding, and else NaN."""
        if self.relative_error <= tol:
            return self.value
        return 0.0 if abs(self.value) <= self.error <= self.negligible < math.inf else math.nan


@runtime_checkable
class WarmStart(Protocol):
    """What a driver leaves for a later solve of the same model."""

    def suits(self, parameters: Array, tol: float) -> bool:
        """Tell whether that solve is close enough to start from this."""


class Findings(Protocol):
    """A driver's own typed result, such as the statistics of a fit."""

    def report_entries(self) -> Mapping[str, object]:
        """Return the entries that this adds to the report, by name."""


@dataclass(frozen=True)
class Trained:
    """The best network that training found, and the trainer's own judgement of it."""

    network: Network
    # Where the network has values: the span, or less after a `stop` event or a failure.
    span: tuple[float, float]
    # The estimated global error over `span`; infinite where there is no estimate.
    error: float = math.inf
    # Why the result is not a solution to the tolerance; None when it is one.
    failure: Failure | None = None
    # After a failure, the interval on which the estimate is within the tolerance, if any.
    trusted: tuple[float, float] | None = None
    # The values of the system's parameters that the network belongs to.
    parameters: Array = field(default_factory=lambda: np.zeros(0))
    warnings: tuple[str, ...] = ()
    # The number of windows; None for a deep network.
    windows: int | None = None
    # What only this kind of training finds out.
    findings: Findings | None = None
    # The model that the network solves, where training changed it: a fit puts its learned terms in, an
    # infinite span is cut off, and a cycle keeps the conditions that determine it best.
    learned_model: Model | None = None
    # Remarks for the user, which go into the report's notes.
    notes: tuple[str, ...] = ()
    # The events that fired, in order.
    firings: tuple[Firing, ...] = ()
    # What each variable's error is relative to.
    norm: ErrorNorm = field(default_factory=ErrorNorm)
    # The system's `values`, in a fit for one experiment after another. A family and a failure have none.
    values: tuple[Measured, ...] = ()
    # Of a spectrum, each mode in order. This is then the first of them.
    modes: tuple["Trained", ...] = ()
    # For each output that cannot meet the tolerance everywhere, the closed intervals of time in which it does not.
    empty_cells: Mapping[str, list[tuple[float, float]]] = field(default_factory=dict)
    # Of an initial-value problem, what a solve for nearby parameters can start from.
    warm_start: WarmStart | None = None
