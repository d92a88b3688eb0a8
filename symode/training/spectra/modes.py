"""Trains the modes of an eigenvalue problem one by one, each from its rough form."""

from dataclasses import replace

import numpy as np
import sympy as sp
import torch

from symode import failures
from symode.compiler.analysis.eigenproblem import Eigenproblem
from symode.compiler.model import Model
from symode.compiler.source_map import source_map_of
from symode.failures import Unsolvable
from symode.networks.network import Network
from symode.networks.tails import Tailed
from symode.system.records import Array
from symode.training.bvp.driver import BoundaryDriver
from symode.training.bvp.solver import BoundarySolver
from symode.training.bvp.starts import ROUGH, Candidate
from symode.training.collocation import mesh
from symode.training.collocation.sampling import Sampler
from symode.training.infinite.solve import solve_infinite
from symode.training.outcome import Budget, Trained
from symode.training.solve import first_guesses, run_driver
from symode.training.spectra.bound_states import BoundStateDriver
from symode.training.spectra.eigenpairs import ModeFinder, RoughMode

# Training has kept to its mode if it moves the eigenvalue by less than this share of the gap, or of its size.
_GAP_SHARE = 0.3
_SAME_VALUE = 1e-4
# A state that has not settled at so many horizons, the last a million times the first, is not bound.
_MOST_HORIZONS = 7
# A step of the continuation has kept to its mode if the cosine between the two shapes is above this.
_SAME_SHAPE = 0.95
# The nonlinear terms are first weakened by one of these factors.
_WEAKENINGS = (1e2, 1e4, 1e8, 1e16)


class _ModeDriver(BoundaryDriver):
    """Trains the mode at one `position` of a spectrum, and fails if it ends on another."""

    def __init__(self, spectrum: "Spectrum", position: int, model: Model, tol: float) -> None:
        super().__init__(model, tol, spectrum.budget, first_guesses(model), None)
        self.spectrum = spectrum
        self.position = position
        self._rough: RoughMode | None = None

    def solve(self) -> Trained:
        trained = super().solve()
        if self._rough is None or not self.spectrum.problem.is_linear:
            return trained
        expected = self._rough.curve.parameters[0]
        allowed = max(_GAP_SHARE * self._rough.gap, _SAME_VALUE * abs(expected))
        if trained.failure is None and abs(trained.parameters[0] - expected) > allowed:
            self._may_tighten = False
            return replace(trained, failure=failures.OTHER_MODE)
        return trained

    def _rough_solution(self) -> Candidate:
        modes = self.spectrum.rough_modes(self.solver)
        if self.position >= len(modes):
            raise Unsolvable(failures.TOO_FEW_MODES.format(found=len(modes), wanted=self.spectrum.count))
        self._rough = modes[self.position]
        # An eigenvalue near zero is measured against its distance from the next.
        self.typical = np.array([self._rough.gap])
        if self.spectrum.problem.is_linear:
            return self._rough.curve
        curve = self.solver.continued(self._rough.curve, self._with_weaker_nonlinearity, _WEAKENINGS)
        if curve is None:
            raise Unsolvable(failures.NONE_FOUND)
        return curve

    def _with_weaker_nonlinearity(self, start: Candidate, weakening: float) -> Candidate | None:
        """Solve the equations as they are for a mode whose square is so many times smaller, and keep to its shape."""
        model = self.scheme.model
        share = sp.Float(weakening**-0.5, 17)
        smaller = {jet: share * jet for jet in model.jets}
        easier = replace(model, equations=tuple(equation.xreplace(smaller) / share for equation in model.equations))
        solver = self.solver if weakening == 1 else BoundarySolver(easier, self.solver.budget)
        curve = solver.solve_from(start, ROUGH)
        if curve is None:
            return None
        nodes = Sampler.nodes(self.scheme, curve.piecewise.edges)
        before = mesh.shape_of(self.scheme, start.piecewise)(nodes.times)[:, self.scheme.values]
        after = nodes.jets(curve.piecewise)[:, self.scheme.values]
        return curve if torch.cosine_similarity(before.ravel(), after.ravel(), 0, eps=0.0) > _SAME_SHAPE else None


class Spectrum:
    """The `count` lowest modes of an eigenvalue problem, or those nearest to its start."""

    def __init__(self, model: Model, problem: Eigenproblem, count: int, tol: float, budget: Budget) -> None:
        self.model = model
        self.problem = problem
        self.count = count
        self.tol = tol
        self.budget = budget
        self._rough: dict[Model, list[RoughMode]] = {}
        # On an infinite span: the model, cut off at the two horizons at which the last mode settled.
        self._settled: list[Model] = []

    def rough_modes(self, solver: BoundarySolver) -> list[RoughMode]:
        """Return the rough modes of a solver's model, which are found once for all."""
        model = solver.scheme.model
        if model not in self._rough:
            self._rough[model] = ModeFinder(solver, self.problem, self.count).run()
        return self._rough[model]

    def train(self) -> Trained:
        """Return the first mode, with all of them as its `modes` if more than one was asked for."""
        # The last mode reaches furthest, so its horizons will do for the others.
        modes = [self._train_mode(position) for position in reversed(range(self.count))][::-1]
        networks = [mode.network for mode in modes if isinstance(mode.network, Tailed)]
        if networks:
            # They share one table and one plot.
            ends = torch.stack([network.shown for network in networks])
            for network in networks:
                network.shown = torch.stack([ends[:, 0].min(), ends[:, 1].max()])
        return modes[0] if self.count == 1 else replace(modes[0], modes=tuple(modes))

    def _train_mode(self, position: int) -> Trained:
        self.budget.progress(f"training mode {position + 1} of {self.count}", 1 - (position + 1) / self.count)
        parameters = first_guesses(self.model)

        def make_driver(model: Model, tol: float, _: Array, __: Network | None) -> _ModeDriver:
            return _ModeDriver(self, position, model, tol)

        if source_map_of(self.model.system).truncation is None:
            driver = make_driver(self.model, self.tol, parameters, None)
            return run_driver(lambda: driver, self.model, self.tol, self.budget, parameters)[0]
        infinite = BoundStateDriver(
            self.model, self.tol, self.budget, parameters, make_driver, self._settled, _MOST_HORIZONS
        )
        trained = solve_infinite(infinite)
        if trained.failure is None and not self._settled:
            self._settled = [solution.model for solution in infinite.solutions[-2:]]
        return trained
