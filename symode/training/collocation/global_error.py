"""The estimate of the global error.

A small residual bounds nothing by itself. So the trained curve is put on windows of half the length, where its
residual shows, and one Gauss-Newton step for all of them together carries that residual through the linearised
equations. The step is the error, to first order. Samples of the rounding error ride along as further right sides.
"""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from symode.compiler.model import Model
from symode.system.records import Array
from symode.training.arrays import EPS, Indices, noise, to_numpy
from symode.training.collocation.conditioning import Conditioning
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.estimate import ErrorEstimate
from symode.training.collocation.linear_systems import LEAST_SIZE
from symode.training.collocation.piecewise import PiecewiseSolution, half_widths_of_parts
from symode.training.collocation.responses import DelayResponses, DenseResponses, LargeResponses
from symode.training.collocation.saltation import saltation_map
from symode.training.collocation.sampling import Sampler
from symode.training.collocation.scheme import PROBES, Scheme, pooled
from symode.training.collocation.stability import UnresolvedModes
from symode.training.events.timing import split_time_errors

# The step misses the halved windows' own error, and the peaks between their nodes.
_SAFETY = 3.0
# Rounding is only sampled.
_ROUNDING_SAFETY = 2.0
# The rounding in evaluating the network, relative to its outputs and its output weights.
_EVALUATION = 8 * EPS
# The same for a derivative, relative to its size alone.
_DERIVATIVE_EVALUATION = 100 * EPS
# With delays, the dense Jacobians of a piece may have this many numbers.
_MOST_DENSE_NUMBERS = 10_000_000


class Halved(NamedTuple):
    """A curve on windows of half the length."""

    # Its highest derivatives are those of the original, and its lower ones are integrated from them anew.
    fine: PiecewiseSolution
    # (halved windows, nodes, jets): the original's jets at the new nodes.
    original: Array


def halve(scheme: Scheme, piecewise: PiecewiseSolution) -> Halved:
    """Put a curve on windows of half the length."""
    count = len(piecewise.states)
    # The points are the nodes of both halves, and then the middle.
    jets = scheme.interpolate(*piecewise.arrays(), *scheme.basis.halves)
    original = jets[:, :-1].reshape(2 * count, scheme.n_nodes, scheme.n_jets)
    states = np.concatenate([to_numpy(piecewise.states), jets[:, -1, : scheme.n_states]], 1)
    starts = states.reshape(2 * count, scheme.n_states)

    edges = piecewise.edges.repeat(2)[:-1]
    edges[1::2] = (piecewise.edges[1:] + piecewise.edges[:-1]) / 2
    half_widths = half_widths_of_parts(piecewise, 2, edges)
    integrated = scheme.integrate(starts, original[..., scheme.n_states :], to_numpy(half_widths))
    modes = None if piecewise.modes is None else piecewise.modes.repeat(2, 0)
    junctions = {2 * window: junction for window, junction in piecewise.junctions.items()}

    # A middle edge is rounded, and moves the nodes near it. Far from time zero, that outweighs a tight tolerance.
    left, right = to_numpy(half_widths).reshape(count, 2).T
    shifts = ((left - right) / np.where(left + right, left + right, 1.0)).reshape(-1, 1, 1, 1)
    slides = shifts * (scheme.basis.slides @ original.reshape(count, 2, scheme.n_nodes, -1))
    fine = PiecewiseSolution(
        edges, half_widths, torch.from_numpy(starts), torch.from_numpy(integrated), modes, junctions
    )
    return Halved(fine, original + slides.reshape(original.shape))


def _peaks(values: Array) -> Array:
    """Return the largest magnitudes along the second axis, which NumPy finds several times faster along the first."""
    peaks: Array = np.maximum.reduce(np.abs(values.swapaxes(0, 1), order="C"))
    return peaks


@lru_cache(maxsize=8)
def _outputs_hold_derivatives(model: Model) -> bool:
    layout = model.layout
    plain = {*(layout.symbols[column] for column in layout.values), *layout.symbols[layout.known]}
    samples = [sample for value in model.system.values for sample in value.samples]
    derived = [*(output.expression for output in model.system.outputs), *(sample.expression for sample in samples)]
    return any(not expression.free_symbols <= plain for expression in derived)


