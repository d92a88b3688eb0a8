"""The search for a cycle: from the user's guess or a marched loop to a true cycle with its shortest period."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse
from scipy.linalg import qr
from torch import Tensor

from symode import failures
from symode.compiler.analysis.periodicity import Clock
from symode.compiler.model import Model
from symode.compiler.runtime.evaluator import Evaluator
from symode.failures import Unsolvable
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.bvp.solver import BoundarySolver
from symode.training.bvp.starts import REMESH, ROUGH, Candidate
from symode.training.collocation import mesh
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.linear_systems import factorise
from symode.training.collocation.sampling import stack
from symode.training.collocation.scheme import scheme_for
from symode.training.cycles.floquet import Multipliers, floquet_multipliers
from symode.training.cycles.returns import AT_REST, CLOSED, Loop, loops, marched_loops, resolving_times
from symode.training.outcome import Budget, Findings, Trained
from symode.training.solve import solve_with_driver, without_values

# A curve whose range has shrunk to this share of its start's has collapsed to a state of rest.
_COLLAPSED = 1e-4
# The conditions are met about equally well at the phases where they are missed by this much more than at the best.
_EQUALLY_GOOD = 2e-2
# A loop is put on a mesh of at most so many edges.
_MOST_EDGES = 300
# A return after at most this share of the span shows a shorter period.
_SHORTER = 0.6
_NO_MULTIPLIERS = "the Floquet multipliers of this cycle could not be had, as where its equations jump."


@dataclass(frozen=True)
class CycleFindings:
    """The findings of the boundary problem, and the cycle's multipliers."""

    boundary: Findings
    multipliers: Multipliers

    def report_entries(self) -> dict[str, object]:
        values = self.multipliers.values
        floquet = {"multipliers": np.column_stack([values.real, values.imag]), "error": self.multipliers.error}
        return {**self.boundary.report_entries(), "floquet": floquet}


def solve_cycle(model: Model, clock: Clock, tol: float, budget: Budget, parameters: Array) -> Trained:
    """Find a cycle of a model whose period this `clock` sets, and train it to the tolerance."""
    with torch.inference_mode(), np.errstate(all="ignore"):
        try:
            model, rough = CycleSearch(model, clock, budget).run(parameters)
        except Unsolvable as error:
            return without_values(model, parameters, error.failure)
        trained, driver = solve_with_driver(model, tol, budget, rough.parameters, rough, outputs=True)
        trained = replace(trained, learned_model=model)
        if trained.failure is not None or driver is None or trained.findings is None:
            return trained
        multipliers = floquet_multipliers(driver.scheme, driver.curves()[0], trained.parameters)
    if multipliers is None:
        return replace(trained, notes=(*trained.notes, _NO_MULTIPLIERS))
    return replace(trained, findings=CycleFindings(trained.findings, multipliers))


