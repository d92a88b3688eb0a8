"""Surplus conditions: those that were not needed to determine a solution, and are checked against it afterwards."""

import numpy as np
import torch

from symode import failures
from symode.compiler.codegen.blocks import Block
from symode.compiler.model import Model
from symode.compiler.runtime.columns import along_curve
from symode.failures import Failure
from symode.system.records import Array, Sample
from symode.training.arrays import to_numpy
from symode.training.outcome import Trained

# A surplus condition holds if the solution could meet it by changing this many times its tolerance.
_SLACK = 10.0
_GAUSS_NODES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(4)


def _measure(model: Model, trained: Trained, sample: Sample) -> tuple[float, float]:
    """Return the value of a condition's sample (at a point, or an integral), and the size that its error goes with."""
    resolving = trained.network.sample_times()
    assert resolving is not None
    times = to_numpy(resolving)

    def along(at: Array) -> Array:
        table = along_curve(
            model, trained.network.derivative, [sample.expression], torch.as_tensor(at), trained.parameters
        )
        return to_numpy(table)[:, 0]

    size = float(np.nanmax(np.abs(along(times))))
    if sample.end is None:
        return float(along(np.array([sample.start]))[0]), size
    low, high = sorted((sample.start, sample.end))
    cuts = np.unique(np.clip([low, high, *times], low, high))
    half_widths = np.diff(cuts)[:, None] / 2
    nodes = cuts[:-1, None] + half_widths * (_GAUSS_NODES + 1)
    integral = (along(nodes.ravel()).reshape(nodes.shape) * half_widths * _GAUSS_WEIGHTS).sum()
    return float(integral * np.sign(sample.end - sample.start)), size * (high - low)


def unmet_condition(model: Model, trained: Trained, tol: float) -> Failure | None:
    """Return the failure, if the solution misses one of the surplus conditions."""
    parameters = [parameter.symbol for parameter in model.system.parameters]
    for condition in model.surplus:
        times = [time for sample in condition.samples for time in (sample.start, sample.end) if time is not None]
        if not all(trained.span[0] <= time <= trained.span[1] for time in times):
            return failures.UNREACHED_CONDITION.format(place=condition.place)
        values, sizes = np.reshape([_measure(model, trained, sample) for sample in condition.samples], (-1, 2)).T
        columns = [sample.symbol for sample in condition.samples] + parameters
        block = Block([condition.expression], columns, len(values))
        misses, slopes = block.linearise(np.append(values, trained.parameters)[None])
        miss = abs(misses[0, 0])
        if not miss <= _SLACK * tol * (np.abs(slopes[0, 0]) @ sizes):
            unmet = failures.UNMET_CONDITION_OF_FIT if model.system.experiments else failures.UNMET_CONDITION
            return unmet.format(place=condition.place, miss=miss)
    return None
