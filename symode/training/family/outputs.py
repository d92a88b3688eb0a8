"""The error of a family's output columns.

An output such as log(y) magnifies the family's error, and a pole moves with the constants. So each member has empty
cells of its own, which are found when it is asked for, from the bounds that the family keeps.
"""

import numpy as np
import torch
from torch import Tensor

from symode.compiler.model import Model
from symode.networks.family import Family
from symode.system.calculus import split_jet
from symode.system.records import Array, System
from symode.training.arrays import to_numpy
from symode.training.empty_cells import OutputCheck

# Beside a pole, no accuracy fills every cell. This share of the time is then enough.
_BULK = 0.98


def highest_order(system: System) -> int:
    """Return the highest derivative of any variable that the outputs hold."""
    symbols = set().union(*(output.expression.free_symbols for output in system.outputs))
    orders = [order for name, order in map(split_jet, symbols) if name in system.variables]
    return max([0, *orders, *(lag.order for lag in system.lags if lag.symbol in symbols)])


def check_outputs(model: Model, family: Family, constants: Array, tol: float) -> OutputCheck:
    """Sample the outputs of the member at `constants` (varied,), with the errors that `family.errors` allows."""
    span = model.system.span
    own = family.mixing.new_tensor(constants)

    def curve(times: Tensor, order: int) -> Tensor:
        return family.derivative(times.to(own), order, own).cpu()

    times = np.unique(np.clip([*span, *to_numpy(family.sample_times())], *span))
    with torch.no_grad():
        peaks = torch.stack([curve(torch.as_tensor(times), order).abs().amax(0) for order in range(len(family.errors))])
    bounds = to_numpy(family.errors) * to_numpy(peaks)
    check = OutputCheck(model, constants, curve, lambda at, order: np.tile(bounds[order], (len(at), 1)), times, tol)
    if check.relative_errors().max() > tol:
        check.allow_zeros(to_numpy(peaks[0]))
    return check


def error_ratio(checks: list[OutputCheck], most: float) -> float:
    """Return by what factor the family's error must fall to fill the outputs' cells, as far as `most` would."""
    needed = 0.0
    for check in checks:
        ratios = check.relative_errors() / check.tol
        bulk = np.quantile(ratios, _BULK, 0, method="inverted_cdf", weights=np.gradient(check.samples.times))
        by_output = np.where(ratios.max(0) <= most, ratios.max(0), bulk)
        needed = max(needed, min(float(by_output.max()), most))
    return needed
