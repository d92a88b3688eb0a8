"""Choose the plot that suits a solution."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from symode.networks.fitted import Fitted
from symode.results.comparison import Comparison
from symode.results.curve import Curve
from symode.results.plotting.curves import plot_curves
from symode.results.plotting.fit import plot_fit
from symode.results.plotting.page import message_page
from symode.results.report import Report
from symode.system.records import Array


def plot_solution(
    curve: Curve, report: Report, comparisons: Sequence[Comparison], grid: Array, modes: Sequence[Curve] = ()
) -> Figure:
    """Draw a solution and the evidence for it. `grid`, (members, constants), chooses the members or experiments."""
    if curve.is_empty:
        return message_page(curve.system.title, report)
    if isinstance(curve.network, Fitted):
        return plot_fit(curve, report, comparisons, grid)
    return plot_curves(curve, report, comparisons, grid, modes)
