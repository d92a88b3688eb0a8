"""The integral of an expression along a curve, by adaptive Gauss quadrature.

The error on each interval is judged by null rules, an even and an odd one so that two jumps cannot cancel, which have
the ends among their nodes and so miss no jump. A narrow pulse lies at a zero or an extremum of some function's
argument, so the first intervals end at those.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from symode.system.records import Array
from symode.training.arrays import EPS, Mask

# From expressions and times (n,) to their values along a curve, (expressions, n).
Along = Callable[[Sequence[sp.Expr], Array], Array]

_GAUSS_NODES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(5)
# With the nodes of a Lobatto rule that those lack, on [-1, 1].
_NODES = np.append(_GAUSS_NODES, [-1.0, -np.sqrt(3 / 7), np.sqrt(3 / 7), 1.0])
# (nodes, 2): orthonormal null rules, which give zero for polynomials up to degree 6.
_NULL_RULES = np.linalg.svd(np.polynomial.legendre.legvander(_NODES, 6))[0][:, -2:]
# Across a jump, the Gauss rule may be off by this many times the norm of the null rules.
_SAFETY = 5.0
# An interval is divided into so many parts, at most so many times, until about so many have been added.
_PARTS = 8
_ROUNDS = 40
_MOST_ADDED = 300_000
# An error below this share of the magnitudes may be their rounding. Above the second, the integral is not found.
_NOISE = 1e-9
_FOUND = 1e-3
# An argument is resolved on an interval where the error is less than this share of its range there. Its intervals are
# divided so many times at most, since it may have jumps.
_RESOLVED = 1e-3
_ARGUMENT_ROUNDS = 6
# A whole power above this can be a pulse.
_STEEP_POWER = 16
# An interval of fewer units of rounding than this is not divided.
_SHORTEST = 64
# A zero or an extremum is narrowed down on so many points, so many times.
_ZOOM_POINTS = 17
_ZOOMS = 14


class Quadrature(NamedTuple):
    """An integral as a weighted sum of the integrand's values."""

    # Each is (intervals, nodes).
    times: Array
    weights: Array
    values: Array
    # Of the rule alone; infinite if the integral diverges, or has too much detail.
    error: float

    @property
    def total(self) -> float:
        return float((self.weights * self.values).sum())


def integrate(along: Along, integrand: sp.Expr, edges: Array, rtol: float) -> Quadrature:
    """Integrate from the first to the last of the increasing `edges`, which must resolve the curve."""
    most = len(edges) + _MOST_ADDED
    for argument in _arguments(integrand):
        edges = _resolving(along, argument, edges, most)
        edges = np.union1d(edges, _feature_times(along, argument, edges)) if len(edges) <= most else edges
    intervals = np.column_stack([edges[:-1], edges[1:]])
    values, errors = _apply_rules(along, integrand, intervals)
    previous = np.inf
    for _ in range(_ROUNDS):
        pieces = np.nan_to_num(values @ _GAUSS_WEIGHTS * np.diff(intervals)[:, 0] / 2, posinf=0.0, neginf=0.0)
        magnitude = np.abs(pieces).sum()
        error = errors.sum()
        allowed = max(rtol * abs(pieces.sum()), _SHORTEST * EPS * magnitude)
        divided = (errors > allowed / len(errors)) & ~_is_shortest(intervals)
        is_noise = previous / 2 < error <= _NOISE * magnitude
        if error <= allowed or is_noise or not divided.any() or len(errors) + _PARTS * divided.sum() > most:
            break
        previous = error
        cuts = _cuts(intervals[divided])
        parts = np.column_stack([cuts[:, :-1].ravel(), cuts[:, 1:].ravel()])
        part_values, part_errors = _apply_rules(along, integrand, parts)
        intervals = np.concatenate([intervals[~divided], parts])
        values = np.concatenate([values[~divided], part_values])
        errors = np.concatenate([errors[~divided], part_errors])
    weights = np.diff(intervals) / 2 * _GAUSS_WEIGHTS
    is_found = len(edges) <= most and errors.sum() <= _FOUND * magnitude
    return Quadrature(_placed(_GAUSS_NODES, intervals), weights, values, float(errors.sum()) if is_found else np.inf)


