"""The plot of a sweep, from its table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from symode.results.drawing import MOST_PANELS, Member, draw_members, literal, sheet, some
from symode.results.members import is_logarithmic


def plot_sweep(
    table: pd.DataFrame, converged: "pd.Series[bool]", title: str, swept: Sequence[str], time: str, shown: Sequence[str]
) -> Figure:
    """The `shown` columns in time, coloured by the first constant; or, if the table has one time, against it."""
    shown = [name for name in shown if name in table][:MOST_PANELS]
    good = converged.groupby([table[name] for name in swept]).all()
    figure = sheet(title, f"{good.sum()} of {len(good)} members converged", 1.9 + 1.8 * max(len(shown), 1))
    if not shown:
        return figure
    panels = list(figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0])
    in_time = len(table) > len(good)
    across, others = (time, list(swept)) if in_time else (swept[0], list(swept[1:]))

    members = []
    curves = list(table.groupby(others or np.zeros(len(table))).indices.values())
    for i in some(np.arange(len(curves))):
        rows = table.iloc[curves[i]].sort_values(across)
        right, values = converged[rows.index].to_numpy(), rows[shown].to_numpy(float).T
        constants, abscissae = tuple(rows[others].iloc[0]), rows[across].to_numpy(float)
        if not right.all():
            members.append(Member(constants, abscissae, values, converged=False))
        if right.any():
            members.append(Member(constants, abscissae, np.where(right, values, np.nan)))
    draw_members(panels, members, shown, others)
    panels[-1].set_xlabel(literal(across))
    if not in_time:
        for line in (line for axes in panels for line in axes.lines):
            line.set(marker="o" if line.get_linestyle() == "-" else "x", markersize=3.5)
        if is_logarithmic(table[across].min(), table[across].max()):
            panels[-1].set_xscale("log")
    return figure
