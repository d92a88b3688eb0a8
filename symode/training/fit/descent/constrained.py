"""The objective alone, with the collocation equations as constraints.

There are three ways, each slower and surer than the last:

1. Gauss-Newton moves curves and unknowns together on one mesh, and meets the equations only in the end (Bock's
   generalised Gauss-Newton method). Chaos does not trouble it.
2. Levenberg-Marquardt does the same, but projects the curves back onto the equations after each step.
3. Single shooting solves the equations for each trial, as is needed where jumps move with the unknowns.
"""

from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from symode.system.records import Array
from symode.training.collocation.scheme import scheme_for
from symode.training.fit.descent import forward
from symode.training.fit.descent.iterate import QUICK_STEPS, TARGET_DISTANCE, Iterate, Point, descend, has_stalled
from symode.training.fit.descent.sensitivities import jumps_move, tangent
from symode.training.fit.descent.shooting import SingleShooting
from symode.training.fit.descent.trajectory import Trajectory, adopt, pack, unpack
from symode.training.fit.problem import FitProblem
from symode.training.gauss_newton import Correction, Ending, undamped_newton

_NODES = 12
_PROJECTION_STEPS = 6
# The most rounds of finer meshes.
_MAX_ROUNDS = 14
# What an attempt with a limit on its work may spend on the mesh.
_MAX_LINEARISATIONS = 60
# Curves are on the equations once a Newton step changes the cost by less than this share.
_ON_EQUATIONS = 1e-3
# The local error overstates a window's error by about this factor, and the final solve checks what comes of it.
_ERROR_MARGIN = 10.0


class _Linearisation:
    """The problem linearised in the curves' weights and the unknowns, which `packed` holds in this order.

    With `project`, the curves first take Newton steps onto the equations at fixed unknowns.
    """

    def __init__(self, problem: FitProblem, trajectories: list[Trajectory], packed: Tensor, *, project: bool) -> None:
        # What the projection has added to the weights.
        self.projection = np.zeros(sum(trajectory.size for trajectory in trajectories))
        # How often the equations were linearised.
        self.work = 0
        while self.work < _PROJECTION_STEPS:
            self.work += 1
            problem.check_budget()
            projected = packed + torch.as_tensor(np.pad(self.projection, (0, len(problem.low))))
            curves, unknowns = unpack(trajectories, projected)
            self.tangent = tangent(problem, trajectories, curves, unknowns)
            corrected = self.tangent.corrected_predictions
            self.iterate = Iterate(problem, trajectories, unknowns, corrected, self.tangent.jacobian)
            self._uncorrected = Point(problem, trajectories, unknowns, self.tangent.predictions)
            # A wild Newton step would inflate the noise level, so the curves as they are have a say in it.
            correction = np.fmax(
                self._uncorrected.distance_to(corrected), self.iterate.distance_to(self.tangent.predictions)
            )
            self.on_equations = correction**2 < _ON_EQUATIONS * len(problem.observed)
            if self.on_equations or not project or not np.isfinite(correction):
                break
            self.projection += self.tangent.newton_step

    def _to_subtract(self, change: Array) -> Tensor:
        """Extend a change in the transformed unknowns to the weights, which follow to first order."""
        transform = self.iterate.transform
        weights_change = self.projection + self.tangent.weights_change(self.iterate.problem, change * transform.units)
        return torch.as_tensor(np.append(-weights_change, transform.unknowns - transform.moved(change)))

    def newton_step(self) -> Correction:
        iterate = self.iterate
        change, _ = iterate.step(0.0)
        predictions = iterate.predictions + iterate.jacobian @ (change * iterate.transform.units)
        return Correction(self._to_subtract(change), self._uncorrected.distance_to(predictions))

    def marquardt_step(self, damping: float) -> Correction:
        change, gain = self.iterate.step(damping)
        # Off the equations there is no cost that a trial could be compared with.
        stalled = has_stalled(gain, damping) or not self.on_equations
        return Correction(self._to_subtract(change), self.iterate.distance, stalled)

    def improved_by(self, trial: Self) -> bool:
        return trial.on_equations and trial.iterate.deviance < self.iterate.deviance


def optimum_on_mesh(
    problem: FitProblem, trajectories: list[Trajectory], unknowns: Array, max_work: float
) -> Iterate | None:
    """Move curves and unknowns together to the optimum that they are near, refining the mesh.

    Return None if that fails, or needs over `max_work` linearisations. The given trajectories are left as they are.
    """
    scheme = scheme_for(problem.model, _NODES, True)
    trajectories = [own.refined(np.zeros(own.windows, bool), scheme) for own in trajectories]
    window_limit = forward.max_windows(sum(own.windows for own in trajectories))
    damped = False
    work = 0

    def is_too_slow(accepted: _Linearisation) -> bool:
        nonlocal work
        work += accepted.work
        return work > max_work

    for _ in range(_MAX_ROUNDS):
        linearise = partial(_Linearisation, problem, trajectories, project=damped)
        start = pack(trajectories, unknowns)
        if damped:
            descent = descend(linearise, start, stop=is_too_slow)
            if descent.ending is Ending.OUT_OF_STEPS and problem.is_term_weight.any():
                # Shooting would be no quicker along this valley.
                unknowns = adopt(trajectories, descent.weights)
                continue
            if not (descent.linearisation.on_equations and descent.linearisation.iterate.is_stationary):
                return None
        else:
            descent = undamped_newton(linearise, start, tolerance=TARGET_DISTANCE, max_steps=QUICK_STEPS)
            if not descent.converged:
                damped = True
                continue

        # The last step was taken after the last linearisation.
        last = descent.linearisation.iterate
        unknowns = np.clip(adopt(trajectories, descent.weights), problem.low, problem.high)
        predictions = last.predictions + last.jacobian @ (unknowns - last.unknowns)
        reached = replace(last, unknowns=unknowns, predictions=predictions)

        allowed_error = _ERROR_MARGIN * forward.accuracy_for(problem, predictions)
        inaccurate = [own.local_errors() > allowed_error for own in trajectories]
        if not any(map(np.any, inaccurate)):
            return reached
        trajectories = [own.refined(which) for own, which in zip(trajectories, inaccurate, strict=True)]
        if sum(own.windows for own in trajectories) > window_limit:
            break
    return None


def optimum_near(
    problem: FitProblem, trajectories: list[Trajectory], unknowns: Array, max_work: float = np.inf
) -> Iterate:
    """Go on to the optimum from curves that nearly solve the equations. Raises Unsolvable.

    Where this comes to single shooting, it stops once the solutions add up to `max_work` windows.
    """
    # Shooting is no help with the many weights of a learned term.
    is_limited = np.isfinite(max_work) and not problem.is_term_weight.any()
    max_linearisations = _MAX_LINEARISATIONS if is_limited else np.inf
    if not jumps_move(problem) and (optimum := optimum_on_mesh(problem, trajectories, unknowns, max_linearisations)):
        return optimum
    return SingleShooting(problem, unknowns, trajectories).run(max_work=max_work)
