"""The verdict on a solution and the figures behind it, as plain JSON values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

CONVERGED = "converged"
NOT_CONVERGED = "not converged"


def opening(status: str) -> str:
    """Return the start of every message that has this status."""
    return f"{status}: "


def plain(value: Any) -> Any:
    """Copy a value as strict JSON: arrays and tuples become lists, and a number that is not finite becomes None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@dataclass(frozen=True)
class Report:
    """What is known about a solution. Every error is relative to the largest magnitude of its variable."""

    status: str
    message: str
    # None where the trainer has no estimate.
    error_estimate: float | None
    tol: float
    network: str
    optimizer: str
    # Where the solution has values, and where they are within `tol`.
    span: list[float]
    trusted: list[float] | None
    # The time of each stage: compile, train, reference.
    seconds: dict[str, float]
    # The reference solve's method, the error against it, its own accuracy and its span; None where there is none.
    reference: dict[str, Any] | None
    # The error against the `exact:` lines.
    exact_error: float | None
    # The name, value and drift of each.
    invariants: list[dict[str, Any]]
    notes: list[str]
    warnings: list[str]
    # What only some kinds of problem have, such as `parameters` and `sse`; `to_dict` puts these beside the rest.
    details: dict[str, Any] = field(default_factory=dict)
    # A stable code for why the solve did not converge (`symode.failures.Cause`); None if it did.
    cause: str | None = None
    # The numbers of the solution, by name: `value` and `error`, and after a fit `stderr` and `ci95`.
    values: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def converged(self) -> bool:
        return self.status == CONVERGED

    @property
    def explanation(self) -> str:
        """The message without the status that it starts with."""
        return self.message[len(opening(self.status)) :]

    @property
    def parameters(self) -> dict[str, dict[str, Any]]:
        """The unknowns that were found, by name."""
        return dict(self.details.get("parameters") or {})

    @property
    def posterior(self) -> dict[str, dict[str, Any]]:
        """The `mean`, `sd`, `ci95` and effective sample size `ess` of what was sampled, by name."""
        return dict(self.details.get("posterior") or {})

    @property
    def sse(self) -> float | None:
        """The plain sum of squared differences from the data."""
        return self.details.get("sse")

    @property
    def nll(self) -> float | None:
        """Minus the logarithm of the likelihood of the data."""
        return self.details.get("nll")

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        entries: dict[str, Any] = plain(vars(self))
        details = entries.pop("details")
        return entries | {name: value for name, value in details.items() if name not in entries}
