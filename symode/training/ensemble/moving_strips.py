"""What the integrals in conditions gain as the jumps of their integrands move, by Leibniz's rule.

A boundary problem's mesh has an edge at each such jump. Where one comes later, the integral gains a strip as high as
the jump.
"""

import numpy as np
from scipy import sparse

from symode.compiler.passes.switches import smooth, without_modes
from symode.compiler.runtime.evaluator import evaluate
from symode.errors import Place
from symode.system.records import Array, Statement
from symode.training.arrays import to_numpy
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.saltation import Edge
from symode.training.collocation.sampling import Sampler
from symode.training.ensemble.moving_edges import Tie


def strips_jacobian(
    coupled: CoupledSystem, piecewise: PiecewiseSolution, parameters: Array, shape: tuple[int, int]
) -> tuple[sparse.csr_array, list[Tie]]:
    """Return what the strips add to the Jacobian of the coupled system, which has this shape; and their ties."""
    scheme = coupled.scheme
    lowered = scheme.lowered
    added = sparse.csr_array(shape)
    ties: list[Tie] = []
    integrands, switches = smooth([Statement(own, Place("")) for own in lowered.integrands], scheme.model.switches)
    if not (integrands and switches):
        return added, ties

    arguments = without_modes([switch.argument for switch in switches], switches)
    middles = Sampler(scheme, piecewise.edges, np.arange(coupled.count), np.zeros(coupled.count))
    at_middles = to_numpy(lowered.mesh_switches[1](middles.columns(piecewise, parameters)))
    modes = np.where([switch.staircase for switch in switches], np.floor(at_middles), (np.sign(at_middles) + 1) / 2)
    thrown = modes[1:] != modes[:-1]
    starts, ends = np.array([(own.start, own.end) for own in lowered.samples if own.is_integral]).T
    by_integrals = coupled.by_integrals(piecewise, parameters)

    for window in (1 + np.flatnonzero(thrown.any(1))).tolist():
        edge = Edge(scheme, piecewise, window, parameters)
        columns = dict(zip(scheme.model.columns, np.column_stack([edge.before[0], edge.after]), strict=True))
        columns |= zip((switch.mode for switch in switches), modes[window - 1 : window + 1].T, strict=True)
        before, after = np.broadcast_to(evaluate(integrands, columns), (2, len(integrands)))
        time = piecewise.edges[window]
        heights = (before - after) * (np.sign(time - starts) - np.sign(time - ends)) / 2

        end = Sampler(scheme, piecewise.edges, np.array([window - 1]), np.ones(1))
        shifts = []
        for index in np.flatnonzero(thrown[window - 1]).tolist():
            values, gradients = (part[:, 0] for part in lowered.block([arguments[index]]).linearise(edge.before))
            if speed := float(edge.rate(values, gradients[0])):
                shifts.append(sparse.csr_array(-gradients[:1] / speed) @ end.design(piecewise, parameters))
        if shifts:
            gains = np.zeros((shape[0], 1))
            gains[coupled.condition_rows, 0] = by_integrals @ heights
            added += sparse.csr_array(gains) @ shifts[0]
        if len(shifts) > 1:
            ties.append(Tie(float(time), sparse.csr_array(sparse.vstack(shifts))))
    return added, ties
