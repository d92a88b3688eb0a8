"""The integral of an expression along a curve, by adaptive Gauss quadrature.

The error on each interval is the difference from a Lobatto rule, which has the ends among its nodes and so misses no
jump. A narrow pulse lies at a zero or an extremum of some function's argument, so the first intervals end at those.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from symode.system.records import Array
from symode.training.arrays import EPS

# From expressions and times (n,) to their values along a curve, (expressions, n).
Along = Callable[[Sequence[sp.Expr], Array], Array]

# Both rules have five nodes on [-1, 1].
_GAUSS_NODES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(5)
_LOBATTO_NODES = np.array([-1.0, -np.sqrt(3 / 7), 0.0, np.sqrt(3 / 7), 1.0])
_LOBATTO_WEIGHTS = np.array([9, 49, 64, 49, 9]) / 90
# Across a jump, the Gauss rule may be off by this many times its difference from the other.
_SAFETY = 4.0
# An interval is divided into so many parts, at most so many times, until about so many have been added.
_PARTS = 8
_ROUNDS = 40
_MOST_ADDED = 100_000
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
    # Of the rule alone; infinite if the integrand is not finite throughout.
    error: float

    @property
    def total(self) -> float:
        return float((self.weights * self.values).sum())


def integrate(along: Along, integrand: sp.Expr, edges: Array, rtol: float) -> Quadrature:
    """Integrate from the first to the last of the increasing `edges`, which must resolve the curve."""
    edges = np.union1d(edges, _feature_times(along, integrand, edges))
    intervals = np.column_stack([edges[:-1], edges[1:]])
    values, errors = _apply_rules(along, integrand, intervals)
    for _ in range(_ROUNDS):
        widths = np.diff(intervals)[:, 0]
        pieces = np.nan_to_num(values @ _GAUSS_WEIGHTS * widths / 2, posinf=0.0, neginf=0.0)
        allowed = max(rtol * abs(pieces.sum()), _SHORTEST * EPS * np.abs(pieces).sum())
        divided = (errors > allowed / len(errors)) & (widths > _SHORTEST * np.spacing(np.abs(intervals).max(1)))
        if errors.sum() <= allowed or not divided.any() or len(errors) > len(edges) + _MOST_ADDED:
            break
        cuts = np.linspace(intervals[divided, 0], intervals[divided, 1], _PARTS + 1, axis=1)
        parts = np.column_stack([cuts[:, :-1].ravel(), cuts[:, 1:].ravel()])
        part_values, part_errors = _apply_rules(along, integrand, parts)
        intervals = np.concatenate([intervals[~divided], parts])
        values = np.concatenate([values[~divided], part_values])
        errors = np.concatenate([errors[~divided], part_errors])
    weights = np.diff(intervals) / 2 * _GAUSS_WEIGHTS
    return Quadrature(_placed(_GAUSS_NODES, intervals), weights, values, float(errors.sum()))


def _placed(nodes: Array, intervals: Array) -> Array:
    """Map nodes (k,) from [-1, 1] into each of the intervals (n, 2), as (n, k)."""
    return np.asarray(intervals[:, :1] * (1 - nodes) / 2 + intervals[:, 1:] * (1 + nodes) / 2)


def _apply_rules(along: Along, integrand: sp.Expr, intervals: Array) -> tuple[Array, Array]:
    """Return the integrand at the Gauss nodes (n, nodes) of the intervals (n, 2), and the rule's errors (n,)."""
    times = _placed(np.concatenate([_GAUSS_NODES, _LOBATTO_NODES]), intervals)
    gauss, lobatto = np.split(along([integrand], times.ravel()).reshape(times.shape), 2, axis=1)
    # An end without a value, as in sin(t)/t or 1/sqrt(t), counts as a jump.
    lobatto = np.nan_to_num(lobatto, posinf=0.0, neginf=0.0)
    errors = _SAFETY * np.abs(gauss @ _GAUSS_WEIGHTS - lobatto @ _LOBATTO_WEIGHTS) * np.diff(intervals)[:, 0] / 2
    return gauss, np.where(np.isnan(errors), np.inf, errors)


def _arguments(integrand: sp.Expr) -> list[sp.Expr]:
    """List the arguments of all that is not a polynomial, with each comparison as a difference."""
    found = []
    for node in sp.preorder_traversal(integrand):
        if node.is_Relational:
            found.append(node.lhs - node.rhs)
        elif node.is_Function or (node.is_Pow and not (node.exp.is_Integer and node.exp > 0)):
            found += [part for part in node.args if isinstance(part, sp.Expr)]
    return [argument for argument in dict.fromkeys(found) if argument.free_symbols]


def _feature_times(along: Along, integrand: sp.Expr, times: Array) -> Array:
    """Locate the zeros and the extrema of the arguments in an integrand, as far as increasing `times` show them."""
    found = [np.zeros(0)]
    for argument in _arguments(integrand):
        values = along([argument], times)[0]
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
            found.append(brackets.mean(1))
    return np.concatenate(found)
