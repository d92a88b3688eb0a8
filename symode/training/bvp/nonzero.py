"""The search for another solution, where zero solves a nonlinear boundary problem: a buckled rod, a solitary wave.

Newton's method finds zero from almost any start whose amplitude is wrong. So each shape is first scaled until the
nonlinear terms balance the linear ones. The shapes are arches, and what the linear part makes of their nonlinear terms
(Petviashvili's iteration), which narrows an arch to a solitary wave.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import sympy as sp
import torch
from scipy.optimize import brentq

from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.bvp.solver import BoundarySolver
from symode.training.bvp.starts import ROUGH, Candidate
from symode.training.collocation import mesh
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.linear_systems import factorise

# The shapes lie on so many even windows.
_WINDOWS = 16
# The amplitudes among which a balance is sought, and how often a shape is iterated.
_AMPLITUDES: Array = np.logspace(-15, 15, 51)
_ITERATIONS = 12
# A solution this far below its start is zero.
_COLLAPSED = 1e-6
# Of two solutions, one is simpler if its total variation is smaller by this share.
_SIMPLER = 1e-2


def size_of(curve: Candidate) -> float:
    """Return the largest magnitude among a curve's states."""
    return float(curve.piecewise.states.abs().max())


def away_from_zero(solver: BoundarySolver, start: Candidate) -> Candidate | None:
    """Solve from a start, and return the result unless it is zero."""
    curve = solver.solve_from(start, ROUGH)
    return curve if curve and curve.resolved and size_of(curve) > _COLLAPSED * size_of(start) else None


def nonzero_solution(solver: BoundarySolver, parameters: Array) -> Candidate | None:
    """Return the simplest solution other than zero that the search finds, which is that of least total variation."""
    best = None
    least = np.inf
    for start in _balanced_starts(solver, parameters):
        if curve := away_from_zero(solver, start):
            values = to_numpy(curve.piecewise.jets)[..., solver.scheme.values].reshape(-1, solver.scheme.n_variables)
            variation = np.abs(np.diff(values, axis=0)).sum() / np.abs(values).max()
            # A constant is another state of rest, and as little meant as zero.
            if _SIMPLER < variation < (1 - _SIMPLER) * least:
                best = curve
                least = variation
    return best


def _balanced_starts(solver: BoundarySolver, parameters: Array) -> Iterator[Candidate]:
    scheme = solver.scheme
    system = scheme.model.system
    edges = np.union1d(solver.edges, np.linspace(*system.span, _WINDOWS + 1))
    angle = sp.pi * (system.time - system.span[0]) / (system.span[1] - system.span[0])
    zero = mesh.resample(scheme, mesh.shape_from(scheme, {}, parameters), edges)
    coupled = CoupledSystem(scheme, zero)
    jacobian = coupled.rows(zero, parameters).jacobian()[:, : coupled.n_weights]
    linear_solve = factorise(jacobian, coupled.scales(zero, parameters)[: coupled.n_weights])
    is_value = np.isin(np.arange(coupled.nodes.shape[0]) % scheme.n_jets, scheme.values)
    to_values = coupled.nodes.jet_design[np.flatnonzero(is_value)][:, : coupled.n_weights]

    def curve_of(weights: Array) -> Candidate:
        return Candidate(*coupled.unpack(torch.as_tensor(np.append(weights, parameters))))

    def iterated(weights: Array) -> Array:
        """Take one Newton step with the Jacobian at zero. Solutions are its fixed points."""
        return np.asarray(weights - linear_solve(coupled.rows(curve_of(weights).piecewise, parameters).values))

    def excess(weights: Array, amplitude: float) -> float:
        """Return by how much that step magnifies the shape at this amplitude. Near zero it is -1."""
        values = to_values @ weights
        return float(values @ (to_values @ iterated(amplitude * weights)) / (amplitude * values @ values) - 1)

    def balanced(weights: Array, amplitudes: Array) -> Array | None:
        weights = weights / np.abs(to_values @ weights).max()
        for sign in (1, -1):
            function = partial(excess, sign * weights)
            for low, high in pairwise(amplitudes):
                if not (above := function(high)) < 0:
                    if np.isfinite(above) and function(low) < 0:
                        return np.asarray(sign * weights * brentq(function, low, high, rtol=1e-2, xtol=1e-2 * low))
                    break
        return None

    for arch in (sp.sin(angle), sp.cos(angle / 2), sp.sin(angle / 2), sp.cos(angle)):
        shape = mesh.shape_from(scheme, dict.fromkeys(system.variables, arch), parameters)
        piecewise = mesh.resample(scheme, shape, edges)
        weights = balanced(to_numpy(coupled.pack(piecewise, parameters))[: coupled.n_weights], _AMPLITUDES)
        for turn in range(_ITERATIONS + 1):
            if weights is None or solver.budget.spent():
                break
            if turn in (0, _ITERATIONS):
                yield curve_of(weights)
            amplitudes = np.abs(to_values @ weights).max() * 4.0 ** np.arange(-2, 4)
            weights = balanced(iterated(weights), amplitudes)
