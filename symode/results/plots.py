"""Another name for a part of `results.plotting`."""

from matplotlib.figure import Figure

from symode.results.curve import Curve
from symode.results.plotting.page import message_page
from symode.results.plotting.solution import plot_solution as plot_solution
from symode.results.report import Report


def plot_failure(curve: Curve, report: Report) -> Figure:
    return message_page(curve.system.title, report)
