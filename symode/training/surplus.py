"""Surplus conditions: those that were not needed to determine a solution, and are checked against it afterwards."""

import numpy as np

from symode import failures
from symode.compiler.codegen.blocks import Block
from symode.compiler.model import Model
from symode.failures import Failure
from symode.training.outcome import Trained
from symode.training.values import Readout

# A surplus condition holds if the solution could meet it by changing this many times its tolerance.
_SLACK = 10.0


def unmet_condition(model: Model, trained: Trained, tol: float) -> Failure | None:
    """Return the failure, if the solution misses one of the surplus conditions."""
    parameters = [parameter.symbol for parameter in model.system.parameters]
    readout = Readout.of(model, trained, tol)
    for condition in model.surplus:
        if not readout.reaches(condition.samples):
            return failures.UNREACHED_CONDITION.format(place=condition.place)
        values = [readout.rule(sample).total for sample in condition.samples]
        sizes = [readout.size(sample) for sample in condition.samples]
        columns = [sample.symbol for sample in condition.samples] + parameters
        block = Block([condition.expression], columns, len(values))
        misses, slopes = block.linearise(np.append(values, trained.parameters)[None])
        miss = abs(misses[0, 0])
        if not miss <= _SLACK * tol * (np.abs(slopes[0, 0]) @ sizes):
            unmet = failures.UNMET_CONDITION_OF_FIT if model.system.experiments else failures.UNMET_CONDITION
            return unmet.format(place=condition.place, miss=miss)
    return None
