"""The last part of a descent, where the optimum may lie far along a narrow and curved valley.

Where solutions are very sensitive to the unknowns, single shooting leaves such a valley with any but the shortest step.
Curves that move with the unknowns, and meet the equations only in the end, stay in it (Bock's multiple shooting).
"""

import contextlib

import numpy as np
import torch

from symode.failures import Unsolvable
from symode.system.records import Array
from symode.training.fit.descent.iterate import QUICK_STEPS, Iterate
from symode.training.fit.descent.sensitivities import jumps_move, tangent
from symode.training.fit.descent.shooting import SingleShooting
from symode.training.fit.descent.trajectory import Trajectory, adopt, pack
from symode.training.gauss_newton import next_damping

# The longest step in a transformed unknown: at first, and at which the valley is taken to have ended.
_FIRST_RADIUS = 0.5
_LAST_RADIUS = 1e-4
# The radius shrinks by this factor after a step that lowers the deviance by less than this much.
_SHRINKAGE = 3.0
_LEAST_GAIN = 2e-4
_MAX_STEPS = 60
_LEAST_DAMPING = 1e-8
_MOST_DAMPING = 1e12
# A sensitive solution needs more accuracy for the same error.
_ACCURACY = 1e-8


def finished(shooting: SingleShooting) -> Iterate:
    """Take a descent on to its optimum, and return the last iterate. Raises Unsolvable."""
    problem = shooting.problem
    if jumps_move(problem) or not problem.is_initial_value:
        return shooting.run()
    result = _quick_steps(shooting)
    if shooting.is_done:
        return result
    with contextlib.suppress(Unsolvable):
        end = _end_of_valley(SingleShooting.continuing(result, _ACCURACY).iterate)
        far = SingleShooting(problem, end, result.trajectories, _ACCURACY)
        if _quick_steps(far).deviance < result.deviance:
            shooting = far
    problem.check_budget()
    return shooting.iterate if shooting.is_done else shooting.run()


def _quick_steps(shooting: SingleShooting) -> Iterate:
    return shooting.run(max_work=QUICK_STEPS * sum(own.windows for own in shooting.point.trajectories))


def _end_of_valley(start: Iterate) -> Array:
    """Move the curves and the unknowns together on the mesh of `start`, and return the unknowns. Raises Unsolvable."""
    problem = start.problem
    trajectories = [Trajectory(own.scheme, own.piecewise, own.experiment) for own in start.trajectories]
    unknowns = start.unknowns
    radius = _FIRST_RADIUS
    least = np.inf
    for _ in range(_MAX_STEPS):
        problem.check_budget()
        found = tangent(problem, trajectories, [own.piecewise for own in trajectories], unknowns)
        here = Iterate(problem, trajectories, unknowns, found.predictions, found.jacobian)
        if not (np.isfinite(here.deviance) and np.isfinite(found.jacobian).all()):
            break
        if here.deviance > least - _LEAST_GAIN:
            radius /= _SHRINKAGE
        if radius < _LAST_RADIUS:
            break
        least = min(least, here.deviance)
        change = _step_within(here, found.corrected_predictions - found.predictions, radius)
        packed = pack(trajectories, here.transform.moved(change))
        packed[: -len(unknowns)] += torch.as_tensor(found.weights_change(problem, change * here.transform.units))
        unknowns = adopt(trajectories, packed)
    return unknowns


def _step_within(iterate: Iterate, correction: Array, radius: float) -> Array:
    """Return the least damped step within the radius, given the `correction` that the equations ask of predictions."""
    damping = _LEAST_DAMPING
    change, _ = iterate.step(damping, correction=correction)
    while np.abs(change).max() > radius and damping < _MOST_DAMPING:
        damping = next_damping(damping, accepted=False)
        change, _ = iterate.step(damping, correction=correction)
    return change
