"""Whether a problem asks for a cycle of unknown period, and which unknown sets that period."""

import itertools
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from symode.compiler.analysis.probes import generic_parameters, random_points
from symode.compiler.model import Model
from symode.compiler.runtime.dynamics import dynamics_of
from symode.compiler.runtime.evaluator import Evaluator
from symode.compiler.source_map import source_map_of
from symode.system.records import Array

# The period may go as one of these powers of an unknown: it may be the period, a frequency, or the square of either.
_POWERS = (1.0, -1.0, 0.5, -0.5)
# Two numbers that differ by this share are the same but for rounding.
_SAME = 1e-9


class Clock(NamedTuple):
    """The unknown at `position`, less `offset` and to this `power`, is proportional to the time that the span lasts."""

    position: int
    offset: float
    power: float

    def stretched(self, parameters: Array, factor: float) -> Array:
        """Return the parameters with which the span lasts `factor` times as long."""
        changed = parameters.copy()
        changed[self.position] = self.offset + (parameters[self.position] - self.offset) * factor ** (1 / self.power)
        return changed


@lru_cache(maxsize=8)
def clock_of(model: Model) -> Clock | None:
    """Find the unknown period of a problem whose equations are autonomous and whose conditions close the orbit.

    The period is an unknown end of the span, or a factor that the user has scaled the time by.
    """
    system = model.system
    if not system.unknowns or system.experiments or model.origin is not None:
        return None
    expressions = (*model.equations, *(switch.argument for switch in model.switches))
    if system.inputs or any(expression.has(system.time) for expression in expressions):
        return None
    source_map = source_map_of(system)
    dynamics = dynamics_of(model)
    # On a fixed span, a linear problem asks for an eigenvalue, whose mode may have any number of periods.
    if "free_ends" not in source_map.passes and dynamics.equations.linear_in(model.jets):
        return None
    with np.errstate(all="ignore"):
        if not _closes_orbit(model):
            return None
        stated_ends = [source_map.stated_time.xreplace({system.time: end}) for end in system.span]
        offsets = dict.fromkeys([0.0, *(float(end) for end in stated_ends if getattr(end, "is_number", True))])
        clocks = itertools.starmap(Clock, itertools.product(range(len(system.unknowns)), offsets, _POWERS))
        return next((clock for clock in clocks if _rescales_time(model, clock)), None)


def _closes_orbit(model: Model) -> bool:
    """Tell whether the linear conditions imply that each state ends as it starts."""
    system = model.system
    keys = [(state, end) for end in system.span for state in model.states]
    parameters = generic_parameters(system)
    # Each row holds the coefficients of the states at both ends, and then a constant.
    rows = []
    for condition in system.conditions:
        sampled = [(sample.expression, sample.start) if sample.end is None else None for sample in condition.samples]
        symbols = [sample.symbol for sample in condition.samples]
        evaluator = Evaluator([condition.expression], [*symbols, *(p.symbol for p in system.parameters)], len(symbols))
        if set(sampled) <= set(keys) and evaluator.linear_in(symbols):
            at_zero = np.append(np.zeros(len(symbols)), parameters)
            row = np.zeros(len(keys) + 1)
            row[[keys.index(key) for key in sampled if key]] = evaluator.jacobian(at_zero)[0]
            row[-1] = evaluator(at_zero)[0]
            rows.append(row / np.abs(row[:-1]).max())
    if not rows or not np.isfinite(rows).all():
        return False
    matrix = np.array(rows)
    matrix[:, -1] /= np.abs(matrix[:, -1]).max() or 1.0
    identity = np.eye(len(model.states))
    closures = np.vstack([identity, -identity, np.zeros(len(identity))])
    combinations = np.linalg.lstsq(matrix.T, closures)[0]
    return bool(np.abs(matrix.T @ combinations - closures).max() <= _SAME)


def _rescales_time(model: Model, clock: Clock) -> bool:
    """Test at random points whether stretching the clock only changes the speed along the same orbits."""
    layout = model.layout
    dynamics = dynamics_of(model)
    points = random_points(model, 4)
    stretched = points.copy()
    gains = 2.0**layout.order_of
    stretched[:, layout.jets] *= gains
    stretched[:, layout.parameters] = clock.stretched(points[0, layout.parameters], 2.0)
    for point in (*points, *stretched):
        dynamics.settle(point)
    expected = points[:, layout.jets] * gains
    solved = np.isfinite(expected).all(1)
    return bool(solved.any() and np.allclose(stretched[solved, layout.jets], expected[solved], _SAME, 0.0))
