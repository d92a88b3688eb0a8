"""States under a root, such as the level of a draining tank, which a trial step may take just below zero."""

import numpy as np
import sympy as sp

from symode.compiler.runtime.dynamics import Dynamics, Indices


def floors(dynamics: Dynamics) -> Indices:
    """The columns of the states that cannot be negative. A solver counts them as zero where they are."""
    found, pending, states = set(), list(dynamics.model.equations), set(dynamics.model.states)
    while pending:
        node = pending.pop()
        if node.is_Pow and node.exp.is_positive and node.exp.is_Number and node.exp % 1 != 0 and node.base in states:
            found.add(dynamics.column[node.base])
        # A root in one piece says nothing of the others.
        if not isinstance(node, sp.Piecewise):
            pending += node.args
    return np.array(sorted(found), dtype=np.intp)
