import numpy as np
import pytest

from symode.training.gauss_newton import Correction, Ending, damped_newton, levenberg_marquardt, undamped_newton


class Arctangent:
    """atan(x) = 0, from which full Newton steps run away wherever |x| > 1.39."""

    def __init__(self, x):
        self.x = x

    def newton_step(self):
        change = np.arctan(self.x) * (1 + self.x**2)
        return Correction(change, abs(change[0]))

    def improved_by(self, trial):
        return abs(trial.x[0]) < abs(self.x[0])


class Rosenbrock:
    def __init__(self, x):
        self.residuals = np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]])
        self.jacobian = np.array([[-20 * x[0], 10], [-1, 0]])

    def marquardt_step(self, damping):
        normal = self.jacobian.T @ self.jacobian + damping * np.eye(2)
        return Correction(np.linalg.solve(normal, self.jacobian.T @ self.residuals), np.abs(self.residuals).max())

    def improved_by(self, trial):
        return trial.residuals @ trial.residuals < self.residuals @ self.residuals


def test_full_steps_converge_from_a_good_start_and_give_up_from_a_poor_one():
    near = undamped_newton(Arctangent, np.array([1.0]), tolerance=1e-12, max_steps=20)
    assert near.converged
    assert abs(near.weights[0]) < 1e-12
    far = undamped_newton(Arctangent, np.array([1.5]), tolerance=1e-12, max_steps=20)
    assert (far.ending, far.steps) == (Ending.DIVERGED, 5)


def test_shortened_steps_converge_from_a_poor_start_unless_they_must_be_too_short():
    start = np.array([100.0])
    descent = damped_newton(Arctangent, start, tolerance=1e-12, max_steps=50)
    assert descent.converged
    assert abs(descent.weights[0]) < 1e-12
    refused = damped_newton(Arctangent, start, tolerance=1e-12, max_steps=50, min_step_length=0.1)
    assert (refused.ending, refused.weights[0]) == (Ending.DIVERGED, 100.0)


def test_marquardt_finds_rosenbrocks_minimum():
    descent = levenberg_marquardt(Rosenbrock, np.array([-1.2, 1.0]), tolerance=1e-12, max_steps=100, damping=1.0)
    assert descent.converged
    assert descent.weights == pytest.approx([1, 1], abs=1e-11)


def test_without_a_tolerance_the_caller_stops_at_weights_that_it_has_seen():
    descent = levenberg_marquardt(
        Rosenbrock,
        np.array([-1.2, 1.0]),
        tolerance=None,
        max_steps=100,
        damping=1.0,
        stop=lambda reached: np.abs(reached.residuals).max() < 1e-3,
    )
    assert descent.ending is Ending.STOPPED
    assert np.array_equal(descent.linearisation.residuals, Rosenbrock(descent.weights).residuals)


def test_a_stalled_step_is_taken_and_is_not_called_converged():
    class Stalling(Rosenbrock):
        def marquardt_step(self, damping):
            return Correction(np.array([1.0, 0.0]), 5.0, stalled=True)

    descent = levenberg_marquardt(Stalling, np.zeros(2), tolerance=1e-12, max_steps=100, damping=1.0)
    assert (descent.ending, descent.converged, descent.weights.tolist()) == (Ending.STALLED, False, [-1.0, 0.0])
