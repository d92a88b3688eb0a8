"""What all plots share. Matplotlib is used without pyplot, so no backend is chosen and no figure is left open."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm, Normalize, to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from symode.results.files import FilePath, replacing
from symode.results.members import is_logarithmic
from symode.results.outputs import plot_format
from symode.results.text import printable
from symode.system.records import Array

WIDTH = 10.0
_DPI = 130
# For lines: viridis without its palest yellow, which is lost on white.
SHADES = ListedColormap(colormaps["viridis"](np.linspace(0, 0.85, 256)))
_LONGEST_TITLE = 110
# A linear axis hides what is this much smaller than its largest value.
HIDDEN = 1e-2
# More panels than this, one above the other, are too flat to read.
MOST_PANELS = 4
# More curves than this are one smear.
_MOST_MEMBERS = 200
# The widths of members' lines, in points, and how many of them a legend names.
_THIN, _THICKER, _MOST_WIDTHS = 0.7, 1.5, 4


class Sheet(Figure):
    """A figure that a notebook shows even where pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def literal(text: object) -> str:
    """A label that shows as written: to Matplotlib, `$` starts mathematics and a first `_` means no legend entry."""
    shown = printable(str(text)).replace("$", r"\$")
    return f" {shown}" if shown.startswith("_") else shown


def sheet(title: str, verdict: str, height: float) -> Figure:
    figure = Sheet(figsize=(WIDTH, height), layout="constrained")
    shortened = title if len(title) <= _LONGEST_TITLE else title[: _LONGEST_TITLE - 1] + "…"
    figure.suptitle(literal(f"{shortened}\n{verdict}".strip()), fontsize="medium")
    return figure


def dress(axes: Axes, across: object = "", up: object = "", *, beside: bool = False, abreast: int = 2) -> None:
    """Labels, a light grid and, if anything is named, a legend above the axes or beside them."""
    axes.set(xlabel=literal(across), ylabel=literal(up))
    axes.grid(alpha=0.25, linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    if not axes.get_legend_handles_labels()[0]:
        return
    if beside:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)
    else:
        # On the right, since the left corner is where an axis puts its power of ten.
        axes.legend(
            loc="lower right", bbox_to_anchor=(1, 1), ncols=abreast, fontsize="x-small", frameon=False, borderpad=0
        )


def spans_decades(values: Array) -> bool:
    """Whether positive values, (curves, n) along the axis, would mostly lie flat on a linear scale."""
    if not values.size or not (values > 0).all():
        return False
    return bool((np.median(values, axis=-1) < HIDDEN * values.max(axis=-1) / 10).any())


@dataclass(frozen=True)
class Member:
    """One of many curves: its constants, (n,) abscissae and (variables, n) values."""

    constants: tuple[float, ...]
    across: Array
    values: Array
    converged: bool = True


def some(items: NDArray[Any], most: int = _MOST_MEMBERS) -> NDArray[Any]:
    """Evenly chosen along the first axis, if there are too many to draw."""
    return items if len(items) <= most else items[np.linspace(0, len(items) - 1, most).astype(int)]


def draw_members(
    panels: Sequence[Axes], members: Sequence[Member], names: Sequence[str], constants: Sequence[str]
) -> None:
    """A panel for each of the first variables. Colour shows the first constant that differs, and width the second."""
    table = np.array([member.constants for member in members])
    differing = np.flatnonzero(np.ptp(table, axis=0) > 0)
    colours, widths = np.tile(to_rgba("C0"), (len(members), 1)), np.full(len(members), _THIN + _THICKER / 3)
    for column in differing[:1]:
        low, high = table[:, column].min(), table[:, column].max()
        scale = ScalarMappable((LogNorm if is_logarithmic(low, high) else Normalize)(low, high), SHADES)
        colours = scale.to_rgba(table[:, column])
        panels[0].figure.colorbar(scale, ax=list(panels), label=literal(constants[column]), pad=0.015, aspect=25)
    for column in differing[1:2]:
        levels, ranks = np.unique(table[:, column], return_inverse=True)
        choices = np.linspace(_THIN, _THIN + _THICKER, len(levels))
        widths = choices[ranks]
        for level, width in some(np.column_stack([levels, choices]), _MOST_WIDTHS):
            panels[0].plot([], [], color="0.3", lw=width, label=literal(f"{constants[column]} = {level:.4g}"))
    any_sound = any(member.converged for member in members)
    if not all(member.converged for member in members):
        panels[0].plot([], [], ":", color="gray", label="not converged")
    for row, (axes, name) in enumerate(zip(panels, names, strict=False)):
        for member, colour, width in zip(members, colours, widths, strict=True):
            line = Line2D(
                member.across, member.values[row], lw=width, ls="-" if member.converged else ":", color=colour
            )
            # One member that blows up must not flatten the sound ones, and an artist leaves the limits alone.
            (axes.add_line if member.converged or not any_sound else axes.add_artist)(line)
        axes.autoscale_view()
        if any(spans_decades(m.values[row]) for m in members) and not any((m.values[row] <= 0).any() for m in members):
            axes.set_yscale("log")
        dress(axes, up=name, abreast=_MOST_WIDTHS + 1)


def write_figure(figure: Figure, path: FilePath, inputs: Iterable[Path]) -> None:
    chosen = plot_format(path)
    with replacing(path, inputs) as file:
        figure.savefig(file, format=chosen, dpi=_DPI)
