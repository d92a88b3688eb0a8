"""What a deep network gets from the reference solve before training: samples on request, and a monitor."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from symode.compiler.model import Model
from symode.errors import ProblemError
from symode.reference import Reference
from symode.results.arguments import inside
from symode.system.records import Array, Experiment, Series, jet

# As in Baty & Baty (arXiv 2302.12260).
_MONITORED_POINTS = 1000

# Takes a curve, (n,) times to (n, variables), and gives one figure for the history of training.
Monitor = Callable[[Callable[[Tensor], Tensor]], float]


def with_samples(model: Model, reference: Reference | None, samples: Sequence[float]) -> Model:
    """Return the model with the reference's values at those times as further data."""
    system = model.system
    times = np.sort(samples)
    if reference is None or not inside(times, reference.span).all():
        raise ProblemError(
            "the option 'samples' needs a reference solve, and none reaches those times. Use data: instead."
        )
    rows = zip(system.variables, reference(np.clip(times, *reference.span)), strict=True)
    sampled = tuple(Series(name, jet(name), times, values) for name, values in rows)
    observed = tuple(series for experiment in system.experiments for series in experiment.series)
    return replace(model, system=replace(system, experiments=(Experiment(observed + sampled),)))


def monitored_times(span: tuple[float, float]) -> Array:
    """Return the times at which a monitor compares."""
    return np.linspace(*span, _MONITORED_POINTS)


def error_monitor(reference: Reference, device: torch.device) -> Monitor:
    """Make a monitor of the mean squared difference from the reference. No gradient flows through it."""
    points = monitored_times(reference.span)
    times = torch.tensor(points, device=device)
    truth = torch.tensor(reference(points).T, device=device)

    @torch.no_grad()
    def monitor(curve: Callable[[Tensor], Tensor]) -> float:
        return float((curve(times) - truth).square().mean())

    return monitor
