"""The gradient of a weighted sum of a batch's values, by the implicit function theorem on its trained windows.

One transposed solve for each window, from the last to the first, gives the multipliers of the collocation equations.
The gradient is their product with the equations' partial derivatives. Both solves of a pair give one, and the
difference between the two estimates its error.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from symode.networks.basis import shared_basis
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.batch.checks import misses_perturbations
from symode.training.batch.curves import Curves
from symode.training.batch.iterations import Iteration
from symode.training.batch.kernel import peaks_of

# Terms that cancel within a window count with this share of their size toward the scale of a gradient.
_CANCELLED = 1e-3
# Windows are halved for the slopes in up to this many rounds and to this many numbers, for this share of the tolerance.
_MOST_ROUNDS = 20
_MOST_NUMBERS = 5_000_000
_SLOPE_SHARE = 0.1
# For the modes, they are halved in up to this many rounds and to this many for each member.
_MOST_MODE_ROUNDS = 50
_MOST_WINDOWS = 5000


class Adjoint(NamedTuple):
    """The result of a backward pass."""

    # (members, parameters): the gradient, and the size of the parts that it is the sum of.
    gradient: Array
    scales: Array
    # (variables, nodes, windows): the derivative by a change in each rate at each node.
    multipliers: Array


def batch_adjoint(
    iteration: Iteration, curves: Curves, times: Array, weights: Array, tolerance: float, coarse: Adjoint | None = None
) -> Adjoint:
    """Differentiate the sum of the variables at increasing `times` (n,), with `weights` (members, n, variables).

    The iteration starts from the multipliers of a `coarse` pass, which had fewer nodes on the same windows.
    """
    kernel = curves.kernel
    scheme = kernel.scheme
    equations = kernel.equations
    by_states = equations.by_states
    by_parameters = equations.by_parameters
    of_first, of_rates = curves.cotangents(weights, times)
    # (states, members): the derivative by the state at the edge that the pass has come to, and its largest size.
    costates = np.zeros((scheme.n_states, curves.count))
    costate_peaks = np.zeros_like(costates)
    gradient = np.zeros_like(curves.parameters)
    scales = np.zeros_like(gradient)
    all_multipliers = np.empty_like(curves.jets[kernel.highest])

    for stage in reversed(curves.stages):
        members = curves.members[stage]
        windows = curves.windows(stage)
        jets = curves.jets[..., stage]
        states = jets[kernel.states]
        slopes = by_states.entries(states, windows.known)
        direct = np.zeros(jets.shape)
        direct[scheme.successor[scheme.values]] = of_rates[..., stage] * windows.half_widths
        direct[kernel.states, -1] += costates[:, members]
        kernel.integrate_transposed(direct, windows.half_widths)
        right = direct[kernel.highest]
        guess = right if coarse is None else _on_nodes(coarse.multipliers[..., stage], scheme.n_nodes)
        multipliers = iteration.solve_transposed(windows, jets, slopes, right, guess, tolerance)
        all_multipliers[..., stage] = multipliers

        indirect = by_states.transposed_times(slopes, multipliers)
        kernel.integrate_transposed(indirect, windows.half_widths)
        indirect += direct[kernel.states]
        own_costates = indirect.sum(1)
        own_costates[scheme.values] += of_first[:, stage]
        costates[:, members] = own_costates
        own_peaks = np.maximum(np.abs(own_costates), _CANCELLED * peaks_of(direct[kernel.states]))
        costate_peaks[:, members] = np.maximum(costate_peaks[:, members], own_peaks)

        products = by_parameters.entries(states, windows.known)
        products *= multipliers.take(by_parameters.rows, 0)
        shares = by_parameters.transposed_times.summed(products.sum(1))
        terms = by_parameters.transposed_times.summed(np.abs(products, products).sum(1))
        gradient[:, members] += shares
        scales[:, members] += np.abs(shares) + _CANCELLED * terms

    start_states, start_parameters = equations.start.pattern
    if len(start_states):
        start_slopes = equations.start_slopes(curves.parameters)
        np.add.at(gradient, start_parameters, start_slopes * costates[start_states])
        np.add.at(scales, start_parameters, np.abs(start_slopes) * costate_peaks[start_states])
    return Adjoint(gradient.T, scales.T, all_multipliers)


def _on_nodes(multipliers: Array, nodes: int) -> Array:
    """Interpolate multipliers (variables, nodes, windows) to another count of nodes."""
    return _transfer(multipliers.shape[1], nodes) @ multipliers


@cache
def _transfer(coarse_nodes: int, fine_nodes: int) -> Array:
    """Return the matrix (fine, coarse) between multipliers, which are a curve times the weights of the quadrature."""
    coarse = shared_basis(coarse_nodes, True)
    fine = shared_basis(fine_nodes, True)
    return to_numpy(fine.integral[-1, :, None] * coarse.matrices(fine.nodes)[1] / coarse.integral[-1])


def resolving_modes(curves: Curves) -> Curves:
    """Halve the windows that are too long for the modes of a perturbation. Leave out the members that need too many.

    Both solves of a pair would damp such a mode alike, and agree on a wrong gradient.
    """
    for _ in range(_MOST_MODE_ROUNDS):
        too_long = misses_perturbations(curves)
        if not too_long.any():
            return curves
        if curves.jets.size > _MOST_NUMBERS or curves.ranks[too_long].max() > _MOST_WINDOWS:
            break
        curves = curves.halved(too_long)
    return curves.of(~curves.flagged(misses_perturbations(curves)))


def resolving_slopes(curves: Curves, tol: float) -> Curves:
    """Halve the windows that do not hold the equations' partial derivatives, until they do; or else halve all.

    The solution need not show what its slopes do: they jump at each kink of a ReLU, and a forcing may be switched off.
    """
    kernel = curves.kernel
    equations = kernel.equations
    start, end = equations.model.system.span
    refined = curves
    for _ in range(_MOST_ROUNDS):
        known = refined.known(slice(None))
        states = refined.jets[kernel.states]
        slopes = np.concatenate(
            [each.entries(states, known) for each in (equations.by_states, equations.by_parameters)]
        )
        peaks = refined.largest(peaks_of(slopes))[refined.members].T
        # Each entry's error counts by its integral over the window.
        errors = kernel.last_terms(slopes) * refined.half_widths / (end - start)
        unresolved = np.asarray((errors > _SLOPE_SHARE * tol * peaks).any(0))
        if not unresolved.any() or refined.jets.size > _MOST_NUMBERS:
            break
        refined = refined.halved(unresolved)
    return curves.halved() if refined is curves else refined
