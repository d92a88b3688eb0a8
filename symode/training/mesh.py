"""Choosing the windows of a coupled problem, and moving a curve from one mesh to another."""

from collections.abc import Callable, Mapping

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from symode.compiler.columns import known_columns, tabulate
from symode.compiler.functions import gradients
from symode.networks.network import Network
from symode.problem.system import Array
from symode.training.collocation import EPS, Chain, Collocation, host
from symode.training.sampling import Sampler
from symode.training.scanning import AT_END, Scan, pulse_suspects, zeros

# Times to jets, (times, jets): any curve that can start a coupled solve.
Shape = Callable[[Array], Tensor]

# No window is split below this length, relative to the span and to its time.
_SHORTEST = 1e3 * EPS
# A starting curve with kinks is never resolved; this many halvings place them well enough.
_MOST_HALVINGS = 40


def shape_of(grid: Collocation, chain: Chain) -> Shape:
    return lambda times: Sampler.at(grid, chain.edges, times).jets(chain)


def shape_along(grid: Collocation, network: Network) -> Shape:
    def shape(times: Array) -> Tensor:
        orders = range(grid.derivatives.max() + 1)
        derivatives = torch.stack([network.derivative(torch.as_tensor(times), order) for order in orders], 1)
        return derivatives[:, grid.derivatives, grid.owner]

    return shape


def shape_from(grid: Collocation, curves: Mapping[str, sp.Expr], parameters: Array) -> Shape:
    """The shape that has these expressions of time for its variables, and zero for the others."""
    system = grid.model.system
    gradient, expressions = gradients(frozenset([system.time])), [sp.S.Zero] * grid.n_jets
    for name, index in zip(system.variables, grid.values, strict=True):
        expressions[index] = curves.get(name, sp.S.Zero)
    for state, above in enumerate(grid.successor):
        expressions[above] = gradient(expressions[state]).get(system.time, sp.S.Zero)

    def shape(times: Array) -> Tensor:
        at = torch.as_tensor(times)
        return tabulate(expressions, known_columns(system, at, parameters), at).nan_to_num(0.0, 0.0, 0.0)

    return shape


def resample(grid: Collocation, shape: Shape, edges: Array) -> Chain:
    times = grid.times(edges[:-1, None], edges[1:, None], np.append(-1.0, grid.basis.nodes))
    jets = shape(times.ravel()).view(*times.shape, grid.n_jets)
    return grid.chain(edges, jets[:, 0, : grid.n_states], jets[:, 1:, grid.n_states :])


def split(edges: Array, which: Array) -> Array:
    """The edges with the chosen windows halved, as far as they can be."""
    long_enough = np.diff(edges) > _SHORTEST * np.maximum(np.abs(edges[1:]), 1e-6 * (edges[-1] - edges[0]))
    return np.union1d(edges, ((edges[1:] + edges[:-1]) / 2)[which & long_enough])


def output_sizes(grid: Collocation, chain: Chain) -> Array:
    """Each output's largest magnitude; for a derivative, at least what would change its variable over the span."""
    sizes, span = np.abs(host(chain.jets)).max((0, 1)), chain.edges[-1] - chain.edges[0]
    return np.asarray(np.maximum(sizes, sizes[grid.values][grid.owner] / span**grid.derivatives)[grid.outputs])


def local_errors(grid: Collocation, chain: Chain) -> Array:
    """(windows, outputs)."""
    return grid.tails(host(chain.jets), host(chain.halves)[:, 0])


def partition(grid: Collocation, shape: Shape, edges: Array, tolerance: float, most: int) -> Chain:
    """The shape on few windows that hold it to `tolerance`, found by halving those between `edges`."""
    to_end = grid.basis.integrals(torch.ones(1, dtype=torch.float64))
    for _ in range(_MOST_HALVINGS):
        chain = resample(grid, shape, edges)
        errors = local_errors(grid, chain)
        # A layer can hide between an edge and its nearest node, but then the window misses its end.
        reached = grid.interpolate(chain.states, chain.jets, chain.halves, to_end, to_end)[:, 0]
        misses = host(reached - shape(grid.times(edges[:-1], edges[1:], np.ones(1))))[:, : grid.n_states]
        errors[:, : grid.n_states] += np.abs(misses)
        finer = split(edges, (errors > tolerance * output_sizes(grid, chain)).any(1))
        if not len(edges) < len(finer) <= most:
            break
        edges = finer
    return chain


def landmarks(grid: Collocation, chain: Chain, parameters: Array, tolerance: float) -> tuple[Array, Array]:
    """The times inside windows of switches and of pulses that the nodes miss; and the windows that hide more."""
    lowered, count = grid.lowered, len(chain.states)
    times, unresolved = [], np.zeros(count, dtype=bool)
    if lowered.pulses:
        nodes = Sampler.nodes(grid, chain.edges).columns(chain, parameters).view(count, grid.n_nodes, -1)
    for window in range(count if lowered.pulses or lowered.guards else 0):
        scan, found = Scan(grid, chain, window, parameters), []
        if lowered.pulses and (position := scan.pulse(pulse_suspects(grid, nodes[window]))) is not None:
            unresolved[window] = abs(position) > AT_END
            found += [] if unresolved[window] else [position]
        if lowered.guards:
            found += _switch_positions(scan, tolerance, unresolved[window : window + 1])
        times += [scan.time(position) for position in found]
    return np.array(times), unresolved


def _switch_positions(scan: Scan, tolerance: float, unresolved: Array) -> list[float]:
    """Where the arguments of switches pass their levels. Marks the window if one varies too fast to tell."""
    grid, found = scan.grid, []
    samples, series = scan.expand(grid.lowered.guard_table)
    span = scan.chain.edges[-1] - scan.chain.edges[0]
    margin = tolerance * span / (scan.time(1) - scan.time(-1))
    for switch, values, terms in zip(grid.model.switches, samples, series, strict=True):
        # An argument with inner modes jumps at their switches, which become edges first.
        inner = values[1:-1]
        if found and switch.argument.has(*(other.mode for other in grid.model.switches)):
            continue
        if not np.isfinite(terms).all():
            continue
        levels = np.arange(np.floor(values.min()), np.ceil(values.max()) + 1) if switch.staircase else np.zeros(1)
        if np.abs(terms[-4:]).max() > 1e-6 * np.abs(inner).max() and margin < 1e-3:
            unresolved[:] = True
        for level in levels[:100]:
            roots = zeros(np.append(terms[0] - level, terms[1:]))
            found += list(roots[np.abs(roots) < 1 - max(margin, 1e-13)])
    return found
