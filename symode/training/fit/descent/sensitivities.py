"""Forward sensitivities: the derivatives of the predictions by the unknowns, along solutions of the equations."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import sympy as sp
import torch

from symode.compiler.analysis.probes import stated_value
from symode.compiler.model import Model
from symode.compiler.runtime.columns import lag_histories
from symode.system.continuity import may_jump
from symode.system.records import Array, Sample, jet
from symode.training.arrays import Mask, to_numpy
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.ensemble.moving_edges import MovingEdges
from symode.training.fit.descent import forward
from symode.training.fit.descent.trajectory import Trajectory
from symode.training.fit.problem import FitProblem

# The step of a central difference, relative to the unknown or to the span, and the accuracy of its solutions.
_STEP = 1e-6
_DIFFERENCE_ACCURACY = 1e-11
# Two one-sided differences that disagree by this share of the predictions have a jump between them.
_JUMP = 1e-3
# A sensitivity may have this local error, and is only rounding below the second share of the others.
_SLOPE_ACCURACY = 1e-4
_ROUNDING = 1e-10
# Windows are halved for that in up to this many rounds, while there are up to this many.
_MOST_ROUNDS = 12
_MOST_WINDOWS = 2000


class Tangent(NamedTuple):
    """One Newton step of curves onto the equations, and the derivatives along the solutions by the unknowns."""

    newton_step: Array  # (weights,)
    # For each experiment, (its weights, the model's unknowns).
    weights_jacobians: list[Array]
    predictions: Array  # (predictions,), of the curves as they are
    corrected_predictions: Array  # (predictions,), after the Newton step
    jacobian: Array  # (predictions, unknowns)

    def weights_change(self, problem: FitProblem, change: Array) -> Array:
        """Return the Newton step of the weights, plus how they follow a `change` (unknowns,) to first order."""
        following = map(np.matmul, self.weights_jacobians, change[problem.slots])
        return np.asarray(self.newton_step + np.concatenate(list(following)))


def _responses(
    problem: FitProblem, trajectory: Trajectory, curve: PiecewiseSolution, unknowns: Array
) -> tuple[Array, Array, Array]:
    """Linearise one experiment: with collocation equations F(w, u) = 0, solve F_w [dw/du, step] = -[F_u, F].

    Return those columns, the predictions, and the changes in the predictions that each column makes.
    """
    parameters = problem.parameters(trajectory.experiment, unknowns)
    size = trajectory.size
    count = len(problem.model.system.unknowns)
    equations = trajectory.coupled.rows(curve, parameters)
    partials = equations.jacobian()
    solver = trajectory.coupled.factorise(partials[:, :size], trajectory.coupled.scales(curve, parameters)[:size])
    responses = -solver(np.column_stack([partials[:, size : size + count].toarray(), equations.values]))

    # The same directions in the weights and all parameters: each unknown moves itself, and the Newton step moves none.
    directions = np.vstack([responses, np.zeros((len(parameters), count + 1))])
    directions[size : size + count, :count] = np.eye(count)
    values = []
    changes = []
    for rows in trajectory.prediction_rows(curve, parameters):
        values.append(rows.values)
        changes.append(rows.jacobian() @ directions)
    return responses, np.concatenate(values), np.vstack(changes)


def tangent(
    problem: FitProblem, trajectories: Sequence[Trajectory], curves: Sequence[PiecewiseSolution], unknowns: Array
) -> Tangent:
    """Linearise all experiments about `curves`, which lie on the meshes of the trajectories."""
    parts = [_responses(problem, *pair, unknowns) for pair in zip(trajectories, curves, strict=True)]
    responses, values, changes = zip(*parts, strict=True)
    predictions = problem.observed.in_order(values)
    change = problem.observed.in_order(changes)
    return Tangent(
        np.concatenate([own[:, -1] for own in responses]),
        [own[:, :-1] for own in responses],
        predictions,
        predictions + change[:, -1],
        problem.by_all_unknowns(change[:, :-1]),
    )


def sensitivities(problem: FitProblem, trajectories: Sequence[Trajectory], unknowns: Array) -> tuple[Array, Array]:
    """Return the predictions of solutions, (predictions,), and their Jacobian, (predictions, unknowns)."""
    found = tangent(problem, trajectories, [trajectory.piecewise for trajectory in trajectories], unknowns)
    for _ in range(_MOST_ROUNDS):
        unresolved = list(map(_unresolved_at_rest, trajectories, found.weights_jacobians))
        if not any(map(np.any, unresolved)):
            break
        trajectories = list(map(Trajectory.refined, trajectories, unresolved))
        found = tangent(problem, trajectories, [trajectory.piecewise for trajectory in trajectories], unknowns)
    origins = problem.unknowns.origins
    by_difference = _beyond_tangent(problem) | _opening_ties(problem, trajectories, unknowns, found)
    for origin in np.unique(origins[by_difference & (problem.low < problem.high)]).tolist():
        slopes = central_difference(problem, trajectories, unknowns, origin, partial(forward.predict, problem))
        found.jacobian[np.arange(len(slopes)), problem.slots[problem.observed.owners, origin]] = slopes
    return found.corrected_predictions, found.jacobian


def _unresolved_at_rest(trajectory: Trajectory, responses: Array) -> Mask:
    """Tell which windows (windows,) have a variable that is exactly zero, and do not hold the `responses`.

    Those are the derivatives of the weights, (weights, unknowns). A march ignores the modes of such a variable.
    """
    scheme = trajectory.scheme
    _, jets, half_widths = trajectory.piecewise.arrays()
    has_zero = np.asarray(np.abs(jets[..., scheme.values]).max(1).min(1) == 0)
    if not responses[has_zero.repeat(scheme.n_weights)].any() or trajectory.windows > _MOST_WINDOWS:
        return np.zeros(trajectory.windows, bool)
    slopes = np.stack([to_numpy(trajectory.coupled.unpack(torch.tensor(each))[0].jets) for each in responses.T])
    peaks = np.abs(slopes[..., scheme.outputs]).max((1, 2))
    allowed = _SLOPE_ACCURACY * peaks + _ROUNDING * peaks.max(1, keepdims=True)
    errors = scheme.local_errors(slopes, half_widths[:, 0])
    return np.asarray(has_zero & (errors > allowed[:, None]).any((0, 2)))


def _opening_ties(problem: FitProblem, trajectories: Sequence[Trajectory], unknowns: Array, found: Tangent) -> Mask:
    """Say which unknowns move coincident jumps apart. The tangent moves all of them with one guard."""
    opening = np.zeros(len(unknowns), bool)
    if not _has_guards(problem.model):
        return opening
    least = _ROUNDING * np.ptp(problem.model.system.span) / np.maximum(np.abs(unknowns), problem.sizes.unknowns)
    for trajectory, responses, slots in zip(trajectories, found.weights_jacobians, problem.slots, strict=True):
        parameters = problem.parameters(trajectory.experiment, unknowns)
        directions = np.vstack([responses, np.eye(len(parameters), len(slots))])
        for tie in MovingEdges(trajectory.coupled, trajectory.piecewise, parameters).ties_at_guards():
            opening[slots] |= tie.spreads(directions, least[slots], _SLOPE_ACCURACY) > 0
    return opening


def jumps_move(problem: FitProblem) -> bool:
    """Say whether the edges that a solution needs may depend on the unknowns."""
    return bool(problem.model.switches) or _has_guards(problem.model) or bool(_beyond_tangent(problem).any())


def integrand_jumps_move(problem: FitProblem, sample: Sample) -> bool:
    """Say whether a sample is an integral that may gain or lose a strip, as a jump moves with the unknowns."""
    return sample.is_integral and (
        may_jump(sample.expression) or _has_guards(problem.model) or bool(_times_of_jumps(problem).any())
    )


def _has_guards(model: Model) -> bool:
    """Say whether a switch or an event waits for anything but a known time."""
    system = model.system
    known = {
        system.time,
        *(own.symbol for own in system.inputs),
        *(own.symbol for own in system.tabled + system.settings),
    }
    has_triggers = any(event.trigger is not None for event in system.events)
    return has_triggers or not all(switch.argument.free_symbols <= known for switch in model.switches)


def _beyond_tangent(problem: FitProblem) -> Mask:
    """Say which unknowns move a jump in a way that the tangent does not show.

    It shows only how a marched state passes a guard. Any unknown may move such a jump in a boundary problem, where a
    delay brings it back, or where a condition integrates over it.
    """
    model = problem.model
    is_echoed = bool(model.system.lags) and _has_guards(model) and _lags_jump(model)
    is_in_boundary_problem = not problem.is_initial_value and _has_guards(model)
    samples = [sample for condition in (*model.conditions, *model.surplus) for sample in condition.samples]
    is_integrated = any(integrand_jumps_move(problem, sample) for sample in samples)
    return _times_of_jumps(problem) | (is_echoed or is_in_boundary_problem or is_integrated)


def _times_of_jumps(problem: FitProblem) -> Mask:
    """Say which unknowns set the time of a jump: as an event's time, as a delay, or in a history."""
    system = problem.model.system
    times = [time for event in system.events for time in (event.at, event.every) if time is not None]
    if system.lags and _lags_jump(problem.model):
        times += [lag.delay for lag in system.lags]
        times += filter(may_jump, lag_histories(system))
    return problem.occurring_in(times)


