"""Many curves in the same panels: the members of a family or of a sweep."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize, to_rgba
from matplotlib.lines import Line2D

from symode.results.members import is_logarithmic
from symode.results.plotting.style import MAX_LINES, SHADES, label_axes, literal, spans_decades, thinned
from symode.system.records import Array

# More curves than this are one smear.
MAX_MEMBERS = 200
# The widths of lines, in points, and how many of them a legend names.
_MIN_WIDTH = 0.7
_PLAIN_WIDTH = 1.2
_MAX_WIDTH = 2.2
_NAMED_WIDTHS = 4


@dataclass(frozen=True)
class Member:
    """One of many curves: its constants, its abscissae (n,) and its values (variables, n)."""

    constants: tuple[float, ...]
    abscissae: Array
    values: Array
    converged: bool = True


def draw_members(
    panels: Sequence[Axes], members: Sequence[Member], variables: Sequence[str], constants: Sequence[str]
) -> None:
    """Draw the first variables, one a panel. Colour shows the first constant that differs, and width the second."""
    table = np.array([member.constants for member in members])
    differing = np.flatnonzero(np.ptp(table, axis=0) > 0)
    colours = np.tile(to_rgba("C0"), (len(members), 1))
    widths = np.full(len(members), _PLAIN_WIDTH)
    if len(differing) > 0:
        colours = colour_bar(panels, table[:, differing[0]], constants[differing[0]])
    if len(differing) > 1:
        widths = _width_legend(panels[0], table[:, differing[1]], constants[differing[1]])
    if not all(member.converged for member in members):
        panels[0].plot([], [], ":", color="gray", label="not converged")

    any_converged = any(member.converged for member in members)
    for row, (axes, name) in enumerate(zip(panels, variables, strict=False)):
        for member, colour, width in zip(members, colours, widths, strict=True):
            style = "-" if member.converged else ":"
            line = Line2D(member.abscissae, member.values[row], lw=width, ls=style, color=colour)
            if member.converged or not any_converged:
                axes.add_line(line)
            else:
                # One member that blows up must not flatten the others, and an artist leaves the limits alone.
                axes.add_artist(line)
        axes.autoscale_view()
        rows = [member.values[row] for member in members]
        if any(map(spans_decades, rows)) and not any((values <= 0).any() for values in rows):
            axes.set_yscale("log")
        label_axes(axes, y=name, columns=_NAMED_WIDTHS + 1)


def draw_modes(
    panels: Sequence[Axes], modes: Sequence[Member], variables: Sequence[str], constants: Sequence[str]
) -> None:
    """Draw the modes of a spectrum. They are told apart by their numbers, since eigenvalues may crowd together."""
    if len(modes) > MAX_LINES:
        numbered = [replace(mode, constants=(number,)) for number, mode in enumerate(modes, 1)]
        draw_members(panels, numbered, variables, ["mode"])
        return
    for row, (axes, name) in enumerate(zip(panels, variables, strict=False)):
        for number, mode in enumerate(modes, 1):
            label = None if row else literal(f"{number}: {constants[0]} = {mode.constants[0]:.5g}")
            axes.plot(mode.abscissae, mode.values[row], lw=_PLAIN_WIDTH, color=f"C{number - 1}", label=label)
        label_axes(axes, y=name, legend_beside=True)


def colour_bar(panels: Sequence[Axes], values: Array, name: str) -> Array:
    """Add a colour bar for a constant's values (members,), and return the members' colours (members, 4)."""
    low = values.min()
    high = values.max()
    scale = ScalarMappable((LogNorm if is_logarithmic(low, high) else Normalize)(low, high), SHADES)
    colours: Array = scale.to_rgba(values)
    panels[0].figure.colorbar(scale, ax=list(panels), label=literal(name), pad=0.015, aspect=25)
    return colours


def _width_legend(axes: Axes, values: Array, name: str) -> Array:
    """Add legend entries for a constant's values (members,), and return the members' widths."""
    levels, ranks = np.unique(values, return_inverse=True)
    widths = np.linspace(_MIN_WIDTH, _MAX_WIDTH, len(levels))
    for level, width in thinned(np.column_stack([levels, widths]), _NAMED_WIDTHS):
        axes.plot([], [], color="0.3", lw=width, label=literal(f"{name} = {level:.4g}"))
    return widths[ranks]
