"""What all plots share: the figure, labels, markers, and the choice of scales and panels."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import ColorType
from numpy.typing import NDArray

from symode.results.text import printable
from symode.system.records import Array, Series

# For lines: viridis without its palest yellow, which is lost on white.
SHADES = ListedColormap(colormaps["viridis"](np.linspace(0, 0.85, 256)))
# A linear axis hides what is this much smaller than its largest value.
HIDDEN_SHARE = 1e-2
# More panels than this, one above the other, are too flat to read.
MAX_PANELS = 4
# The length of Matplotlib's colour cycle.
MAX_LINES = 10
# Curves whose magnitudes differ by more than this factor cannot share an axis.
MAX_MAGNITUDE_RATIO = 20.0

_WIDTH_INCHES = 10.0
_MAX_TITLE_LENGTH = 110
_YEARS = (1000, 3000)
# Many times the pixels across a plot; more only makes files large and slow.
_MAX_VERTICES = 20_000
# Observations are large rings up to the first number, small rings up to the second, and then a haze of dots.
_MAX_LARGE_RINGS = 100
_MAX_RINGS = 300
# The marker and its name, by the side of its limit that a cell lies on.
_MARKERS = {0: ("o", "data"), -1: ("v", "below limit"), 1: ("^", "above limit")}


class _NotebookFigure(Figure):
    """A figure that a notebook shows even where pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def new_figure(title: str, verdict: str, height: float) -> Figure:
    """Make an empty figure, `height` inches tall, with the title and the verdict above it."""
    figure = _NotebookFigure(figsize=(_WIDTH_INCHES, height), layout="constrained")
    if len(title) > _MAX_TITLE_LENGTH:
        title = title[: _MAX_TITLE_LENGTH - 1] + "…"
    figure.suptitle(literal(f"{title}\n{verdict}".strip()), fontsize="medium")
    return figure


def literal(text: object) -> str:
    """Escape a label to show as written: to Matplotlib, `$` starts mathematics and a first `_` hides a legend entry."""
    shown = printable(str(text)).replace("$", r"\$")
    return f" {shown}" if shown.startswith("_") else shown


def label_axes(axes: Axes, x: object = "", y: object = "", *, legend_beside: bool = False, columns: int = 2) -> None:
    """Add labels, a light grid and, if anything is named, a legend: beside the axes, or above them in `columns`."""
    axes.set(xlabel=literal(x), ylabel=literal(y))
    axes.grid(alpha=0.25, linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    if not axes.get_legend_handles_labels()[0]:
        return
    if legend_beside:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)
    else:
        # On the right, since the left corner is where an axis puts its power of ten.
        axes.legend(
            loc="lower right", bbox_to_anchor=(1, 1), ncols=columns, fontsize="x-small", frameon=False, borderpad=0
        )


def tick_times(axes: Axes, start: float, end: float, most: int | None = None) -> None:
    """Put at most about `most` ticks on a linear axis of time. What may be calendar years is written as whole years."""
    if most:
        axes.locator_params("x", nbins=most)
    if _YEARS[0] <= start <= end <= _YEARS[1]:
        axes.xaxis.set_major_locator(MaxNLocator(most or "auto", integer=True, steps=[1, 2, 5, 10]))
        axes.ticklabel_format(axis="x", useOffset=False)


def draw_series(axes: Axes, series: Series, colour: ColorType) -> None:
    """Draw a column of data. A censored cell is a triangle at its limit, which points to where the value lies."""
    sides = np.zeros(len(series.times)) if series.censoring is None else series.censoring
    for side in np.unique(sides).astype(int).tolist():
        draw_points(axes, series.times[sides == side], series.values[sides == side], colour, side=side)


def name_markers(axes: Axes, data: Sequence[Series]) -> None:
    """Add an entry to the legend for each kind of marker that these data have."""
    sides = {int(side) for series in data for side in ([0] if series.censoring is None else set(series.censoring))}
    for side, (_, label) in _MARKERS.items():
        if side in sides:
            draw_points(axes, np.zeros(0), np.zeros(0), "0.3", label, side)


def draw_points(
    axes: Axes, times: Array, values: Array, colour: ColorType, label: str | None = None, side: int = 0
) -> None:
    """Draw observations, with markers that suit their number."""
    if len(times) > _MAX_RINGS and not side:
        axes.plot(times, values, ".", color=colour, ms=2, alpha=0.3, rasterized=True, zorder=1.5, label=label)
    else:
        size = 4.5 if len(times) <= _MAX_LARGE_RINGS else 3
        axes.plot(times, values, _MARKERS[side][0], color=colour, ms=size, mfc="white", zorder=1.5, label=label)


def thinned(items: NDArray[Any], most: int = _MAX_VERTICES) -> NDArray[Any]:
    """Choose at most `most` items, evenly along the first axis."""
    return items if len(items) <= most else items[np.linspace(0, len(items) - 1, most).astype(int)]


def spans_decades(values: Array) -> bool:
    """Say whether values (curves, n) are positive, and some curve would mostly lie flat on a linear scale."""
    if not values.size or not (values > 0).all():
        return False
    return bool((np.median(values, axis=-1) < HIDDEN_SHARE * values.max(axis=-1) / 10).any())


def group_by_magnitude(curves: Mapping[str, Array]) -> list[list[str]]:
    """Sort the names into groups that can share an axis, keeping their order."""
    sizes = {name: np.abs(values[np.isfinite(values)]).max(initial=0.0) for name, values in curves.items()}
    if not sizes:
        return []
    groups = [sorted(sizes, key=lambda name: -sizes[name])]
    while len(groups) < MAX_PANELS:
        log_steps = [-np.diff(np.log([sizes[name] for name in group if sizes[name] > 0])) for group in groups]
        widest = int(np.argmax([steps.sum() for steps in log_steps]))
        if log_steps[widest].sum() <= np.log(MAX_MAGNITUDE_RATIO):
            break
        # Split it at its largest step, so that like curves stay together.
        group = groups.pop(widest)
        cut = 1 + int(log_steps[widest].argmax())
        groups += [group[:cut], group[cut:]]
    position = list(curves).index
    return sorted((sorted(group, key=position) for group in groups), key=lambda group: position(group[0]))
