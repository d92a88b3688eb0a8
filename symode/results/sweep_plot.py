"""Another name for a part of `results.plotting`."""

from symode.results.plotting.sweep import plot_sweep as plot_sweep