class CycleSearch:
    """Finds a rough cycle."""

    def __init__(self, model: Model, clock: Clock, budget: Budget) -> None:
        self.model = model
        self.clock = clock
        self.budget = budget
        self.solver = BoundarySolver(model, budget)
        self.scheme = self.solver.scheme
        self.start, self.end = model.system.span
        # Those that training can impose: all but the conditions on derivatives above the equations' own.
        self.conditions = [
            condition
            for condition in model.system.conditions
            if all(sample.expression.free_symbols <= set(model.columns) for sample in condition.samples)
        ]

    def run(self, parameters: Array) -> tuple[Model, Candidate]:
        """Return the cycle, and the model with the conditions that determine it. Raises Unsolvable if there is none."""
        found = self._cycle_from(next(self.solver.guesses(parameters))) if self.model.system.guesses else None
        loops_ahead = marched_loops(self.model, parameters, self.budget)
        failure = failures.NO_CYCLE
        while found is None:
            if (loop := next(loops_ahead, None)) is None:
                raise Unsolvable(failure)
            found = self._cycle_from(self._on_span(loop, parameters))
            if loop.miss < _COLLAPSED:
                failure = failures.MANY_CYCLES
        return self._shortened(found[1]) or found

    def _cycle_from(self, start: Candidate) -> tuple[Model, Candidate] | None:
        """Solve from a start, and return the result unless it is a state of rest or runs backward."""
        model = self._with_best_conditions(start)
        solver = self.solver if model is self.model else BoundarySolver(model, self.budget)
        curve = solver.solve_from(start, ROUGH)
        if curve is None:
            return None
        values, first_values = (to_numpy(each.piecewise.jets)[..., self.scheme.values] for each in (curve, start))
        least = np.maximum(AT_REST * np.abs(values).max((0, 1)), _COLLAPSED * np.ptp(first_values, axis=(0, 1)))
        before, after = (each.parameters[self.clock.position] - self.clock.offset for each in (start, curve))
        is_cycle = (np.ptp(values, axis=(0, 1)) > least).any() and after / before > _COLLAPSED
        return (model, curve) if is_cycle else None

    def _shortened(self, cycle: Candidate) -> tuple[Model, Candidate] | None:
        """Solve for one turn, if the cycle goes round more than once."""
        network = self.scheme.network([cycle.piecewise])
        for loop in loops(self.scheme, network, resolving_times(network)):
            if loop.miss <= CLOSED and loop.period < _SHORTER * (self.end - self.start):
                return self._cycle_from(self._on_span(loop, cycle.parameters))
        return None

    def _on_span(self, loop: Loop, parameters: Array) -> Candidate:
        """Stretch a loop over the span, and start it where it best meets the conditions."""
        stretch = loop.period / (self.end - self.start)
        gains = torch.as_tensor(stretch**self.scheme.derivatives)
        along = mesh.shape_along(self.scheme, loop.network)
        stretched = self.clock.stretched(parameters, stretch)

        def shape(times: Array) -> Tensor:
            return along(loop.start + np.mod((times - self.start) * stretch, loop.period)) * gains

        times = resolving_times(loop.network)
        shifts = (times[(times >= loop.start) & (times <= loop.start + loop.period)] - loop.start) / stretch
        shift = self._best_shift(shape, shifts, stretched)
        accuracy = max(REMESH, 2 * loop.miss)
        return Candidate(self.solver.coarsened(lambda times: shape(times + shift), accuracy, _MOST_EDGES), stretched)

    def _best_shift(self, shape: mesh.Shape, shifts: Array, parameters: Array) -> float:
        """Choose among the shifts in time. Of equally good ones, take that with the largest first variable."""
        misses = np.zeros(len(shifts))
        column = self.model.layout.column
        for condition in self.conditions:
            if all(sample.end is None for sample in condition.samples):
                symbols = [sample.symbol for sample in condition.samples]
                symbols += [parameter.symbol for parameter in self.model.system.parameters]
                # The end of the span is its start again.
                times = [self.start if sample.start == self.end else sample.start for sample in condition.samples]
                columns = [column[sample.expression] for sample in condition.samples]
                rows = [to_numpy(shape(time + shifts))[:, j] for time, j in zip(times, columns, strict=True)]
                rows += [np.full(len(shifts), value) for value in parameters]
                values = Evaluator([condition.expression], symbols)(np.array(rows))[0]
                misses += np.nan_to_num(values / np.abs(values).max()) ** 2
        is_minimum = (misses <= np.roll(misses, 1)) & (misses <= np.roll(misses, -1))
        good = shifts[is_minimum & (misses <= misses.min() + _EQUALLY_GOOD)]
        return float(good[to_numpy(shape(self.start + good))[:, self.scheme.values[0]].argmax()])

    def _with_best_conditions(self, start: Candidate) -> Model:
        """Of more conditions than are needed, choose those that are furthest from dependent along this curve.

        Where an energy is conserved, the return of one state follows from that of the others, and determines nothing.
        """
        if len(self.conditions) == len(self.model.conditions) or self.model.constraints:
            return self.model
        with_all = replace(self.model, conditions=tuple(self.conditions))
        scheme = scheme_for(with_all, self.scheme.n_nodes, self.scheme.basis.closed)
        coupled = CoupledSystem(scheme, start.piecewise)
        curve = start.piecewise, start.parameters

        # How all unknowns respond, along the equations, to the first state and to the parameters.
        free = np.r_[scheme.n_rates : scheme.n_weights, coupled.n_weights : coupled.n_unknowns]
        flow = stack([coupled.equations(*curve), coupled.continuity(*curve)]).jacobian()
        matrix = sparse.vstack([flow, sparse.eye_array(coupled.n_unknowns, format="csr")[free]], "csr")
        ranges = np.ptp(to_numpy(start.piecewise.jets)[..., : scheme.n_states], axis=(0, 1))
        moves = np.vstack([np.zeros((flow.shape[0], len(free))), np.diag(np.append(ranges, start.parameters))])
        scales = coupled.scales(*curve)
        responses = factorise(matrix, scales)(moves)

        gradients = coupled.conditions(*curve).jacobian()
        effects = gradients @ responses / (abs(gradients) @ np.abs(responses).max(1))[:, None]
        if not np.isfinite(effects).all():
            return self.model
        best = qr(effects.T, mode="r", pivoting=True)[1][: len(free)]
        chosen = tuple(self.conditions[position] for position in sorted(best))
        surplus = tuple(condition for condition in self.model.system.conditions if condition not in chosen)
        return replace(self.model, conditions=chosen, surplus=surplus)
