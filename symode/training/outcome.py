"""What training is given besides the model, and what it hands back."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from symode import failures
from symode.compiler.model import Model
from symode.failures import Failure
from symode.networks.network import Network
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
        """The reason to stop now, if there is one."""
        if self.interrupted:
            return failures.INTERRUPTED
        if self.seconds is not None and time.perf_counter() - self.started > self.seconds:
            return failures.OUT_OF_TIME.format(seconds=self.seconds)
        return None

    def progress(self, stage: str, fraction: float | None = None) -> None:
        if self.listener:
            self.listener(stage, fraction)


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
    # Further entries of the report, as plain JSON values.
    details: Mapping[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    # The number of windows; None for a deep network.
    windows: int | None = None
    # What only this kind of training finds out.
    findings: Findings | None = None
    # The model that the network solves, where training changed it: a fit puts its learned terms in.
    learned_model: Model | None = None
