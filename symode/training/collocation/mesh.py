"""Meshes of windows that are trained together: refining one, and moving a curve from one to another."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from symode.compiler.runtime.columns import known_columns
from symode.compiler.runtime.evaluator import evaluate
from symode.networks.network import Network
from symode.system.calculus import partial_derivative
from symode.system.records import Array
from symode.training.arrays import EPS, Mask, to_numpy
from symode.training.collocation.piecewise import PiecewiseSolution, half_widths_of_parts
from symode.training.collocation.sampling import Sampler
from symode.training.collocation.scheme import Scheme, pooled

# Any curve that can start a coupled solve, as a function from times to (times, jets).
Shape = Callable[[Array], Tensor]

# No window is split below this length, relative to its time; or to this share of the span, near time zero.
SHORTEST = 1e3 * EPS
_NEAR_ZERO = 1e-30
# A starting curve with kinks is never resolved; this many halvings place them well enough.
_MOST_HALVINGS = 40


def shape_of(scheme: Scheme, piecewise: PiecewiseSolution) -> Shape:
    """Return the shape of a piecewise solution."""
    return lambda times: Sampler.at(scheme, piecewise.edges, times).jets(piecewise)


def shape_along(scheme: Scheme, network: Network) -> Shape:
    """Return the shape of a trained network."""

    def shape(times: Array) -> Tensor:
        orders = range(scheme.derivatives.max() + 1)
        derivatives = torch.stack([network.derivative(torch.as_tensor(times), order) for order in orders], 1)
        return derivatives[:, scheme.derivatives, scheme.owner]

    return shape


def shape_from(scheme: Scheme, curves: Mapping[str, sp.Expr], parameters: Array) -> Shape:
    """Return the shape that has these expressions of time for its variables, and zero for the others."""
    system = scheme.model.system
    expressions = [
        partial_derivative(curves.get(system.variables[variable], sp.S.Zero), system.time, order)
        for variable, order in zip(scheme.owner.tolist(), scheme.derivatives.tolist(), strict=True)
    ]

    def shape(times: Array) -> Tensor:
        jets: Tensor = evaluate(expressions, known_columns(system, torch.as_tensor(times), parameters))
        return jets.nan_to_num(0.0, 0.0, 0.0)

    return shape


def resample(scheme: Scheme, shape: Shape, edges: Array) -> PiecewiseSolution:
    """Put a shape on a mesh: each window takes its state at the start, and its highest derivatives at the nodes."""
    times = scheme.times(edges[:-1, None], edges[1:, None], np.append(-1.0, scheme.basis.nodes))
    jets = shape(times.ravel()).view(*times.shape, scheme.n_jets)
    return scheme.piecewise(edges, jets[:, 0, : scheme.n_states], jets[:, 1:, scheme.n_states :])


def _shortest(times: Array, edges: Array) -> Array:
    return np.asarray(SHORTEST * np.maximum(np.abs(times), _NEAR_ZERO * (edges[-1] - edges[0])))


def divisible(edges: Array, pieces: Array | float = 2.0) -> Mask:
    """Tell which windows the time axis allows to be divided into so many `pieces` (..., windows)."""
    return np.asarray(2 * np.diff(edges) > pieces * _shortest(edges[1:], edges))


def starts_nearer_zero(edges: Array) -> Mask:
    """Tell which windows start nearer to time zero than they end."""
    return np.abs(edges[:-1]) <= np.abs(edges[1:])


def subdivide(edges: Array, pieces: Array, cuts: Array) -> Array:
    """Divide each window into equal `pieces`, of which only so many as `cuts` are cut off. Both are (windows,).

    They are cut from the end nearer to time zero, where the axis is finer; and not at all if it is too coarse there.
    """
    windows = np.arange(len(cuts)).repeat(cuts.astype(np.int64))
    counts = 1 + np.arange(len(windows)) - (cuts.cumsum() - cuts)[windows]
    starts, ends = edges[windows], edges[windows + 1]
    lengths = (ends - starts) / pieces[windows]
    times = np.where(starts_nearer_zero(edges)[windows], starts + counts * lengths, ends - counts * lengths)
    return np.union1d(edges, times[2 * lengths > _shortest(times, edges)])


def refine(edges: Array, which: Mask | bool = True, cuts: Array | None = None) -> Array:
    """Split the chosen windows in two, but for those that are as short as the time axis allows.

    `which` and `cuts` have an entry for each window. A window is split at its cut, which is its middle by default.
    """
    cuts = (edges[1:] + edges[:-1]) / 2 if cuts is None else cuts
    return np.union1d(edges, cuts[which & divisible(edges)])


def refined(scheme: Scheme, piecewise: PiecewiseSolution, which: Mask, onto: Scheme) -> PiecewiseSolution:
    """Move a curve of `scheme` onto the nodes of another, with the chosen windows halved.

    Unlike `resample`, this keeps its modes, its junctions and its windows of no length.
    """
    widths = np.diff(piecewise.edges)
    counts = 1 + (which & (to_numpy(piecewise.half_widths).ravel() > 0))
    firsts = counts.cumsum() - counts
    parents = np.arange(len(counts)).repeat(counts)
    is_second_half = np.arange(len(parents)) - firsts[parents]
    edges = np.append(piecewise.edges[parents] + is_second_half * widths[parents] / 2, piecewise.edges[-1])

    # Each new window's start and nodes, as positions in its parent.
    own_positions = np.append(-1.0, onto.basis.nodes)
    positions = (own_positions + 1 + 2 * is_second_half[:, None]) / counts[parents, None] - 1
    sampler = Sampler(scheme, piecewise.edges, parents.repeat(len(own_positions)), positions.ravel())
    jets = sampler.jets(piecewise).view(len(parents), -1, onto.n_jets)
    half_widths = half_widths_of_parts(piecewise, counts, edges)
    return replace(
        onto.piecewise(edges, jets[:, 0, : onto.n_states], jets[:, 1:, onto.n_states :], half_widths),
        modes=None if piecewise.modes is None else piecewise.modes[parents],
        junctions={int(firsts[window]): junction for window, junction in piecewise.junctions.items()},
    )


def output_sizes(scheme: Scheme, piecewise: PiecewiseSolution) -> Array:
    """Return each output's largest magnitude; for a derivative, at least what changes its variable over the span."""
    sizes = np.abs(to_numpy(piecewise.jets)).max((0, 1))
    span = piecewise.edges[-1] - piecewise.edges[0]
    least = sizes[scheme.values][scheme.owner] / span**scheme.derivatives
    return pooled(np.maximum(sizes, least)[scheme.outputs], scheme.output_pools)


