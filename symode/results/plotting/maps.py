"""Many curves as one colour map: against time with a row for each, or over two indices at one time."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from symode.results.plotting.layout import Strip
from symode.results.plotting.style import MAX_MAGNITUDE_RATIO, literal
from symode.system.records import Array, Group

_ROW_LABELS = 12
# Values have both signs if each reaches this share of the largest magnitude.
_BOTH_SIGNS = 0.1


def draw_map(axes: Axes, strip: Strip, times: Array, values: Array) -> None:
    """Draw a strip's values (formulas, n) with a row for each formula."""
    group = strip.group
    if group and len(group.indices[0]) == 1:
        _colour(axes, times, np.ravel(group.indices), values, group.name)
        axes.yaxis.set_major_locator(MaxNLocator(integer=True, nbins="auto"))
        axes.set_ylabel(literal(f"index of {group.name}"))
        return

    names = [formula.name for formula in strip.formulas]
    order = range(len(names)) if group else _by_stem(names)
    values = values[list(order)]
    label = group.name if group else "value"
    sizes = np.nan_to_num(np.abs(values)).max(axis=1, keepdims=True)
    if not group and np.median(sizes) < sizes.max() / MAX_MAGNITUDE_RATIO:
        values = values / np.where(sizes > 0, sizes, 1)
        label = "value / its row's largest"
    _colour(axes, times, np.arange(len(names)), values, label)
    labelled_rows = range(0, len(names), math.ceil(len(names) / _ROW_LABELS))
    axes.set_yticks(labelled_rows, [literal(names[order[row]]) for row in labelled_rows], fontsize="small")


def draw_snapshot(group: Group, values: Array, moment: str, axes: Axes) -> None:
    """Draw the values (members,) of a name with two indices at one `moment`, such as "t = 1"."""
    indices = np.array(group.indices)
    first, rows = np.unique(indices[:, 0], return_inverse=True)
    second, columns = np.unique(indices[:, 1], return_inverse=True)
    image = np.full((len(second), len(first)), np.nan)
    image[columns, rows] = values
    _colour(axes, first, second, image, "")
    axes.set(xlabel="first index", ylabel="second index")
    axes.set_title(literal(f"{group.name} at {moment}"), fontsize="medium")
    axes.set_box_aspect(1)
    axes.locator_params(integer=True, nbins=4)


def _by_stem(names: Sequence[str]) -> Sequence[int]:
    """Order names so that those of one stem (u1, u2, ...) lie together, as points of one field."""
    first_row: dict[str, int] = {}
    ranks = [first_row.setdefault(name.rstrip("0123456789"), row) for row, name in enumerate(names)]
    return sorted(range(len(names)), key=ranks.__getitem__)


def _colour(axes: Axes, x: ArrayLike, y: ArrayLike, values: Array, label: str) -> None:
    """Draw values (y, x) with a colour bar. If they have both signs, zero is white."""
    finite = np.append(values[np.isfinite(values)], 0.0)
    is_signed = min(finite.max(), -finite.min()) > _BOTH_SIGNS * np.abs(finite).max()
    colours = "RdBu_r" if is_signed else "viridis"
    norm = CenteredNorm() if is_signed else None
    mesh = axes.pcolormesh(x, y, values, shading="nearest", rasterized=True, cmap=colours, norm=norm)
    axes.figure.colorbar(mesh, ax=axes, label=literal(label), pad=0.015)