def _is_shortest(intervals: Array) -> Mask:
    return np.asarray(np.diff(intervals)[:, 0] <= _SHORTEST * np.spacing(np.abs(intervals).max(1)))


def _cuts(intervals: Array) -> Array:
    """Divide intervals (n, 2) into equal parts, and return the ends of those, (n, parts + 1)."""
    return np.linspace(intervals[:, 0], intervals[:, 1], _PARTS + 1, axis=1)


def _placed(nodes: Array, intervals: Array) -> Array:
    """Map nodes (k,) from [-1, 1] into each of the intervals (n, 2), as (n, k)."""
    return np.asarray(intervals[:, :1] * (1 - nodes) / 2 + intervals[:, 1:] * (1 + nodes) / 2)


def _apply_rules(along: Along, integrand: sp.Expr, intervals: Array) -> tuple[Array, Array]:
    """Return the integrand at the Gauss nodes (n, nodes) of the intervals (n, 2), and the rule's errors (n,)."""
    times = _placed(_NODES, intervals)
    values = along([integrand], times.ravel()).reshape(times.shape)
    gauss, others = np.split(values, [len(_GAUSS_NODES)], axis=1)
    # An end without a value, as in sin(t)/t or 1/sqrt(t), counts as a jump.
    others[~np.isfinite(others)] = 0.0
    # In the shortest intervals, the Gauss nodes too may be rounded onto an end.
    gauss[~np.isfinite(gauss) & _is_shortest(intervals)[:, None]] = 0.0
    errors = _SAFETY * np.hypot(*(values @ _NULL_RULES).T) * np.diff(intervals)[:, 0] / 2
    return gauss, np.where(np.isnan(errors), np.inf, errors)


def _arguments(integrand: sp.Expr) -> list[sp.Expr]:
    """List the arguments of functions, the bases of powers and the differences that are compared, inner ones first."""
    found = []
    for node in sp.postorder_traversal(integrand):
        if node.is_Relational:
            found.append(node.lhs - node.rhs)
        elif node.is_Function or (node.is_Pow and not (node.exp.is_Integer and 0 < node.exp <= _STEEP_POWER)):
            found += [part for part in node.args if isinstance(part, sp.Expr)]
    return [argument for argument in dict.fromkeys(found) if argument.free_symbols]


def _resolving(along: Along, argument: sp.Expr, edges: Array, most: int) -> Array:
    """Add edges until they resolve an argument, or are more than `most`."""
    intervals = np.column_stack([edges[:-1], edges[1:]])
    noise = None
    for _ in range(_ARGUMENT_ROUNDS):
        if not len(intervals) or len(edges) > most:
            break
        values, errors = _apply_rules(along, argument, intervals)
        if noise is None:
            noise = _NOISE * np.abs(values).max(where=np.isfinite(values), initial=0.0)
        allowed = (_RESOLVED * np.ptp(values, axis=1) + noise) * np.diff(intervals)[:, 0]
        cuts = _cuts(intervals[errors > allowed])
        edges = np.union1d(edges, cuts)
        intervals = np.column_stack([cuts[:, :-1].ravel(), cuts[:, 1:].ravel()])
    return edges


def _feature_times(along: Along, argument: sp.Expr, times: Array) -> Array:
    """Locate the zeros and the extrema of an argument, which the increasing `times` resolve."""
    values = along([argument], times)[0]
    found = []
    # Each is a minimum of the argument, of its negative or of its magnitude.
    for measure in (np.positive, np.negative, np.abs):
        padded = np.pad(measure(values), 1, constant_values=np.inf)
        minima = np.flatnonzero((padded[1:-1] < padded[:-2]) & (padded[1:-1] <= padded[2:]))
        brackets = times[np.clip(minima[:, None] + [-1, 1], 0, len(times) - 1)]
        for _ in range(_ZOOMS if len(minima) else 0):
            grid = np.linspace(brackets[:, 0], brackets[:, 1], _ZOOM_POINTS, axis=1)
            heights = measure(along([argument], grid.ravel())).reshape(grid.shape)
            lowest = np.nan_to_num(heights, nan=np.inf).argmin(1)
            brackets = np.take_along_axis(grid, np.clip(lowest[:, None] + [-1, 1], 0, _ZOOM_POINTS - 1), 1)
        found.append(brackets.ravel())
    return np.concatenate(found)
