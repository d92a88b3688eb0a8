"""All members of one call: in batches where the model allows, and otherwise one at a time."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch

from symode import failures
from symode.compiler.model import Model
from symode.failures import Failure, Unsolvable
from symode.system.records import Array
from symode.training.arrays import Mask
from symode.training.batch.adjoint import Adjoint, batch_adjoint, resolving_modes, resolving_slopes
from symode.training.batch.curves import Curves
from symode.training.batch.equations import batch_equations
from symode.training.batch.iterations import Newton
from symode.training.batch.solve import HALVINGS, Pair, Part, solve_batch
from symode.training.ensemble.gradient import AGREEMENT, Multipliers, Request, weights_gradient
from symode.training.ensemble.single import Single, single_gradient, solve_single
from symode.training.outcome import Budget
from symode.training.solve import first_guesses

# Solutions are kept for the backward pass and the next call up to this many numbers. The others are solved again.
_KEPT_NUMBERS = 20_000_000
# The transposed equations are iterated to these shares of the tolerance, on the coarse and on the fine windows.
_COARSE_SHARE = 0.1
_FINE_SHARE = 1e-3
_LOOSEST = 1e-3
# A member that is solved alone starts from an earlier solution whose inputs were within this share of its own.
_NEAR = 0.1


@dataclass
class Gradients:
    """The result of a backward pass. A member that has failed adds nothing to it."""

    # (members, inputs)
    inputs: Array
    # (weights,) of the user's modules, or zero.
    weights: Array | float = 0.0
    failures: dict[int, Failure] = field(default_factory=dict)


class Ensemble:
    """The solutions of a model for each row of `inputs` (members, inputs), which are its parameters after the unknowns.

    Attributes:
        failures: Why each member that has no solution has none. `values` fills this in.
    """

    def __init__(
        self, model: Model, inputs: Array, tol: float, earlier: "Ensemble | None", device: torch.device
    ) -> None:
        """Members start from those in the same rows of `earlier`. A large batch does its sweeps on the `device`."""
        self.model = model
        self.tol = tol
        self._device = device
        self.failures: dict[int, Failure] = {}
        self._n_unknowns = len(model.system.unknowns)
        self._parameters = np.hstack([np.tile(first_guesses(model), (len(inputs), 1)), inputs])
        # Only a solve of its own checks that a member has come to rest.
        self._equations = None if model.system.settlings else batch_equations(model)
        self._parts: list[Part] = []
        self._singles: dict[int, Single] = {}
        self._numbers = 0
        self._earlier_parts = earlier._parts if earlier else []
        self._earlier_singles = earlier._singles if earlier else {}

    def values(self, times: Array, orders: int) -> Array:
        """Solve, and return the first derivatives at the increasing `times` (n,): (orders, members, n, variables)."""
        layout = self.model.layout
        count = len(self._parameters)
        found = np.full((orders, count, len(times), len(layout.values)), np.nan)
        is_left = np.ones(count, bool)
        for part in self._solved_parts():
            is_left[part.rows] = np.isinf(part.errors)
            for order, rows in enumerate([layout.values, layout.rates[layout.values]][:orders]):
                found[order, part.rows] = part.jets(times, rows)
        for member in np.flatnonzero(is_left).tolist():
            try:
                single = self._single(member)
            except Unsolvable as error:
                self.failures[member] = error.failure
            else:
                found[:, member] = [single.values(times, order) for order in range(orders)]
        self._earlier_parts = []
        self._earlier_singles = {}
        return found

    def _keeps(self, size: int) -> bool:
        self._numbers += size
        return self._numbers <= _KEPT_NUMBERS

    def _solved_parts(self) -> Iterator[Part]:
        """Yield the parts of the batch that were kept, and then solve the others."""
        if self._equations is None:
            return
        yield from self._parts
        first = self._parts[-1].rows.stop if self._parts else 0
        earlier = self._earlier_parts
        for part in solve_batch(self._equations, self._parameters, self.tol, Budget(), earlier, first, self._device):
            if self._keeps(part.size):
                self._parts.append(part)
            yield part

    def _single(self, member: int) -> Single:
        """Return a member's solution if it was kept, or else solve it alone. Raises Unsolvable."""
        if member in self._singles:
            return self._singles[member]
        parameters = self._parameters[member]
        if not np.isfinite(parameters).all():
            raise Unsolvable(failures.INPUT_NOT_FINITE)
        single = self._continued(member) or solve_single(self.model, parameters, self.tol, Budget(), None)
        if self._keeps(single.size):
            self._singles[member] = single
        return single

    def _continued(self, member: int) -> Single | None:
        """Solve a member from its earlier solution, if it has one nearby and that succeeds."""
        earlier = self._earlier_singles.get(member)
        inputs = self._parameters[member, self._n_unknowns :]
        if earlier is not None and np.allclose(inputs, earlier.parameters[self._n_unknowns :], _NEAR, 0.0):
            start = np.append(earlier.parameters[: self._n_unknowns], inputs)
            with contextlib.suppress(Unsolvable):
                return solve_single(self.model, start, self.tol, Budget(), earlier.start)
        return None

    def gradients(self, request: Request) -> Gradients:
        """Differentiate the sum of the `values` times the cotangents. `request.wanted` has an entry for each input."""
        request = request._replace(wanted=np.append(np.zeros(self._n_unknowns, bool), request.wanted))
        total = Gradients(np.zeros_like(self._parameters))
        is_left = np.asarray(request.cotangents.any((1, 2)))
        is_left[list(self.failures)] = False
        undefined = is_left & ~np.isfinite(request.cotangents).all((1, 2))
        if undefined.any():
            total.inputs[undefined] = total.weights = np.nan
            is_left &= ~undefined

        for part in self._solved_parts():
            own = request._replace(cotangents=request.cotangents[part.rows])
            for pair in part.pairs:
                with torch.inference_mode(), np.errstate(all="ignore"):
                    self._add_batch(pair, own, part.rows, is_left, total)
        for member in np.flatnonzero(is_left).tolist():
            own = request._replace(cotangents=request.cotangents[member])
            try:
                total.inputs[member], weights = single_gradient(self._single(member), own, self.tol)
            except Unsolvable as error:
                total.failures[member] = error.failure
            else:
                total.weights = total.weights + weights
        total.inputs = total.inputs[:, self._n_unknowns :]
        return total

    def _add_batch(self, pair: Pair, request: Request, rows: slice, is_left: Mask, total: Gradients) -> None:
        """Add the gradients of a pair's members, on halved windows if need be, and strike them from `is_left`."""
        # Picard's iteration fails on a window that is too long for a mode, so only then need the modes be found.
        checks_modes = 0 if pair.method.iteration is Newton else 1
        for halvings in range(HALVINGS + 2):
            pair = pair.of(is_left[rows])
            curves = pair.coarse
            if halvings == checks_modes and curves.present.any():
                curves = resolving_modes(curves)
            if not curves.present.any():
                return
            if halvings:
                curves = resolving_slopes(curves, self.tol) if halvings == 1 else curves.halved()
            if curves is not pair.coarse:
                pair = pair.solved_on(curves)
            coarse = self._adjoint(pair, pair.coarse, request, _COARSE_SHARE, None)
            fine = self._adjoint(pair, pair.fine, request, _FINE_SHARE, coarse)
            agree = np.abs(fine.gradient - coarse.gradient) <= AGREEMENT * self.tol * fine.scales
            passed = pair.fine.present & (agree & np.isfinite(fine.scales))[:, request.wanted].all(1)
            if request.pullback is not None and passed.any():
                both = _multipliers(pair.coarse, coarse, passed), _multipliers(pair.fine, fine, passed)
                weights = weights_gradient(request.pullback, *both, self.tol)
                if weights is None:
                    continue
                total.weights = total.weights + weights
            total.inputs[rows][passed] = fine.gradient[passed]
            is_left[rows] &= ~passed

    def _adjoint(self, pair: Pair, curves: Curves, request: Request, share: float, coarse: Adjoint | None) -> Adjoint:
        iteration = pair.method.on(curves.kernel)
        tolerance = share * min(self.tol, _LOOSEST)
        return batch_adjoint(iteration, curves, request.times, request.cotangents, tolerance, coarse)


def _multipliers(curves: Curves, adjoint: Adjoint, chosen: Mask) -> Multipliers:
    """Gather the nodes of the `chosen` members."""
    windows = np.flatnonzero(chosen[curves.members])
    jets = curves.jets[..., windows]
    known = curves.known(windows)
    columns = np.concatenate([jets, np.broadcast_to(known, (len(known), *jets.shape[1:]))])
    values = adjoint.multipliers[..., windows]
    return Multipliers(curves.kernel.equations.rates, *(part.reshape(len(part), -1).T for part in (columns, values)))
