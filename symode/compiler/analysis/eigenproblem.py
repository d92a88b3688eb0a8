"""Whether a problem asks for an eigenvalue, and how its equations depend on that."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import sympy as sp

from symode.compiler.analysis.probes import random_points
from symode.compiler.model import Model
from symode.compiler.runtime.dynamics import dynamics_of
from symode.compiler.runtime.evaluator import Evaluator
from symode.compiler.source_map import source_map_of
from symode.system.calculus import partial_derivative
from symode.system.records import Condition

# Two powers that differ by this much are the same but for rounding.
_SAME = 1e-9


class Eigenproblem(NamedTuple):
    """Zero solves the equations, and all conditions but the one at `normalisation` in `model.conditions`.

    Linearised about zero, they read (A + unknown^power B) y = 0. `is_linear` if that is all there is to them.
    """

    normalisation: int
    power: float
    is_linear: bool


@lru_cache(maxsize=8)
def eigenproblem_of(model: Model) -> Eigenproblem | None:
    """Recognise an eigenvalue problem with one unknown; return None for any other problem."""
    system = model.system
    if len(system.parameters) != 1 or len(system.unknowns) != 1 or system.experiments or model.constraints:
        return None
    if "free_ends" in source_map_of(system).passes or system.memories:
        return None
    inhomogeneous = [i for i, condition in enumerate(model.conditions) if not _zero_meets(model, condition)]
    with np.errstate(all="ignore"):
        if len(inhomogeneous) != 1 or not _zero_solves_equations(model):
            return None
        others = [condition for position, condition in enumerate(model.conditions) if position != inhomogeneous[0]]
        power = _power(model, others)
    if power is None:
        return None
    return Eigenproblem(inhomogeneous[0], power, _has_linear_equations(model) and all(map(_is_linear, others)))


def zero_solves(model: Model) -> bool:
    """Tell whether the curve that is zero throughout solves the equations and meets the conditions."""
    return all(_zero_meets(model, condition) for condition in model.conditions) and _zero_solves_equations(model)


def is_linear(model: Model) -> bool:
    """Tell whether the equations and the conditions are linear in the variables."""
    return _has_linear_equations(model) and all(map(_is_linear, model.conditions))


def _zero_solves_equations(model: Model) -> bool:
    """Test at random times whether the equations hold where all variables are zero."""
    dynamics = dynamics_of(model)
    points = random_points(model, 16).T.copy()
    points[model.layout.jets] = 0.0
    dynamics.set_modes(points)
    # A source that is confined to a part of the span may be zero at all of those times.
    zeros = dict.fromkeys(model.jets, sp.S.Zero)
    has_source = any(equation.xreplace(zeros).has(model.system.time) for equation in model.equations)
    return not has_source and not dynamics.equations(points).any()


def _has_linear_equations(model: Model) -> bool:
    """Tell whether the equations are linear in the variables, which then throw no switch either."""
    jets = set(model.jets)
    switched = any(switch.argument.free_symbols & jets for switch in model.switches)
    return not switched and dynamics_of(model).equations.linear_in(model.jets)


def _zero_meets(model: Model, condition: Condition) -> bool:
    jets = dict.fromkeys(model.jets, sp.S.Zero)
    zeros = {sample.symbol: sample.expression.xreplace(jets) for sample in condition.samples}
    return bool(condition.expression.xreplace(zeros) == 0)


def _is_linear(condition: Condition) -> bool:
    symbols = [sample.symbol for sample in condition.samples]
    slopes = [partial_derivative(condition.expression, symbol) for symbol in symbols]
    return all(sample.end is None for sample in condition.samples) and not sp.Tuple(*slopes).has(*symbols)


def _power(model: Model, conditions: list[Condition]) -> float | None:
    """Find the one power in which the unknown enters, from how the derivatives by it change as it is doubled."""
    unknown = model.system.unknowns[0].symbol
    if any(switch.argument.has(unknown) for switch in model.switches):
        return None
    samples = list({sample.symbol: None for condition in conditions for sample in condition.samples})
    expressions = (*model.equations, *(condition.expression for condition in conditions))
    slopes = Evaluator([partial_derivative(each, unknown) for each in expressions], [*model.columns, *samples])
    points = random_points(model, 6, len(samples)).T.copy()
    tables = []
    for _ in range(3):
        tables.append(slopes(points))
        points[model.layout.parameters] *= 2
    values = np.array(tables).reshape(3, -1)
    values = values[:, values.any(0) & np.isfinite(values).all(0)]
    powers = 1 + np.log2(values[1:] / values[:-1])
    if not powers.size or not np.ptp(powers) <= _SAME:
        return None
    power = round(float(powers[0, 0]), 6)
    return power if power and math.isfinite(power) else None
