"""Checks on a trained curve that the trainer has no part in: the reference solve, `exact:`, invariants and data."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from symode.compiler.model import Model
from symode.reference import Reference, solve_reference
from symode.reference.result import NEGLIGIBLE
from symode.results.arguments import inside
from symode.results.comparison import Comparison
from symode.results.curve import Curve
from symode.results.fits import residuals
from symode.results.invariants import drifts, invariant_names
from symode.results.members import member_grid
from symode.system.records import Array, Series, jet

# A family is checked at the corners of its box and at this many random members inside it.
_INNER_MEMBERS = 3

Trajectory = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Check:
    """One member of a solution beside its reference solve."""

    curve: Curve
    reference: Reference
    comparison: Comparison


@dataclass
class Referee:
    """Runs reference solves, and keeps their time."""

    model: Model
    tol: float
    seconds: float = 0.0
    # The solve that a deep network was given before training, which need not be repeated after it.
    early: Reference | None = field(default=None, init=False)

    def solve(self, parameters: Array, allowed: float, guess: Curve | None = None) -> Reference | None:
        started = time.perf_counter()
        try:
            return solve_reference(self.model, parameters, self.tol, allowed, guess)
        finally:
            self.seconds += time.perf_counter() - started

    def check(self, curve: Curve, allowed: float) -> Check | None:
        # A boundary problem may have several solutions, and the one to check is the one that was found. A march takes
        # from the curve only the times at which to look again with short steps, before it contradicts it.
        early = None if self.model.origin is None else self.early
        reference = early or self.solve(curve.parameters, allowed, curve)
        if reference is None:
            return None
        times = curve.times(reference.times)
        times = times[inside(times, reference.span)]
        if len(times) < 2:
            return None
        label = f"SciPy ({reference.method})"
        return Check(
            curve, reference, compare(label, curve.system.variables, curve, reference, times, _blur(curve, self.tol))
        )


def compare(
    label: str, names: tuple[str, ...], ours: Trajectory, theirs: Trajectory, times: Array, blur: float = 0.0
) -> Comparison:
    """Measure `ours` against `theirs`, each variable relative to its largest magnitude.

    Two right curves place a jump at slightly different instants, and differ by the whole jump in between. With a
    `blur`, the error at a time is therefore the least of those at it and that far to either side.
    """
    with np.errstate(all="ignore"):
        truth = theirs(times)
        gaps = np.abs(ours(times) - truth)
        for shift in (-blur, blur) if blur else ():
            beside = np.clip(times + shift, times[0], times[-1])
            gaps = np.fmin(gaps, np.abs(ours(beside) - theirs(beside)))
        # A formula such as sin(x)/x has no value at a point where the solution has one.
        known = np.isfinite(truth)
        sizes = np.abs(truth).max(axis=1, keepdims=True, where=known, initial=0.0)
        errors = gaps / np.where(sizes > NEGLIGIBLE * sizes.max(), sizes, sizes.max() or 1.0)
    errors = np.where(known | ~known.any(axis=1, keepdims=True), errors, 0.0)
    return Comparison(label, names, times, truth, np.where(np.isnan(errors), np.inf, errors))


def _blur(curve: Curve, tol: float) -> float:
    """How far apart two right curves may place a jump."""
    can_jump = curve.system.events or curve.model.switches or curve.system.lags
    return tol * (curve.span[1] - curve.span[0]) if can_jump else 0.0


def checked_members(curve: Curve, seed: int) -> list[Curve]:
    """The curve itself or, for a family, the members that stand for its box; for a fit, every experiment."""
    if curve.system.settings:
        return [curve.member(row) for row in member_grid(curve.system, None)]
    box = [(parameter.low, parameter.high) for parameter in curve.system.varied]
    if not box:
        return [curve]
    low, high = np.transpose(box)
    inner = np.random.default_rng(seed).uniform(low, high, (_INNER_MEMBERS, len(box)))
    return [curve.member(np.array(constants)) for constants in (*inner, *itertools.product(*box))]


def against_exact(members: list[Curve], tol: float) -> Comparison | None:
    """The comparison with the `exact:` lines, for the member that is furthest from them."""
    system = members[0].system
    if not system.exact:
        return None
    names = tuple(exact.name for exact in system.exact)
    outputs = {output.name: output.expression for output in system.outputs}
    ours = [outputs[name] if name in outputs else jet(name) for name in names]
    theirs = [exact.expression for exact in system.exact]
    comparisons = (
        compare("exact", names, partial(c.evaluate, ours), partial(c.evaluate, theirs), c.times(), _blur(c, tol))
        for c in members
    )
    return max(comparisons, key=lambda comparison: comparison.error)


def invariant_entries(members: list[Curve]) -> list[dict[str, Any]]:
    """Each invariant's largest drift, and its value; in a family that differs by member, and is None."""
    system = members[0].system
    if not system.invariants:
        return []
    values, departures = zip(*(drifts(member, member.times()) for member in members), strict=True)
    worst = np.max([departure.max(axis=1) for departure in departures], axis=0)
    return [
        {"name": name, "value": None if len(members) > 1 else value, "drift": drift}
        for name, value, drift in zip(invariant_names(system), values[0], worst, strict=True)
    ]


def sum_of_squares(curve: Curve, data: list[Series]) -> float | None:
    """The plain sum of squared differences from the data, if the curve reaches all of them."""
    if not all(inside(series.times, curve.span).all() for series in data):
        return None
    return float(sum(misses @ misses for _, _, misses in residuals(curve, data, None)))
