"""Another name for a part of `results.plotting`."""

from symode.results.plotting.formats import write_figure as write_figure
