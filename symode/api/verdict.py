"""The verdict: the trainer's own yes, unless the reference solve contradicts it or shows the problem too sensitive."""

import math
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

from symode import failures
from symode.api.reference_check import MARGIN, Interval, ReferenceCheck
from symode.api.reference_runner import ReferenceOutcome
from symode.failures import Failure
from symode.reference.result import UNRELATED
from symode.results.comparison import Comparison
from symode.results.curve import Curve
from symode.results.report import CONVERGED, NOT_CONVERGED, opening
from symode.training.outcome import Trained

# A message gives the length of an interval to this many digits.
_DIGITS = 5


@dataclass
class Verdict:
    """`failure` is None for a converged solution; `trusted` is where the error is within the tolerance."""

    failure: Failure | None
    trusted: Interval | None
    notes: list[str] = field(default_factory=list)
    # The check that the report shows: that of the member furthest from its reference.
    check: ReferenceCheck | None = None

    @property
    def status(self) -> str:
        return CONVERGED if self.failure is None else NOT_CONVERGED

    def message(self, time: str, tol: float) -> str:
        """Put the verdict in a sentence or two. `time` is the name of the independent variable."""
        if self.failure is None:
            return f"{opening(self.status)}the estimated error is within the tolerance of {tol:g}."
        if self.trusted is None or self.trusted[0] == self.trusted[1]:
            reach = f"No part of the solution is known to be within the tolerance of {tol:g}"
        else:
            reach = f"The solution can be trusted for {time} in {_rounded_inwards(self.trusted)}"
        return f"{opening(self.status)}{self.failure}. {reach}."


def judge(trained: Trained, outcome: ReferenceOutcome | None, time: str, tol: float) -> Verdict:
    """Reach the verdict from training's own and, if the reference ran, from its `outcome`."""
    failure = _training_failure(trained, tol)
    verdict = Verdict(failure, trained.span if failure is None else trained.trusted)
    if outcome is None:
        return verdict
    if outcome.pole is not None:
        return Verdict(failure or failures.THROUGH_POLE.format(moment=f"{time} = {outcome.pole:.6g}"), None)

    checks = sorted(outcome.checks, key=lambda check: -check.comparison.error)
    for check in checks:
        verdict.failure = verdict.failure or _veto(check, tol)
    if verdict.failure is None:
        # What is left of a large difference is the reference's fault, and such a reference is none at this tolerance.
        telling = [check for check in checks if _is_close(check, tol)]
        verdict.check = next(iter(telling), None)
        verdict.notes += _coverage_notes(outcome, tol)
    else:
        verdict.check = next(iter(checks), None)
        for check in checks:
            verdict.trusted = check.confirmed_part(verdict.trusted)
        if failure is None and verdict.trusted:
            # A curve that runs on past the reference's stop is confirmed only that far.
            end = min(check.reference.span[1] for check in checks)
            verdict.trusted = (verdict.trusted[0], min(verdict.trusted[1], end))
    if outcome.limit_reached:
        verdict.notes.append("the reference solve reached its limit of work.")
    return verdict


def exact_warnings(exact: Comparison | None, verdict: Verdict, tol: float) -> list[str]:
    """Warn of an `exact:` line that a converged solution contradicts. It is the user's claim, and so in doubt."""
    if exact is None or verdict.failure is not None or exact.error <= MARGIN * tol:
        return []
    name = exact.names[exact.errors.max(axis=1).argmax()]
    return [f"the exact solution given for {name} differs from the solution by {exact.error:.1e}; check that line."]


def _training_failure(trained: Trained, tol: float) -> Failure | None:
    if trained.failure is not None or trained.error <= tol:
        return trained.failure
    if math.isfinite(trained.error):
        return failures.ABOVE_TOLERANCE.format(error=trained.error)
    return failures.NO_ESTIMATE


def _is_close(check: ReferenceCheck, tol: float) -> bool:
    """Say whether the difference is one that a right curve and a reference within the tolerance could have."""
    return check.difference <= tol + MARGIN * min(check.reference.accuracy, tol)


def _veto(check: ReferenceCheck, tol: float) -> Failure | None:
    """Return why the curve cannot stand beside this reference, unless it is close or the reference is at fault."""
    if _is_close(check, tol):
        return None
    accuracy = check.reference.accuracy
    facts = {"error": check.difference, "member": _member_phrase(check.curve), "accuracy": accuracy}
    if accuracy > UNRELATED:
        return failures.REFERENCE_SENSITIVE.format(**facts)
    if check.end_gap > tol + MARGIN * accuracy:
        ends = {"end": check.curve.span[1], "reference_end": check.reference.span[1]}
        return failures.REFERENCE_ENDS_ELSEWHERE.format(**ends)
    if check.difference > tol + MARGIN * accuracy:
        return failures.REFERENCE_DIFFERS.format(**facts)
    return failures.REFERENCE_SENSITIVE.format(**facts) if check.is_sensitive else None


def _coverage_notes(outcome: ReferenceOutcome, tol: float) -> list[str]:
    """Say where a converged solution lacks the backing of a reference within the tolerance."""
    notes = []
    if not outcome.checks:
        notes.append("no reference solve could be had for this problem, so the verdict is the trainer's alone.")
    elif outcome.unchecked:
        members = outcome.unchecked + len(outcome.checks)
        notes.append(f"no reference solve could be had for {outcome.unchecked} of the {members} members checked.")
    accuracy = max((check.reference.accuracy for check in outcome.checks), default=0.0)
    if accuracy > tol:
        note = f"the reference solve is itself accurate only to {accuracy:.1e}, short of the tolerance."
        if not all(_is_close(check, tol) for check in outcome.checks):
            note += " It agrees that far, and is left out: beyond that, the verdict is the trainer's alone."
        notes.append(note)
    return notes


def _member_phrase(curve: Curve) -> str:
    """Name the member of a family or of a fit, as " at k = 2". A lone curve needs no name."""
    values = dict(zip(curve.system.parameters, curve.parameters, strict=True))
    settings = [f"{varied.name} = {values[varied]:.6g}" for varied in curve.system.varied]
    settings += [f"{setting.name} = {setting.text(values[setting])}" for setting in curve.system.settings]
    return " at " + ", ".join(settings) if settings else ""


def _rounded_inwards(interval: Interval) -> str:
    """Round an interval towards its middle, so that what holds almost up to a singularity is not said to reach it."""
    low, high = (Decimal(repr(float(end))) for end in interval)
    unit = Decimal(1).scaleb((high - low).adjusted() - _DIGITS + 1)
    return f"[{float(low.quantize(unit, ROUND_CEILING)):.15g}, {float(high.quantize(unit, ROUND_FLOOR)):.15g}]"