def _estimate_from_step(
    scheme: Scheme, piecewise: PiecewiseSolution, parameters: Array, halved: Halved, step: Array
) -> ErrorEstimate:
    """Measure the `step` (halved windows, nodes, jets, 1 + PROBES), which is subtracted from the halved curve."""
    count = len(piecewise.states)
    fine_jets = to_numpy(halved.fine.jets)
    timing = np.zeros(count)
    if scheme.model.origin is not None:
        step, time_errors = split_time_errors(scheme, halved.fine, parameters, step)
        if time_errors.any():
            time_errors = np.where(np.isnan(time_errors), np.inf, time_errors).reshape(count, 2, -1).max(1)
            timing = _SAFETY * time_errors[:, 0] + _ROUNDING_SAFETY * time_errors[:, 1:].max(1)

    def measure(jets: Indices) -> tuple[Array, Array, Array]:
        """Return the truncation error, the rounding error and the size of these jets, each (windows, jets)."""
        shape = count, 2 * scheme.n_nodes, len(jets)
        original = halved.original.take(jets, 2)
        changes = step.take(jets, 2)
        changes[..., 0] += original - fine_jets.take(jets, 2)
        peaks = _peaks(changes.reshape(*shape, -1))
        peaks[np.isnan(peaks)] = np.inf
        return _SAFETY * peaks[..., 0], _ROUNDING_SAFETY * peaks[..., 1:].max(-1), _peaks(original.reshape(shape))

    truncation, rounding, sizes = measure(scheme.values)
    rounding += _EVALUATION * (sizes + scheme.weight_sizes(piecewise))
    jet_errors = np.zeros((count, 0))
    if _outputs_hold_derivatives(scheme.model):
        jet_truncation, jet_rounding, jet_sizes = measure(np.arange(scheme.n_jets))
        jet_errors = jet_truncation + jet_rounding + _DERIVATIVE_EVALUATION * jet_sizes
    return ErrorEstimate(
        starts=piecewise.edges[:-1],
        times=piecewise.edges[1:],
        errors=truncation + rounding,
        rounding=rounding,
        sizes=pooled(sizes, scheme.pools),
        from_zero=np.count_nonzero(to_numpy(piecewise.states), axis=1) == 0,
        jet_errors=jet_errors,
        timing=timing,
    )


def _with_hidden_errors(
    estimate: ErrorEstimate, modes: UnresolvedModes, fine: PiecewiseSolution, x: Array
) -> ErrorEstimate:
    """Add the errors that the halved windows damp. `x` (halved windows, nodes, columns) is at their nodes."""
    resting = (estimate.sizes == 0) & (estimate.errors == 0)
    hidden = modes.hidden_errors(x, 2 * to_numpy(fine.half_widths).ravel(), estimate.errors, resting)
    return replace(estimate, errors=estimate.errors + hidden) if modes.grew else estimate


def _local_scales(scheme: Scheme, fine: PiecewiseSolution) -> Array:
    """Return the size of each weight of a march, by the size that its variable has in that window."""
    sizes = _peaks(to_numpy(fine.jets)[..., scheme.values]) + LEAST_SIZE
    half_widths = np.abs(to_numpy(fine.half_widths)[:, 0])
    jets = sizes[:, scheme.owner] / np.where(half_widths > 0, half_widths, half_widths.max()) ** scheme.derivatives
    return np.hstack([np.tile(jets[:, scheme.n_states :], scheme.n_nodes), jets[:, : scheme.n_states]]).ravel()


def _coupled_system(coupled: CoupledSystem, parameters: Array) -> tuple[sparse.csr_array, Array, Array]:
    """Return the Jacobian, the scales of the unknowns, and the right sides (rows, 1 + PROBES) of the step."""
    scheme = coupled.scheme
    fine = coupled.like
    rows = coupled.rows(fine, parameters)
    jacobian = rows.jacobian()
    rounding = coupled.rounding(fine, parameters, jacobian)
    scales = coupled.scales(fine, parameters)
    if scheme.model.origin is not None:
        scales[: coupled.n_weights] = _local_scales(scheme, fine)
    elif not rounding.any():
        # A curve that is zero throughout has no rounding, but may be one of many: see how one of size 1 fares.
        rounding = (abs(jacobian) @ scales)[:, None] * noise(rounding.shape)
    return jacobian, scales, np.column_stack([rows.values, rounding])


