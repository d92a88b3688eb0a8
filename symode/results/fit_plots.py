"""Another name for a part of `results.plotting`."""

from symode.results.plotting.fit import plot_fit as plot_fit