def _lags_jump(model: Model) -> bool:
    """Say whether a lagged value may have a jump, which then moves with its delay."""
    system = model.system
    lagged = [jet(lag.variable, lag.order) for lag in system.lags]
    histories = lag_histories(system)
    if system.events or not set(lagged) <= set(model.states):
        return True
    if any(map(may_jump, histories)):
        return True
    initial_values = dict(filter(None, map(stated_value, model.conditions)))
    return not all(
        (initial_values.get(state, sp.nan) - history.subs(system.time, system.span[0])).is_zero
        for state, history in zip(lagged, histories, strict=True)
    )


def central_difference(
    problem: FitProblem,
    trajectories: Sequence[Trajectory],
    unknowns: Array,
    origin: int,
    predict: Callable[[Sequence[Trajectory], Array], Array],
) -> Array:
    """Differentiate what solutions and their unknowns `predict` by one of the model's unknowns, by solving again."""
    # The copies of one unknown move together, since no experiment has two of them.
    moving = problem.unknowns.origins == origin
    size = np.maximum(np.abs(unknowns), problem.sizes.unknowns)[moving].max()
    start, end = problem.model.system.span
    step = _STEP * (min(size, end - start) if _times_of_jumps(problem)[moving].any() else size)

    def predictions_after(shift: float) -> Array:
        moved = unknowns + shift * moving
        solutions = [forward.solve(problem, own.experiment, moved, _DIFFERENCE_ACCURACY, own) for own in trajectories]
        return predict(solutions, moved)

    here = predict(trajectories, unknowns)
    ahead = predictions_after(step) - here
    behind = here - predictions_after(-step)
    # An observation that the jump passes over changes on one side only, and by far more than any slope.
    is_passed = np.abs(ahead - behind) > _JUMP * np.abs(here).max()
    smooth_side = np.where(np.abs(ahead) < np.abs(behind), ahead, behind)
    return np.asarray(np.where(is_passed, smooth_side, (ahead + behind) / 2) / step)
