"""The times inside the span at which the equations may be singular whatever the state, as x y' = 4 y is at 0."""

from functools import lru_cache

import numpy as np
import sympy as sp
from scipy.optimize import brentq

from symode.compiler.model import Model
from symode.compiler.runtime.evaluator import Evaluator
from symode.system.records import Array

# Changes of sign are looked for at this many times, and only so many of each factor are located.
_GRID = 2048
_MOST_ZEROS = 100


@lru_cache(maxsize=8)
def _factors(model: Model) -> Evaluator:
    """Collect the functions of time alone that multiply a highest derivative, or that divide."""
    time = model.system.time
    known = (time, *(parameter.symbol for parameter in model.system.parameters))
    highest = set(model.highest)
    found = []
    for equation in model.equations:
        if not equation.has(time):
            continue
        divisors = [power.base for power in equation.atoms(sp.Pow) if power.exp.is_negative]
        leading = [term for term in sp.Add.make_args(equation) if not highest.isdisjoint(term.free_symbols)]
        parts = (part for each in (*divisors, *leading) for part in sp.Mul.make_args(each))
        found += [part.base if part.is_Pow else part for part in parts]
        found += [sp.cos(call.args[0]) for call in equation.atoms(sp.tan, sp.sec)]
        found += [sp.sin(call.args[0]) for call in equation.atoms(sp.cot, sp.csc)]
    factors = [factor for factor in dict.fromkeys(found) if factor.has(time) and factor.free_symbols <= set(known)]
    return Evaluator(factors, known)


def singular_times(model: Model, parameters: Array) -> list[float]:
    """List the times at which a leading coefficient or a denominator that holds no variable changes its sign."""
    factors = _factors(model)
    if not factors.count:
        return []
    grid = np.linspace(*model.system.span, _GRID + 2)[1:-1]

    def value(time: float, row: int) -> float:
        return float(factors(np.append(time, parameters))[row])

    resolution = np.spacing(np.abs(grid).max())
    found = []
    with np.errstate(all="ignore"):
        signs = np.sign(factors(np.vstack([grid, np.outer(parameters, np.ones(_GRID))])))
        for row, own in enumerate(signs):
            for left in np.flatnonzero((own[:-1] != 0) & (own[:-1] * own[1:] <= 0))[:_MOST_ZEROS]:
                found.append(brentq(value, grid[left], grid[left + 1], (row,), resolution, disp=False))
    return sorted(time if abs(time) > 2 * resolution else 0.0 for time in found)
