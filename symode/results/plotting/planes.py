"""One quantity against another: an orbit, or the curves of `plot: y vs x`."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from symode.results.curve import Curve
from symode.results.plotting.layout import Plane
from symode.results.plotting.members import Member, draw_members, draw_modes
from symode.results.plotting.style import MAX_LINES, label_axes, literal
from symode.results.plotting.traces import traces
from symode.results.report import Report
from symode.system.records import Array, Formula

# An orbit that is more elongated than this would be a mere line, with the same scale on both axes.
_MOST_ELONGATED = 8.0


def draw_plane(plane: Plane, curves: Sequence[Curve], report: Report, times: Array, axes: Axes) -> None:
    """Draw a plane for one curve, or for each member of a family or experiment of a fit."""
    abscissae, ordinates = zip(*plane.pairs, strict=True)
    if len(curves) > 1:
        _draw_for_members(axes, plane, curves, report, times)
    else:
        xs, ys = np.split(traces(curves[0], report, [*abscissae, *ordinates], times), 2)
        named = 1 < len(xs) <= MAX_LINES
        for x, y, abscissa, ordinate in zip(xs, ys, abscissae, ordinates, strict=True):
            label = ordinate.name.replace(",2]", "]") if plane.is_orbit else f"{ordinate.name} vs {abscissa.name}"
            (line,) = axes.plot(x, y, lw=1, label=literal(label) if named else None)
            axes.plot(x[0], y[0], "o", color=line.get_color(), ms=5)
    label_axes(axes, _axis_name(abscissae, plane), _axis_name(ordinates, plane))
    if len(plane.pairs) > 1 and axes.get_legend():
        axes.legend(fontsize="small", framealpha=0.7)
    if plane.is_orbit:
        axes.set_box_aspect(1)
        extents = sorted([axes.dataLim.width, axes.dataLim.height])
        if extents[1] <= _MOST_ELONGATED * extents[0]:
            axes.set_aspect("equal", adjustable="datalim")


def _axis_name(formulas: Sequence[Formula], plane: Plane) -> str:
    """Name an axis by its one quantity, or for several vectors by their entry, as `r[i,1]`."""
    names = list(dict.fromkeys(formula.name for formula in formulas))
    if len(names) > 1 and plane.is_orbit:
        return f"{names[0].partition('[')[0]}[i,{names[0].rpartition(',')[2]}"
    return names[0] if len(names) == 1 else ""


def _draw_for_members(axes: Axes, plane: Plane, curves: Sequence[Curve], report: Report, times: Array) -> None:
    """Draw a curve for each member or, where neither quantity varies in time, one curve through all members."""
    system = curves[0].system
    first_chooser = len(system.unknowns) + len(system.tabled)
    members = []
    for pair in plane.pairs:
        values = np.array([traces(curve, report, pair, times) for curve in curves])
        if (values == values[..., :1]).all():
            x, y = values[..., 0].T
            axes.plot(x, y, "o-" if len(system.parameters) == first_chooser + 1 else "o", ms=4, lw=1)
            continue
        for curve, (x, y) in zip(curves, values, strict=True):
            members.append(Member(tuple(curve.parameters[first_chooser:]) or tuple(curve.parameters), x, y[None]))
    if members and not system.parameters[first_chooser:]:
        draw_modes([axes], members, [""], [parameter.name for parameter in system.parameters])
    elif members:
        names = [parameter.name for parameter in system.parameters[first_chooser:]]
        draw_members([axes], members, [""], names)
