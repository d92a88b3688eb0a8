"""The plot of a sweep, from its table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from symode.results.members import is_logarithmic
from symode.results.plotting.members import MAX_MEMBERS, Member, draw_members
from symode.results.plotting.style import MAX_PANELS, literal, new_figure, thinned

# In inches.
_MARGIN_HEIGHT = 1.9
_PANEL_HEIGHT = 1.8


def plot_sweep(
    table: pd.DataFrame, converged: "pd.Series[bool]", title: str, swept: Sequence[str], time: str, shown: Sequence[str]
) -> Figure:
    """Draw the `shown` columns against time or, if the table has one time, against the first `swept` constant."""
    shown = [name for name in shown if name in table][:MAX_PANELS]
    member_converged = converged.groupby([table[name] for name in swept]).all()
    verdict = f"{member_converged.sum()} of {len(member_converged)} members converged"
    figure = new_figure(title, verdict, _MARGIN_HEIGHT + _PANEL_HEIGHT * max(len(shown), 1))
    if not shown:
        return figure

    against_time = len(table) > len(member_converged)
    abscissa = time if against_time else swept[0]
    constants = list(swept if against_time else swept[1:])
    panels = list(figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0])
    draw_members(panels, _members(table, converged, abscissa, constants, shown), shown, constants)
    panels[-1].set_xlabel(literal(abscissa))
    if not against_time:
        for axes in panels:
            for line in axes.lines:
                line.set(marker="o" if line.get_linestyle() == "-" else "x", markersize=3.5)
        if is_logarithmic(table[abscissa].min(), table[abscissa].max()):
            panels[-1].set_xscale("log")
    return figure


def _members(
    table: pd.DataFrame, converged: "pd.Series[bool]", abscissa: str, constants: list[str], shown: list[str]
) -> list[Member]:
    """Make a curve for each setting of `constants`, and a second one if some of its rows did not converge."""
    groups = list(table.groupby(constants or np.zeros(len(table))).indices.values())
    members = []
    for group in thinned(np.arange(len(groups)), MAX_MEMBERS):
        rows = table.iloc[groups[group]].sort_values(abscissa)
        row_converged = converged[rows.index].to_numpy()
        setting = tuple(rows[constants].iloc[0])
        abscissae = rows[abscissa].to_numpy(float)
        values = rows[shown].to_numpy(float).T
        if not row_converged.all():
            members.append(Member(setting, abscissae, values, converged=False))
        if row_converged.any():
            members.append(Member(setting, abscissae, np.where(row_converged, values, np.nan)))
    return members
