"""What all plots share. Matplotlib is used without pyplot, so no backend is chosen and no figure is left open."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from numpy.typing import NDArray

from symode.problem.system import Array
from symode.results.files import FilePath, replacing
from symode.results.outputs import plot_format
from symode.results.text import printable

WIDTH = 10.0
_DPI = 130
_LONGEST_TITLE = 110
# A linear axis hides what is this much smaller than its largest value.
HIDDEN = 1e-2
# More panels than this, one above the other, are too flat to read.
MOST_PANELS = 4
# More curves than this are one smear.
_MOST_MEMBERS = 200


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


def dress(axes: Axes, across: object = "", up: object = "", *, beside: bool = False) -> None:
    """Labels, a light grid and, if anything is named, a legend inside the axes or beside them."""
    axes.set(xlabel=literal(across), ylabel=literal(up))
    axes.grid(alpha=0.25, linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    if not axes.get_legend_handles_labels()[0]:
        return
    if beside:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)
    else:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, fontsize="x-small", frameon=False, borderpad=0)


def spans_decades(values: Array) -> bool:
    """Whether positive values, (curves, n) along the axis, would mostly lie flat on a linear scale."""
    if not values.size or not (values > 0).all():
        return False
    return bool((np.median(values, axis=-1) < HIDDEN * values.max(axis=-1) / 10).any())


@dataclass(frozen=True)
class Member:
    """One of many curves: the value that gives it its colour, (n,) abscissae and (variables, n) values."""

    constant: float
    across: Array
    values: Array
    converged: bool = True


def some(items: NDArray[Any], most: int = _MOST_MEMBERS) -> NDArray[Any]:
    """Evenly chosen along the first axis, if there are too many to draw."""
    return items if len(items) <= most else items[np.linspace(0, len(items) - 1, most).astype(int)]


def draw_members(panels: Sequence[Axes], members: Sequence[Member], names: Sequence[str], constant: str) -> None:
    """A panel for each of the first variables, with the members coloured by a constant if it differs among them."""
    constants = np.array([member.constant for member in members])
    low, high = constants.min(), constants.max()
    colours = ScalarMappable((LogNorm if 0 < low <= HIDDEN * high else Normalize)(low, high), "viridis")
    for row, (axes, name) in enumerate(zip(panels, names, strict=False)):
        for member in members:
            colour = colours.to_rgba(np.array([member.constant]))[0] if low < high else "C0"
            axes.plot(member.across, member.values[row], "-" if member.converged else ":", color=colour, linewidth=1.1)
        if not all(member.converged for member in members):
            axes.plot([], [], ":", color="gray", label="not converged" if row == 0 else None)
        if any(spans_decades(m.values[row]) for m in members) and not any((m.values[row] <= 0).any() for m in members):
            axes.set_yscale("log")
        dress(axes, up=name)
    if low < high:
        panels[0].figure.colorbar(colours, ax=list(panels), label=literal(constant), pad=0.015, aspect=25)


def write_figure(figure: Figure, path: FilePath, inputs: Iterable[Path]) -> None:
    chosen = plot_format(path)
    with replacing(path, inputs) as file:
        figure.savefig(file, format=chosen, dpi=_DPI)
