"""The variables in a summary: their names and their values, with each array as one item."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from symode.results.curve import Curve
from symode.results.report import Report
from symode.system.records import Array, Group, System, jet

# A label, and the items of its text.
Row = tuple[str, Sequence[str]]

# A vector of up to so many entries is written out.
_SHORT_VECTOR = 4
# A slope has this many digits fewer than the tolerance gives the variables.
_SLOPE_DIGITS_LOST = 2


def _arrays(system: System) -> list[tuple[str, Group | None, list[int]]]:
    """List the plain variables and the arrays in their order: each name, with its group and its rows."""
    group_of = {member: group for group in system.groups for member in group.members}
    found: dict[str, tuple[str, Group | None, list[int]]] = {}
    for row, variable in enumerate(system.variables):
        group = group_of.get(variable)
        name = group.name if group else variable
        found.setdefault(name, (name, group, []))[2].append(row)
    return list(found.values())


def _index_ranges(group: Group) -> str:
    """Write an array with the range of each index, as `u[1..20]`."""
    ranges = [(min(axis), max(axis)) for axis in zip(*group.indices, strict=True)]
    return f"{group.name}[{','.join(f'{low}..{high}' if low < high else str(low) for low, high in ranges)}]"


def variable_names(system: System) -> list[str]:
    """Name the variables, an array by its ranges."""
    return [_index_ranges(group) if group else name for name, group, _ in _arrays(system)]


def _range(values: Array, tol: float) -> str:
    ends = np.array([values.min(), values.max()])
    ends[np.abs(ends) <= tol * np.abs(values).max(where=np.isfinite(values), initial=0.0)] = 0.0
    return f"from {ends[0]:.4g} to {ends[1]:.4g}"


def _without_noise(curve: Curve, report: Report, times: Array, order: int = 0) -> Array:
    """Evaluate the variables (variables, n), with zero for those that are only rounding."""
    noise = set(report.details.get("at_zero", ()))
    values = curve(times, order)
    values[[variable in noise for variable in curve.system.variables]] = 0.0
    return values


def _last_values(curve: Curve, report: Report) -> Row:
    end = curve.span[1]
    values = _without_noise(curve, report, np.array([end]))[:, 0]
    if math.isinf(end):
        # A limit of zero is reached only to the tolerance.
        values[np.abs(values) <= report.tol * np.abs(curve(curve.times())).max(1)] = 0.0
    items = []
    for name, group, rows in _arrays(curve.system):
        if group is None:
            items.append(f"{name} = {values[rows[0]]:.6g}")
        elif group.rank == 1 == len(group.indices[0]) and len(rows) <= _SHORT_VECTOR:
            items.append(f"{name} = [{', '.join(f'{value:.6g}' for value in values[rows])}]")
        else:
            items.append(f"{name} {_range(values[rows], report.tol)}")
    return f"at {curve.system.time} = {end:.6g}", items


def _boundary_rows(curve: Curve, report: Report) -> Iterator[Row]:
    """Give the ranges, and at each end the values and the slopes of the plain variables."""
    system = curve.system
    times = curve.times()
    # An integral equation has the order 0.
    orders = range(max(1, *system.orders))
    derivatives = [_without_noise(curve, report, times, order) for order in orders]
    arrays = _arrays(system)
    at_ends = [_without_noise(curve, report, np.array(curve.span), order) for order in orders]
    values = np.hstack([derivatives[0], at_ends[0]])
    yield "range", [f"{name} {_range(values[rows], report.tol)}" for name, _, rows in arrays]

    digits = int(np.clip(round(-math.log10(report.tol)) - _SLOPE_DIGITS_LOST, 2, 6))
    states = [(rows[0], order) for _, group, rows in arrays if not group for order in range(system.orders[rows[0]])]
    for end in (0, -1) if states else ():
        items = []
        for row, order in states:
            value = at_ends[order][row, end]
            if abs(value) <= report.tol * np.abs(derivatives[order][row]).max():
                value = 0.0
            items.append(f"{jet(system.variables[row], order)} = {value:.{digits}g}")
        yield f"at {system.time} = {curve.span[end]:.6g}", items


def state_rows(curve: Curve, report: Report) -> list[Row]:
    """Give the last values of an initial-value problem, or the ranges and both ends of a boundary problem."""
    return [_last_values(curve, report)] if curve.model.origin is not None else list(_boundary_rows(curve, report))
