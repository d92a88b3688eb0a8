"""States under a root, such as the level of a draining tank, which a trial step may take just below zero."""

import numpy as np
import sympy as sp

from symode.compiler.layout import Indices
from symode.compiler.runtime.dynamics import Dynamics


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


def _is_root(node: sp.Basic) -> bool:
    return bool(node.is_Pow and node.exp.is_Number and node.exp.is_positive and node.exp % 1 != 0)
