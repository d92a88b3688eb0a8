"""Boundary problems that are singular somewhere in the box, at a resonance or a bifurcation.

If the forcing is weak, only a sliver of the box shows that in its curves. But the determinant of the linearised problem
changes its sign there, however weak the forcing.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from symode import failures
from symode.compiler.model import Model
from symode.failures import Unsolvable
from symode.system.records import Array
from symode.training.arrays import Indices, to_numpy
from symode.training.collocation import mesh
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.scheme import scheme_for
from symode.training.family.checks import Checks
from symode.training.family.members import Member, Members

_NODES = 12
# The place is found to this share of the box.
_WIDTH = 1e-4


def rule_out_resonance(members: Members, checks: Checks) -> None:
    """Raise Unsolvable if the checks' determinants differ in sign. That needs a smooth boundary problem."""
    model = members.model
    if model.origin is not None or model.switches:
        return
    first = checks.members[0]
    edges = np.union1d(to_numpy(checks.interpolant.mesh.edges), to_numpy(first.edges))
    sign = _determinant_sign(model, first, edges)
    second = next((each for each in checks.members[1:] if _determinant_sign(model, each, edges) * sign < 0), None)
    if second is None:
        return
    while members.distance(first.constants, second.constants) > _WIDTH:
        between = members.between(first.constants, second.constants)
        if _determinant_sign(model, between, edges) == sign:
            first = between
        else:
            second = between
    raise Unsolvable(failures.SINGULAR_IN_BOX.format(member=members.name(first.constants)))


def _determinant_sign(model: Model, member: Member, edges: Array) -> float:
    """Return the sign of the determinant of the collocation equations' Jacobian on this mesh, or 0 if it has none."""
    scheme = scheme_for(model, _NODES, 0 in model.orders)
    piecewise = mesh.resample(scheme, mesh.shape_along(scheme, member.network), edges)
    parameters = to_numpy(member.constants)
    coupled = CoupledSystem(scheme, piecewise)
    with np.errstate(all="ignore"):
        jacobian = coupled.rows(piecewise, parameters).jacobian()[:, : coupled.n_weights]
        jacobian = jacobian * coupled.scales(piecewise, parameters)[: coupled.n_weights]
        jacobian = sparse.csc_array(jacobian / abs(jacobian).sum(1)[:, None])
    if not np.isfinite(jacobian.data).all():
        return 0.0
    try:
        factors = splu(jacobian)
    except RuntimeError:
        return 0.0
    return float(np.sign(factors.U.diagonal()).prod() * _parity(factors.perm_r) * _parity(factors.perm_c))


def _parity(permutation: Indices) -> int:
    """Return 1 for an even permutation and -1 for an odd one, by counting its cycles."""
    size = len(permutation)
    cycles, _ = connected_components(sparse.csr_array((np.ones(size), (np.arange(size), permutation))))
    return -1 if (size - cycles) % 2 else 1
