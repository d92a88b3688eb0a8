"""What training is given besides the model, and what it hands back."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symode.networks.network import Network
from symode.problem.system import Array


@dataclass
class Budget:
    """Tells training when to stop, and passes its progress on. Training polls it and returns what it has."""

    seconds: float | None = None
    # Called with a short phrase and the fraction done, if known.
    listener: Callable[[str, float | None], None] | None = None
    # Set by whoever handles Ctrl-C.
    interrupted: bool = False
    started: float = field(default_factory=time.perf_counter)

    def spent(self) -> str | None:
        """The reason to stop now, if there is one."""
        if self.interrupted:
            return "training was interrupted"
        if self.seconds is not None and time.perf_counter() - self.started > self.seconds:
            return f"training reached its limit of {self.seconds:g} s; raise max_seconds"
        return None

    def progress(self, stage: str, fraction: float | None = None) -> None:
        if self.listener:
            self.listener(stage, fraction)


@dataclass(frozen=True)
class Trained:
    """The best network that training found, and the trainer's own judgement of it."""

    network: Network
    # Where the network has values: the span, or less after a `stop` event or a failure.
    span: tuple[float, float]
    # The estimated global error over `span`; infinite where there is no estimate.
    error: float = math.inf
    # Why the result is not a solution to the tolerance, and what to try, as a clause; None when it is one.
    cause: str | None = None
    # After a failure, the interval on which the estimate is within the tolerance, if any.
    trusted: tuple[float, float] | None = None
    # The values of the system's parameters that the network belongs to.
    parameters: Array = field(default_factory=lambda: np.zeros(0))
    # Further entries of the report, as plain JSON values.
    details: Mapping[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
