"""Checks of a trained curve against what the user stated: `exact:` lines and invariants."""

import itertools
from functools import partial
from typing import Any

import numpy as np

from symode.compiler.source_map import stated_expressions
from symode.norm import ErrorNorm
from symode.reference.difference import peaks, pointwise_errors
from symode.results.comparison import Comparison
from symode.results.curve import Curve
from symode.results.invariants import drifts, invariant_names
from symode.results.members import member_grid
from symode.system.records import jet

# A family is checked at the corners of its box and at this many random members inside it.
_INNER_MEMBERS = 3


def checked_members(curve: Curve, seed: int) -> list[Curve]:
    """List the curves to check: this one, every experiment of a fit, or the members that stand for a family's box."""
    if curve.system.settings:
        return [curve.member(row) for row in member_grid(curve.system, None)]
    box = [(parameter.low, parameter.high) for parameter in curve.system.varied]
    if not box:
        return [curve]
    low, high = np.transpose(box)
    inner = np.random.default_rng(seed).uniform(low, high, (_INNER_MEMBERS, len(box)))
    return [curve.member(np.array(constants)) for constants in (*inner, *itertools.product(*box))]


def against_exact(members: list[Curve], norm: ErrorNorm, tol: float) -> Comparison | None:
    """Compare with the `exact:` lines, and return the comparison of the member that is furthest from them."""
    if not members[0].system.exact:
        return None
    with np.errstate(all="ignore"):
        comparisons = [_member_against_exact(member, norm, tol) for member in members]
    return max(comparisons, key=lambda comparison: comparison.error)


def _member_against_exact(curve: Curve, norm: ErrorNorm, tol: float) -> Comparison:
    system = curve.system
    names = tuple(exact.name for exact in system.exact)
    expressions = stated_expressions(system) | {output.name: output.expression for output in system.outputs}
    trained = partial(curve.evaluate, [expressions[name] for name in names])
    formulas = partial(curve.evaluate, [exact.expression for exact in system.exact])
    times = curve.times()
    truth = formulas(times)

    scales = ErrorNorm().scales(peaks(truth))
    variable_sizes = peaks(curve(times))
    at_zero = norm.stays_at_zero(variable_sizes)
    for name, scale in zip(np.array(system.variables)[at_zero], norm.scales(variable_sizes)[at_zero], strict=True):
        if name in names and expressions[name] == jet(name):
            scales[names.index(name)] = max(scale, peaks(truth)[names.index(name)])

    errors = pointwise_errors(curve.model, trained, formulas, times, truth, scales, tol)
    # A formula such as sin(x)/x has no value at a point where the solution has one.
    known = np.isfinite(truth)
    errors[~known & known.any(axis=1, keepdims=True)] = 0.0
    errors[np.isnan(errors)] = np.inf
    return Comparison("exact", names, times, truth, errors, scales)


def invariant_entries(members: list[Curve]) -> list[dict[str, Any]]:
    """Report each invariant's largest drift, and its value. In a family that differs by member, and is None."""
    system = members[0].system
    if not system.invariants:
        return []
    values, departures = zip(*(drifts(member, member.times()) for member in members), strict=True)
    worst = np.max([departure.max(axis=1) for departure in departures], axis=0)
    return [
        {"name": name, "value": None if len(members) > 1 else value, "drift": drift}
        for name, value, drift in zip(invariant_names(system), values[0], worst, strict=True)
    ]