def local_errors(scheme: Scheme, piecewise: PiecewiseSolution) -> Array:
    """Estimate the local errors, (windows, outputs)."""
    return scheme.local_errors(to_numpy(piecewise.jets), to_numpy(piecewise.half_widths)[:, 0])


def partition(scheme: Scheme, shape: Shape, edges: Array, tolerance: float, most: int) -> PiecewiseSolution:
    """Put a shape on few windows that hold it to `tolerance`, by halving those between `edges`, up to `most` edges."""
    to_end = scheme.basis.matrices(np.ones(1))[0]
    for _ in range(_MOST_HALVINGS):
        piecewise = resample(scheme, shape, edges)
        errors = local_errors(scheme, piecewise)
        # A layer can hide between an edge and its nearest node, but then the window misses its end.
        reached = scheme.interpolate(*piecewise.arrays(), to_end, to_end)[:, 0]
        misses = reached - to_numpy(shape(scheme.times(edges[:-1], edges[1:], np.ones(1))))
        errors[:, : scheme.n_states] += np.abs(misses[:, : scheme.n_states])
        rough = np.asarray((errors > tolerance * output_sizes(scheme, piecewise)).any(1))
        finer = refine(edges, rough)
        if not len(edges) < len(finer) <= most:
            break
        edges = finer
    return piecewise
