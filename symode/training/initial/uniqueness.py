"""Whether other solutions leave from the same start. No residual shows that, and no linearised error either."""

from functools import lru_cache

import numpy as np
import torch

from symode.compiler.dynamics import dynamics_of
from symode.compiler.model import Model
from symode.problem.system import Array
from symode.training.chains.collocation import Chain, Collocation, host
from symode.training.chains.scanning import Scan
from symode.training.chains.stability import vanishing_mode
from symode.training.initial.control import Accuracy
from symode.training.initial.marching import March
from symode.training.outcome import Budget

# How far the start is moved, relative to itself or, where it is zero, twice over relative to the solution.
_NUDGE = 1e-15
# The position s in the first window at which a singular start is examined.
_NEAR_START = -1 + 1e-6


@lru_cache(maxsize=8)
def _singular_start(model: Model) -> bool:
    timed = model.origin is not None and any(equation.has(model.system.time) for equation in model.equations)
    return timed and dynamics_of(model).singular_at(model.origin or 0.0)


def branches(
    grid: Collocation, parameters: Array, start: Array, chain: Chain, accuracy: Accuracy, tol: float, budget: Budget
) -> bool:
    """Whether `chain`, marched from the jets `start`, is only one of many solutions."""
    origin, end = chain.edges[0], chain.edges[-1]
    if _singular_start(grid.model):
        scan = Scan(grid, chain, 0, parameters)
        if vanishing_mode(grid, host(scan.at(np.array([_NEAR_START]))), scan.time(_NEAR_START) - origin):
            return True
    if not grid.lowered.radicands or grid.model.system.lags:
        return False
    assert chain.modes is not None
    x = torch.from_numpy(np.append(start, grid.known(np.array(origin), parameters, chain.modes[0])))
    if host(grid.lowered.radicand_table(x[None])).all():
        return False

    # A root of zero has no slope to linearise, so the march is repeated from a hair to either side.
    sizes, final = np.abs(host(chain.jets)).max((0, 1)), host(chain.jets)[-1, -1]
    scales = np.where(sizes > 0, sizes, sizes.max() or 1.0)
    for sign in (1, -1):
        moved = start + sign * _NUDGE * np.where(start, np.abs(start), _NUDGE * scales)
        march = March(grid, parameters, moved, (origin, end), accuracy)
        list(march.windows(budget))
        gaps = np.abs(march.last[0, : grid.n_jets] - final) / scales
        if march.cause is None and gaps[grid.values].max() > 10 * max(tol, accuracy.tolerance):
            return True
    return False
