"""Which variables feed which, and so which of them may be measured against the others (see `symode.norm`)."""

import heapq
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import maximum_bipartite_matching

from symode.system.records import Array
from symode.training.arrays import Indices
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.sampling import Sampler
from symode.training.collocation.scheme import Scheme

# A source with a gain of 1 over this or more is taken for one of the target's neighbours on a grid, which pass on a
# front at its full size.
_NEIGHBOURS = 100.0
# A term may vanish ahead of a front as this power of the variable that feeds it, as in a porous medium. That is
# allowed for where the variable is below its own reach by more than the second factor.
_DEGENERACY = 4
_FAR_BELOW = 10.0
# The couplings are sampled in this many windows at most.
_MOST_WINDOWS = 64


class Couplings(NamedTuple):
    """For each pair of variables in one equation: about how large the target gets for a source of size 1."""

    sources: Indices
    targets: Indices
    gains: Array


@lru_cache(maxsize=8)
def _determined_variables(scheme: Scheme) -> Indices:
    """Match each equation with the variable whose highest derivative it determines: (equations,)."""
    equations, columns = scheme.lowered.equations.pattern
    leading = (columns >= scheme.n_states) & (columns < scheme.n_jets)
    places = equations[leading].astype(np.int32), (columns[leading] - scheme.n_states).astype(np.int32)
    graph = sparse.csr_array((np.ones(len(places[0])), places), (scheme.n_variables, scheme.n_variables))
    return np.asarray(maximum_bipartite_matching(graph, "column"))


def _passed_on(gains: Array | float) -> Array:
    """Return the share of a source's size that its target can get."""
    return np.where(gains < 1 / _NEIGHBOURS, gains, 1.0)


def couplings(scheme: Scheme, piecewise: PiecewiseSolution, parameters: Array) -> Couplings:
    """Measure the couplings along a curve, as the largest ratios of the equations' partial derivatives.

    A derivative of order k counts as its variable over the k-th power of the span.
    """
    model = scheme.model
    block = scheme.lowered.equations
    count = scheme.n_variables
    windows = np.unique(np.linspace(0, len(piecewise.states) - 1, _MOST_WINDOWS).astype(np.int64))
    positions = scheme.basis.nodes[:: scheme.n_nodes // 3]
    sampler = Sampler(scheme, piecewise.edges, windows.repeat(len(positions)), np.tile(positions, len(windows)))
    entries = block.linearise_sparse(sampler.columns(piecewise, parameters).numpy())[1]

    # The jet that each column up to the last lag stands for.
    lagged = [model.layout.jet_column(lag.variable, lag.order) for lag in model.system.lags]
    jet_of = np.array([*range(scheme.n_jets), *lagged])
    used = block.pattern[1] < len(jet_of)
    jets = jet_of[block.pattern[1, used]]
    span = abs(piecewise.edges[-1] - piecewise.edges[0]) or 1.0
    effects = np.abs(entries[:, used]) / span ** scheme.derivatives[jets]

    pairs = _determined_variables(scheme)[block.pattern[0, used]] * count + scheme.owner[jets]
    pairs, which = np.unique(pairs, return_inverse=True)
    targets, sources = np.divmod(pairs, count)
    totals = np.zeros((len(pairs), len(entries)))
    np.add.at(totals, which, effects.T)
    own = np.zeros((count, len(entries)))
    own[targets[targets == sources]] = totals[targets == sources]
    gains = np.fmax.reduce(totals / own[targets], 1, initial=0.0)
    others = (targets != sources) & (targets >= 0)
    return Couplings(sources[others], targets[others], _passed_on(gains[others]))


def direct_reach(links: Couplings, sizes: Array) -> Array:
    """Return the size (variables,) that each variable could get from those in its equation, at their own `sizes`."""
    reach = np.zeros_like(sizes)
    np.fmax.at(reach, links.targets, links.gains * sizes[links.sources])
    return reach


def full_reach(links: Couplings, sizes: Array) -> Array:
    """Return the size (variables,) that each variable could get through any chain of others.

    This is Dijkstra's search for the widest paths: no gain is above 1, so the largest source is final.
    """
    outgoing: list[list[tuple[int, float]]] = [[] for _ in sizes]
    for source, target, gain in zip(*links, strict=True):
        outgoing[source].append((target, gain))
    reach = np.zeros_like(sizes)
    settled = np.zeros(len(sizes), bool)
    queue = [(-size, variable) for variable, size in enumerate(sizes) if size > 0]
    heapq.heapify(queue)
    while queue:
        negative_size, source = heapq.heappop(queue)
        if settled[source]:
            continue
        settled[source] = True
        boost = max(-negative_size / (_FAR_BELOW * sizes[source]), 1.0) ** _DEGENERACY
        for target, gain in outgoing[source]:
            inflow = -negative_size * float(_passed_on(gain * boost)) if gain else 0.0
            # What a variable has given to others does not come back as its own reach.
            if inflow > reach[target] and not settled[target]:
                reach[target] = inflow
                heapq.heappush(queue, (-inflow, target))
    return reach
