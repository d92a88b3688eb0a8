"""The rates of a model as functions of its unknowns, and the unknowns at which it has given rates."""

from collections.abc import Callable

import numpy as np
import sympy as sp
import torch
from scipy import optimize

from symode.system.calculus import gradients, time_derivative
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.fit.descent.trajectory import Trajectory
from symode.training.fit.descent.transform import ParameterTransform
from symode.training.fit.problem import FitProblem

# The equations are linearised at about this many points of the curve.
_POINTS = 24
# The pull of the unknowns toward their start, which fixes those that the rates leave free.
_PULL = 1e-3
# Unknowns move in logarithms down to this share of their natural size.
_LINEAR_SHARE = 1e-3
_MAX_STEPS = 25
# The mismatch where the rates are not finite.
_NO_MATCH = 1e3


def phase_rates(problem: FitProblem) -> list[sp.Expr]:
    """Return the time derivatives of the arguments of the sines and cosines in the model and in what is observed.

    One that holds a state is left out: the sine of a pendulum's angle has no frequency apart from the pendulum's.
    """
    model = problem.model
    observed = [series.expression for series in problem.observed.series]
    waves = sp.Tuple(*model.equations, *observed).atoms(sp.sin, sp.cos)
    rates = {time_derivative(wave.args[0], model.system) for wave in waves}
    allowed = set(model.columns) - set(model.states)
    return sorted((rate for rate in rates if rate != 0 and rate.free_symbols <= allowed), key=str)


class ModelRates:
    """The equations, linearised along one curve and averaged over it. Its methods may raise LinAlgError."""

    def __init__(self, problem: FitProblem, trajectory: Trajectory, unknowns: Array) -> None:
        self._problem = problem
        self._slots = problem.unknowns.of(trajectory.experiment)
        self._lowered = trajectory.scheme.lowered
        parameters = problem.parameters(trajectory.experiment, unknowns)
        x = to_numpy(trajectory.coupled.nodes.columns(trajectory.piecewise, parameters))
        self._x = x[:: max(1, len(x) // _POINTS)]
        phases = phase_rates(problem)
        self._phase_rates = self._lowered.table(phases) if phases else None
        # Which unknowns the rates may depend on.
        self.involved = problem.occurring_in([*problem.model.equations, *phases]) & ~problem.is_term_weight
        self.involved &= np.isin(np.arange(len(unknowns)), self._slots)

    @property
    def depend_on_state(self) -> bool:
        """Whether the equations are nonlinear in the variables, so that these rates are only averages."""
        model = self._problem.model
        jets = frozenset(model.jets)
        gradient = gradients(jets)
        return any(slope.free_symbols & jets for equation in model.equations for slope in gradient(equation).values())

    def _linearise(self, unknowns: Array) -> tuple[Array, Array]:
        """Return the columns with the highest derivatives that these unknowns give, and the mean Jacobian."""
        layout = self._problem.model.layout
        x = self._x.copy()
        x[:, layout.parameters][:, : len(self._slots)] = unknowns[self._slots]
        values, partials = self._lowered.equations.linearise(x)
        right = np.concatenate([values[..., None], partials[..., layout.states]], -1)
        solved = -np.linalg.solve(partials[..., layout.highest], right)
        x[:, layout.highest] += solved[..., 0]
        jets_by_state = np.vstack([np.eye(len(layout.rates)), solved[..., 1:].mean(0)])
        return x, jets_by_state[layout.rates]

    def jacobian(self, unknowns: Array) -> Array:
        """Return the derivatives of the states' rates of change by the states, (states, states)."""
        return self._linearise(unknowns)[1]

    def spectrum(self, unknowns: Array) -> Array:
        """Return the Jacobian's eigenvalues, one of each conjugate pair, and i times the frequency of each wave."""
        x, jacobian = self._linearise(unknowns)
        rates = np.linalg.eigvals(jacobian).astype(complex)
        if self._phase_rates is not None:
            rates = np.append(rates, 1j * np.abs(to_numpy(self._phase_rates(torch.from_numpy(x))).mean(0)))
        return np.asarray(rates[rates.imag >= 0])

    def match(self, mismatches: Callable[[Array], Array], count: int, start: Array) -> tuple[Array, Array]:
        """Move the unknowns from `start`, and no further than needed, to minimise `count` mismatches of theirs.

        Return the unknowns and the mismatches that remain.
        """
        problem = self._problem
        transform = ParameterTransform(start, _LINEAR_SHARE * problem.sizes.unknowns, problem.low, problem.high)

        def moved(own_change: Array) -> Array:
            change = np.zeros(len(start))
            change[self.involved] = own_change
            return transform.moved(change)

        def residuals(own_change: Array) -> Array:
            try:
                found = np.nan_to_num(mismatches(moved(own_change)), nan=_NO_MATCH, posinf=_NO_MATCH, neginf=_NO_MATCH)
            except np.linalg.LinAlgError:
                found = np.full(count, _NO_MATCH)
            return np.append(found, _PULL * own_change)

        size = int(self.involved.sum())
        # With `factor` 1 the first step changes no unknown by more than a factor of e.
        own_change = optimize.leastsq(
            residuals, np.zeros(size), full_output=True, maxfev=_MAX_STEPS * (size + 1), factor=1, diag=np.ones(size)
        )[0]
        return moved(own_change), residuals(own_change)[:count]

    def for_all_experiments(self, moved: Array, start: Array) -> Array:
        """Change the copies of each unknown by the same factor as the one in this curve's experiment was."""
        own = self._slots[self._problem.unknowns.origins]
        factors = np.where(start[own] != 0, moved[own] / start[own], 1.0)
        everywhere = np.where(own == np.arange(len(own)), moved, start * factors)
        return np.asarray(np.clip(everywhere, self._problem.low, self._problem.high))