def _coupled_steps(coupled: CoupledSystem, parameters: Array, earlier: Array | None) -> Array:
    """Return the step (weights, 1 + PROBES) by one sparse solve.

    If the step in the first few windows is known from `earlier`, that takes the place of the conditions.
    """
    scheme = coupled.scheme
    jacobian, scales, right_sides = _coupled_system(coupled, parameters)
    if earlier is None:
        unknowns = slice(coupled.n_weights)
        return coupled.factorise(jacobian[:, unknowns], scales[unknowns])(right_sides)
    unknowns = slice(len(earlier), coupled.n_weights)
    own = coupled.rows_from(len(earlier) // scheme.n_weights)
    jacobian = jacobian[own]
    right_sides = right_sides[own] - jacobian[:, : len(earlier)] @ earlier
    return np.concatenate([earlier, coupled.factorise(jacobian[:, unknowns], scales[unknowns])(right_sides)])


def _in_jets(coupled: CoupledSystem, steps: Array) -> Array:
    """Turn steps in the unknowns (unknowns, sides) into those in the jets, (windows, nodes, jets, sides)."""
    return np.stack([to_numpy(coupled.unpack(torch.as_tensor(step))[0].jets) for step in steps.T.copy()], -1)


def estimate_coupled(
    scheme: Scheme, piecewise: PiecewiseSolution, parameters: Array, free: int = 0, local_pivots: bool = False
) -> tuple[ErrorEstimate, Array, Conditioning]:
    """Estimate the error by one sparse solve for all windows, as boundary problems need.

    Also returns the errors (free,) of the first `free` parameters, which the conditions determine; and the means
    to tell whether the estimate holds.
    """
    halved = halve(scheme, piecewise)
    coupled = CoupledSystem(scheme, halved.fine, local_pivots)
    jacobian, scales, right_sides = _coupled_system(coupled, parameters)
    unknowns = slice(coupled.n_weights + free)
    square = jacobian[:, unknowns]
    solve = coupled.factorise(square, scales[unknowns])
    steps = solve(right_sides)
    estimate = _estimate_from_step(scheme, piecewise, parameters, halved, _in_jets(coupled, steps))
    conditioning = Conditioning(coupled, parameters, square, solve, steps[:, 0])
    return estimate, _SAFETY * np.abs(steps[coupled.n_weights :]).max(1), conditioning


def _sweep(
    scheme: Scheme,
    fine: PiecewiseSolution,
    parameters: Array,
    responses: DenseResponses | LargeResponses,
    carried: Array | None,
    first: int = 0,
) -> Array:
    """Carry the step through the windows from `first` on, which `responses` has linearised.

    `carried` is the step at the start of that window; None at the origin. Returns it for all their starts, (windows,
    states, 1 + PROBES).
    """
    n_states = scheme.n_states
    states = to_numpy(fine.states)[first:]
    count = len(states)
    # At first, what each window's start differs by from the end before it, and the rounding there.
    starts = np.empty((count, n_states, 1 + PROBES))
    starts[0, :, 0] = 0
    starts[1:, :, 0] = states[1:] - to_numpy(fine.jets)[first:-1, -1, :n_states]
    starts[..., 1:] = states[..., None] * noise((count, n_states, PROBES))
    if carried is not None:
        starts[0] = carried

    end = responses.end(0, starts[0])
    for window in range(1, count):
        if first + window in fine.junctions:
            state, derivatives = saltation_map(scheme, fine, first + window, parameters)
            starts[window, :, 0] = states[window] - state
            starts[window] += derivatives[:, : len(end)] @ end
        else:
            starts[window] += end[:n_states]
        end = responses.end(window, starts[window])
    return starts


class DelayEstimator:
    """Takes that step for a march with delays, piece after piece. No window depends on a later one."""

    def __init__(self, scheme: Scheme, parameters: Array, modes: UnresolvedModes) -> None:
        self.scheme = scheme
        self.parameters = parameters
        self.modes = modes
        # The step in the weights of the last piece.
        self._steps = np.zeros((0, 1 + PROBES))

    def feed(self, piecewise: PiecewiseSolution, repeated: int) -> ErrorEstimate:
        """Estimate the next piece, but for its first `repeated` windows.

        Those end the piece before, and must reach as far back as the delays do from the last of them.
        """
        scheme = self.scheme
        halved = halve(scheme, piecewise)
        fine = halved.fine
        coupled = CoupledSystem(scheme, fine)
        earlier = self._steps[-2 * repeated * scheme.n_weights :] if repeated else None
        # The last of the repeated halves is swept again, for the step at its end.
        first = max(2 * repeated - 1, 0)
        nodes = Sampler.nodes(scheme, fine.edges, first) if first else coupled.nodes
        x = to_numpy(nodes.columns(fine, self.parameters)).reshape(len(fine.states) - first, scheme.n_nodes, -1)
        if scheme.dense and not scheme.lowered.varying_delays and len(x) * scheme.n_rates**2 <= _MOST_DENSE_NUMBERS:
            self._steps = self._swept_steps(fine, nodes, x, earlier)
        else:
            self._steps = _coupled_steps(coupled, self.parameters, earlier)
        estimate = _estimate_from_step(scheme, piecewise, self.parameters, halved, _in_jets(coupled, self._steps))
        new = fine.part(2 * repeated)
        return _with_hidden_errors(estimate.part(repeated), self.modes, new, x[-len(new.states) :])

    def _swept_steps(self, fine: PiecewiseSolution, nodes: Sampler, x: Array, earlier: Array | None) -> Array:
        """Return what `_coupled_steps` does, window by window. `x` are the columns at the `nodes` of the last ones."""
        scheme = self.scheme
        first = len(fine.states) - len(x)
        known = np.reshape([] if earlier is None else earlier, (-1, scheme.n_weights, 1 + PROBES))
        responses = DelayResponses(scheme, fine.part(first), x, *nodes.lag_rows(self.parameters), known[:first])
        carried = None if earlier is None else known[first, scheme.n_rates :]
        _sweep(scheme, fine, self.parameters, responses, carried, first)
        return responses.all_steps.reshape(-1, 1 + PROBES)


class MarchingEstimator:
    """Takes the same step for an initial-value problem without delays, window after window, as the march goes on."""

    def __init__(self, scheme: Scheme, parameters: Array, modes: UnresolvedModes | None = None) -> None:
        """`modes` may be left out where longer windows on the same curve were found to hide nothing."""
        self.scheme = scheme
        self.parameters = parameters
        self.modes = modes
        # The step in the state at the start of the window that the next piece repeats.
        self._carried: Array | None = None
        self._steps: list[tuple[PiecewiseSolution, Array, Array]] = []

    def feed(self, piecewise: PiecewiseSolution) -> ErrorEstimate:
        """Estimate the next piece. Each piece after the first must repeat the last window of the one before."""
        scheme = self.scheme
        first = 0 if self._carried is None else 1
        halved = halve(scheme, piecewise)
        fine = halved.fine
        times = scheme.times(fine.edges[:-1, None], fine.edges[1:, None], scheme.basis.nodes)
        assert fine.modes is not None
        x = np.concatenate([to_numpy(fine.jets), scheme.known(times, self.parameters, fine.modes[:, None])], 2)
        responses = (DenseResponses if scheme.dense else LargeResponses)(scheme, fine, x)
        state_steps = _sweep(scheme, fine, self.parameters, responses, self._carried)
        jet_steps = responses.jets(state_steps)
        self._carried = state_steps[-2]
        self._steps.append((fine, state_steps[..., 0], jet_steps[..., 0].copy()))

        estimate = _estimate_from_step(scheme, piecewise, self.parameters, halved, jet_steps).part(first)
        if self.modes is None:
            return estimate
        return _with_hidden_errors(estimate, self.modes, fine.part(2 * first) if first else fine, x[2 * first :])

    def corrected(self) -> PiecewiseSolution:
        """Return the curve after the step (defect correction), on the halved windows. It must have no junctions."""
        parts = [
            replace(fine, states=fine.states - torch.from_numpy(states), jets=fine.jets - torch.from_numpy(jets))
            for fine, states, jets in self._steps
        ]
        if len(parts) == 1:
            return parts[0]
        parts[1:] = [part.part(2) for part in parts[1:]]
        return PiecewiseSolution(
            np.concatenate([parts[0].edges[:1], *(part.edges[1:] for part in parts)]),
            torch.cat([part.half_widths for part in parts]),
            torch.cat([part.states for part in parts]),
            torch.cat([part.jets for part in parts]),
            np.concatenate([part.modes for part in parts]),
        )
