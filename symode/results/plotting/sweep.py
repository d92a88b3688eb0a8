"""The plot of a sweep, from its table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from symode.results.members import is_logarithmic
from symode.results.plotting.members import MAX_MEMBERS, Member, colour_bar, draw_members
from symode.results.plotting.style import MAX_PANELS, label_axes, literal, new_figure, thinned
from symode.system.records import System, jet

# In inches.
_MARGIN_HEIGHT = 1.9
_PANEL_HEIGHT = 1.8
_LEAST_HEIGHT = 5.0
# The area of a dot, in square points: that of all together, within the limits for one.
_INK = 3000.0
_DOT_AREAS = (1.0, 16.0)
# A column is flat if its range is this share of the largest variable.
_FLAT = 1e-6


@dataclass(frozen=True)
class SweepTable:
    """A sweep's table, with what its rows and columns stand for."""

    table: pd.DataFrame
    # For each row, whether its member converged.
    converged: "pd.Series[bool]"
    swept: Sequence[str]
    time: str
    # Whether the rows are the firings of events, which are drawn as dots.
    at_events: bool

    @property
    def against_time(self) -> bool:
        """Whether each member is a curve in time, and not one point or some dots."""
        return not self.at_events and bool(self.table.duplicated(self.swept).any())

    @property
    def ends_apart(self) -> bool:
        """Whether each member has one row, at a time of its own."""
        return not (self.at_events or self.against_time) and self.table[self.time].nunique() > 1


def plot_sweep(sweep: SweepTable, system: System) -> Figure:
    """Draw what the `plot:` statements choose. Without them, draw the columns against time or the first constant."""
    table = sweep.table
    member_converged = sweep.converged.groupby([table[name] for name in sweep.swept]).all()
    verdict = f"{member_converged.sum()} of {len(member_converged)} members converged"
    chosen = _chosen_columns(sweep, system) if sweep.time in table else {}
    counts = [len(ordinates) for ordinates in chosen.values()]
    figure = new_figure(system.title, verdict, max(_MARGIN_HEIGHT + _PANEL_HEIGHT * sum(counts), _LEAST_HEIGHT))
    if not chosen:
        return figure

    parts = figure.subfigures(len(chosen), squeeze=False, height_ratios=counts)[:, 0]
    for part, (abscissa, ordinates) in zip(parts, chosen.items(), strict=True):
        panels = list(part.subplots(len(ordinates), sharex=True, squeeze=False)[:, 0])
        (_draw_dots if sweep.at_events else _draw_curves)(panels, sweep, abscissa, ordinates)
        panels[-1].set_xlabel(literal(abscissa))
        if abscissa in sweep.swept and is_logarithmic(table[abscissa].min(), table[abscissa].max()):
            panels[-1].set_xscale("log")
    return figure


def _chosen_columns(sweep: SweepTable, system: System) -> dict[str, list[str]]:
    """Choose the ordinates, one a panel, for each abscissa."""
    default = sweep.time if sweep.against_time else sweep.swept[0]
    if system.plots:
        # Where an event stops the members, `plot: m vs r` sets their last values against their ends.
        default = sweep.time if sweep.ends_apart else default
        pairs = [(each.abscissa.name if each.abscissa else default, each.ordinate.name) for each in system.plots]
    else:
        names = [sweep.time] if sweep.ends_apart else []
        names += [] if sweep.against_time or sweep.at_events else [value.name for value in system.values]
        names += [*system.variables, *(each.name for each in system.unknowns)]
        names += [output.name for output in system.outputs]
        left_out = {*sweep.swept, *_at_level(sweep, system)}
        pairs = [(default, name) for name in names if name not in left_out]
    chosen: dict[str, list[str]] = {}
    for abscissa, ordinate in [pair for pair in pairs if set(pair) <= set(sweep.table)][:MAX_PANELS]:
        chosen.setdefault(abscissa, []).append(ordinate)
    return chosen


def _at_level(sweep: SweepTable, system: System) -> list[str]:
    """Name the variables that are at a trigger's level in every row, and so differ only by rounding."""
    if sweep.against_time or len(system.variables) == 1:
        return []
    compared = [guard.free_symbols for event in system.events for guard in event.guards]
    columns = sweep.table.loc[sweep.converged, list(system.variables)]
    is_flat = columns.max() - columns.min() <= _FLAT * columns.abs().max(axis=None)
    return [name for name in system.variables if is_flat[name] and {jet(name)} in compared]


def _draw_curves(panels: Sequence[Axes], sweep: SweepTable, abscissa: str, ordinates: list[str]) -> None:
    """Join the rows of each member in time or, if it has only one, the members along the first swept constant."""
    along = sweep.time if sweep.against_time else abscissa if abscissa in sweep.swept else sweep.swept[0]
    constants = [name for name in sweep.swept if name != along]
    draw_members(panels, _members(sweep, along, constants, abscissa, ordinates), ordinates, constants)
    if not sweep.against_time:
        for axes in panels:
            for line in axes.lines:
                line.set(marker="o" if line.get_linestyle() == "-" else "x", markersize=3.5)


def _members(sweep: SweepTable, along: str, constants: list[str], abscissa: str, ordinates: list[str]) -> list[Member]:
    """Make a curve for each setting of `constants`, and a second one if some of its rows did not converge."""
    table = sweep.table
    groups = list(table.groupby(constants or np.zeros(len(table))).indices.values())
    members = []
    for group in thinned(np.arange(len(groups)), MAX_MEMBERS):
        rows = table.iloc[groups[group]].sort_values(along)
        converged = sweep.converged[rows.index].to_numpy()
        setting = tuple(rows[constants].iloc[0])
        abscissae = rows[abscissa].to_numpy(float)
        values = rows[ordinates].to_numpy(float).T
        if not converged.all():
            members.append(Member(setting, abscissae, values, converged=False))
        if converged.any():
            members.append(Member(setting, abscissae, np.where(converged, values, np.nan)))
    return members


def _draw_dots(panels: Sequence[Axes], sweep: SweepTable, abscissa: str, ordinates: list[str]) -> None:
    """Draw a dot for each firing, as in a bifurcation diagram or a Poincaré section."""
    table = sweep.table
    converged = sweep.converged.to_numpy()
    differing = [name for name in sweep.swept if name != abscissa and table[name].nunique() > 1]
    colours = colour_bar(panels, table[differing[0]].to_numpy(), differing[0])[converged] if differing else "C0"
    style = {"s": np.clip(_INK / len(table), *_DOT_AREAS), "linewidths": 0, "rasterized": True}
    for axes, name in zip(panels, ordinates, strict=True):
        points = table[[abscissa, name]].to_numpy(float)
        if not converged.all():
            label = "not converged" if axes is panels[0] else None
            axes.scatter(*points[~converged].T, color="0.6", label=label, **style)
        axes.scatter(*points[converged].T, color=colours, **style)
        label_axes(axes, y=name)
