"""The verdict: the trainer's own yes, unless a reference solve that can be believed says no."""

import math
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

from symode import failures
from symode.api.evidence import Check
from symode.failures import Failure
from symode.results.comparison import Comparison
from symode.results.members import choosers
from symode.results.report import CONVERGED, NOT_CONVERGED
from symode.training.outcome import Trained

# The reference's accuracy is itself an estimate, so a difference counts only beyond this multiple of it.
_MARGIN = 3.0
# A reference that knows fewer digits than this cannot be sure even of that (chaos, unstable modes).
_LEAST_ACCURACY = 1e-3
# Of the length of an interval in a message.
_DIGITS = 5

Interval = tuple[float, float]


def _inwards(interval: Interval) -> str:
    """Rounded towards its middle, so that what holds almost up to a singularity is not said to reach it."""
    low, high = (Decimal(repr(float(end))) for end in interval)
    unit = Decimal(1).scaleb((high - low).adjusted() - _DIGITS + 1)
    return f"[{float(low.quantize(unit, ROUND_CEILING)):.15g}, {float(high.quantize(unit, ROUND_FLOOR)):.15g}]"


@dataclass
class Verdict:
    """`failure` is None for a converged solution; `trusted` is where the error is within the tolerance."""

    failure: Failure | None
    trusted: Interval | None
    notes: list[str] = field(default_factory=list)

    @property
    def status(self) -> str:
        return CONVERGED if self.failure is None else NOT_CONVERGED

    def message(self, time: str, tol: float) -> str:
        if self.failure is None:
            return f"{self.status}: the estimated error is within the tolerance of {tol:g}."
        if self.trusted is None or self.trusted[0] == self.trusted[1]:
            reach = f"No part of the solution is known to be within the tolerance of {tol:g}"
        else:
            reach = f"The solution can be trusted for {time} in {_inwards(self.trusted)}"
        return f"{self.status}: {self.failure}. {reach}."


def _trainers_failure(trained: Trained, tol: float) -> Failure | None:
    if trained.failure is not None or trained.error <= tol:
        return trained.failure
    if math.isfinite(trained.error):
        return failures.ABOVE_TOLERANCE.format(error=trained.error)
    return failures.NO_ESTIMATE


def _allowed_difference(check: Check, tol: float) -> float:
    accuracy = check.reference.accuracy
    return tol + _MARGIN * accuracy if accuracy <= _LEAST_ACCURACY else math.inf


def _member(check: Check) -> str:
    system = check.curve.system
    values = dict(zip(system.parameters, check.curve.parameters, strict=True))
    return " at " + ", ".join(f"{p.name} = {values[p]:.6g}" for p in choosers(system)) if choosers(system) else ""


def _overlap(a: Interval | None, b: Interval | None) -> Interval | None:
    if a is None or b is None:
        return None
    low, high = max(a[0], b[0]), min(a[1], b[1])
    return (low, high) if low < high else None


def _veto(verdict: Verdict, check: Check, tol: float) -> None:
    comparison, origin, bound = check.comparison, check.curve.model.origin, _allowed_difference(check, tol)
    (start, end), reference_end = check.curve.span, check.reference.span[1]
    if comparison.error > bound:
        # Only an initial-value problem is right up to where it goes wrong, and one member says nothing of others.
        agreed = None if origin is None or choosers(check.curve.system) else comparison.agrees_until(bound, origin)
        verdict.trusted = _overlap(verdict.trusted, agreed)
        verdict.failure = verdict.failure or (
            failures.REFERENCE_DIFFERS.format(
                error=comparison.error, member=_member(check), accuracy=check.reference.accuracy
            )
        )
    elif verdict.failure is None and abs(reference_end - end) > math.sqrt(bound) * (end - start):
        # The square root is how far an error moves a crossing that only just happens.
        verdict.failure = failures.REFERENCE_ENDS_ELSEWHERE.format(end=end, reference_end=reference_end)
        verdict.trusted = _overlap(verdict.trusted, check.reference.span)


def judge(trained: Trained, checks: list[Check], tol: float) -> Verdict:
    failure = _trainers_failure(trained, tol)
    verdict = Verdict(failure, trained.span if failure is None else trained.trusted)
    for check in checks:
        _veto(verdict, check, tol)
    vague = [check.reference.accuracy for check in checks if check.reference.accuracy > tol]
    if vague and verdict.failure is None:
        verdict.notes.append(
            f"the reference solve is itself accurate only to {max(vague):.1e}, short of the tolerance."
        )
    return verdict


def exact_warnings(exact: Comparison | None, verdict: Verdict, tol: float) -> list[str]:
    """`exact:` is the user's claim, so where a converged solution contradicts it, the claim is in doubt."""
    if exact is None or verdict.failure is not None or exact.error <= _MARGIN * tol:
        return []
    name = exact.names[exact.errors.max(axis=1).argmax()]
    return [f"the exact solution given for {name} differs from the solution by {exact.error:.1e}; check that line."]
