"""The corner plot of a fit: each unknown alone on the diagonal, and each pair below it."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from symode.errors import ProblemError, listing
from symode.results.curve import Curve
from symode.results.fits import fitted_unknowns, interval_quantile, posterior_draws
from symode.results.plotting.style import literal, new_figure
from symode.results.report import Report
from symode.system.records import Array

_MAX_UNKNOWNS = 8
_HEIGHT_INCHES = 9.0
_BINS = 30
# The normal approximation is drawn to this many standard errors.
_REACH = 3.5
# The shares of a two-dimensional normal distribution inside its ellipses.
_SHARES = (0.68, 0.95)


def plot_corner(curve: Curve, report: Report, names: Sequence[str] | None) -> Figure:
    """Draw the posterior's draws if there are any, and else the normal approximation at the optimum."""
    all_names, values, root = fitted_unknowns(curve)
    draws = posterior_draws(curve, report)
    known = list(draws) or [name for name, found in report.parameters.items() if found.get("stderr")]
    if not known:
        return new_figure(curve.system.title, "no unknown has a standard error", 1.0)
    names = known[:_MAX_UNKNOWNS] if names is None else [str(name) for name in names]
    if not 0 < len(names) <= _MAX_UNKNOWNS or not set(names) <= set(known):
        raise ProblemError(f"a corner plot takes up to {_MAX_UNKNOWNS} of {listing(known)}.")

    verdict = "the posterior" if draws else "the normal approximation, with its 68% and 95% regions"
    if len(names) < len(known):
        verdict += f"; {len(names)} of {len(known)} unknowns"
    figure = new_figure(curve.system.title, verdict, min(_HEIGHT_INCHES, 3.0 * len(names) + 1))
    grid = figure.subplots(len(names), len(names), sharex="col", squeeze=False)
    best = dict(zip(all_names, values.tolist(), strict=True))
    # The directions that the data leave free come last, and have no part in the standard errors.
    roots = dict(zip(all_names, root[:, : report.details.get("rank")], strict=True))
    for (row, column), axes in np.ndenumerate(grid):
        x = names[column]
        y = names[row]
        if column > row:
            axes.set_visible(False)
            continue
        if row == column:
            _draw_marginal(axes, draws.get(x), best.get(x), roots.get(x), report, x)
        elif draws:
            axes.plot(draws[x], draws[y], ".", ms=2, alpha=0.25, mew=0, rasterized=True)
        else:
            _draw_ellipses(axes, np.array([best[x], best[y]]), np.array([roots[x], roots[y]]))
        if row > column and x in best and y in best:
            axes.plot(best[x], best[y], "+", color="C3")
        axes.set(xlabel=literal(x), ylabel=literal(y) if row > column else "")
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.label_outer()
    return figure


def _draw_marginal(
    axes: Axes, draws: Array | None, best: float | None, root: Array | None, report: Report, name: str
) -> None:
    """Draw one unknown's density, with its 95% interval and its value at the optimum."""
    if draws is not None:
        axes.hist(draws, _BINS, range=tuple(np.quantile(draws, [0.001, 0.999])), alpha=0.6)
        interval = report.posterior[name]["ci95"]
    else:
        assert best is not None
        assert root is not None
        scores = np.linspace(-1, 1, 200) * max(_REACH, interval_quantile(report.details))
        axes.plot(best + np.linalg.norm(root) * scores, np.exp(-(scores**2) / 2))
        interval = report.parameters[name]["ci95"]
    axes.axvspan(*interval, color="0.5", alpha=0.12, lw=0)
    if best is not None:
        axes.axvline(best, color="C3", lw=1)
    axes.set_yticks([])


def _draw_ellipses(axes: Axes, centre: Array, root: Array) -> None:
    directions, lengths, _ = np.linalg.svd(np.pad(root, [(0, 0), (0, 1)]), full_matrices=False)
    angles = np.linspace(0, 2 * np.pi, 120)
    unit = (directions * lengths) @ np.array([np.cos(angles), np.sin(angles)])
    for share in _SHARES:
        x, y = centre[:, None] + np.sqrt(-2 * np.log(1 - share)) * unit
        axes.fill(x, y, color="C0", alpha=0.25, lw=0)
