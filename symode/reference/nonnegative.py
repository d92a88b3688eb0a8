"""States under a root, such as the level of a draining tank, which a trial step may take just below zero."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy as sp

from symode.compiler.layout import Indices
from symode.compiler.model import Model
from symode.compiler.runtime.dynamics import Dynamics
from symode.system.calculus import isolate


def nonnegative_states(dynamics: Dynamics) -> Indices:
    """Find the columns of the states that cannot be negative. A solver counts them as zero where they are."""
    states = set(dynamics.model.states)
    pending = list(dynamics.model.equations)
    found = set()
    while pending:
        node = pending.pop()
        if _is_root(node) and node.base in states:
            found.add(dynamics.layout.column[node.base])
        # A root in one piece says nothing of the others.
        if not isinstance(node, sp.Piecewise):
            pending += node.args
    return np.array(sorted(found), dtype=np.intp)


class PastTriggers(NamedTuple):
    """A model's equations with some roots set to zero where their arguments are negative."""

    dynamics: Dynamics
    # The guards at whose levels those arguments vanish, and the column of the state that each compares.
    guards: list[int]
    columns: list[int]
    # Those that may arrive so flatly that the rounding of a level other than zero takes over half the time's digits.
    blurred: set[int]


def past_triggers(model: Model, guards: Sequence[sp.Expr]) -> PastTriggers | None:
    """Continue the equations past the roots whose argument vanishes at a trigger's level, as at a star's surface.

    A step has to cross the level for its event to be located. Returns None if there is no such root.
    """
    levels = {}
    for index, guard in enumerate(guards):
        if len(held := guard.free_symbols.intersection(model.states)) == 1:
            (state,) = held
            if (level := isolate(guard, state)) is not None:
                levels[index] = state, level
    roots = filter(_is_root, sp.Tuple(*model.equations).atoms(sp.Pow)) if levels else ()
    vanishing = [(root, index) for root in roots for index in levels if root.base.xreplace(dict([levels[index]])) == 0]
    if not vanishing:
        return None
    clamped = {root: sp.Max(root.base, 0, evaluate=False) ** root.exp for root, _ in vanishing}
    equations = tuple(equation.xreplace(clamped) for equation in model.equations)
    indices = sorted({index for _, index in vanishing})
    columns = [model.layout.column[levels[index][0]] for index in indices]
    blurred = {index for root, index in vanishing if 0.5 < root.exp < 1 and levels[index][1] != 0}
    return PastTriggers(Dynamics(replace(model, equations=equations)), indices, columns, blurred)


def _is_root(node: sp.Basic) -> bool:
    return bool(node.is_Pow and node.exp.is_Number and node.exp.is_positive and node.exp % 1 != 0)
