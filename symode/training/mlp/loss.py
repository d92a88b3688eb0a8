"""The loss of a deep network at fixed points, as a sum of squared, weighted residuals.

A row is one expression at one time. Each row is a residual, but for the last ones in a boundary problem: those are
readings of the curve, which `BoundaryConditions` combines into one residual for each condition.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from symode.networks.deep import DeepNetwork
from symode.training.mlp.scales import Scales
from symode.training.mlp.terms import Terms

TERM_NAMES = ("data", "equation", "invariant")
DATA, EQUATION, INVARIANT = range(3)


@dataclass(frozen=True)
class Weighting:
    """How residuals add up to the loss."""

    # The weight of each term, in the order of TERM_NAMES.
    term_weights: tuple[float, float, float]
    # Whether each expression counts by its mean square, as in the usual PINN loss, or by its sum of squares.
    mean: bool = True
    # With scales, each residual is measured against what a change of the curve by its own size would do to it.
    scales: Scales | None = None
    # Invariants are imposed at one collocation point in this many.
    invariant_stride: int = 1
    # An invariant is flat near an equilibrium, where scaling would give it a huge weight. Its slope is therefore taken
    # as at least this share of its slope at the origin.
    min_slope: float = 1.0


class _Rows(NamedTuple):
    # (rows,): each row's time, as a position among the collocation points followed by the observations.
    point: Tensor
    # (rows,): its position in the flattened table of all expressions at all times.
    entry: Tensor
    # (rows,): the value that it should have.
    target: Tensor
    # (residuals,): each residual's expression, counted through equations, invariants, observed ones and conditions.
    expression: Tensor


class Loss:
    """The loss at the points `collocation`, as a function of the weights. The curve at `weights` fixes any scaling.

    Attributes:
        term: (residuals,) DATA, EQUATION or INVARIANT.
        factors: (residuals,) What each raw residual is multiplied by.
    """

    def __init__(
        self, terms: Terms, network: DeepNetwork, collocation: Tensor, weighting: Weighting, weights: Tensor
    ) -> None:
        self.terms = terms
        self.network = network
        self.collocation = collocation
        self.times = torch.cat([collocation, terms.observed_times])
        self.forward = network.at(self.times, terms.order)
        self.known_columns = terms.known_columns(self.times)
        self.rows = _rows(terms, len(collocation), weighting.invariant_stride)

        expression = self.rows.expression
        self.term = torch.where(expression < terms.equation_count, EQUATION, INVARIANT)
        self.term[expression >= terms.physics.count] = DATA
        # Each residual's share in the mean of its expression.
        self._share = 1 / expression.bincount()[expression].double()
        if weighting.scales:
            self._scaling = self._scaling_at(weights, weighting.scales, weighting.min_slope)
        else:
            self._scaling = torch.ones_like(self._share)
        self._term_weights = self._share.new_tensor(weighting.term_weights)
        share = self._share if weighting.mean else 1.0
        self.factors = self._scaling * (self._term_weights[self.term] * share).sqrt()

    def __call__(self, weights: Tensor) -> "Evaluation":
        return Evaluation(self, weights)

    def breakdown(self, evaluation: "Evaluation") -> dict[str, float]:
        """Return the mean square of each term that is present, before weighting, and the weighted total of those."""
        squares = (evaluation.raw * self._scaling).square() * self._share
        sums = torch.zeros_like(self._term_weights).index_add(0, self.term, squares)
        present = {TERM_NAMES[term]: float(sums[term]) for term in sorted(set(self.term.tolist()))}
        return present | {"total": float(sums @ self._term_weights)}

    def _scaling_at(self, weights: Tensor, scales: Scales, min_slope: float) -> Tensor:
        """Return one over each residual's typical change, or zero where it has none."""
        typical_jets = scales.of_jets(self.terms.order).flatten()
        changes = self(weights).changes(typical_jets)
        is_invariant = self.term == INVARIANT
        invariant = self.rows.expression[is_invariant] - self.terms.equation_count
        least = min_slope * (self.terms.initial_slopes @ typical_jets)[invariant]
        changes[is_invariant] = torch.where(least > 0, torch.maximum(changes[is_invariant], least), torch.inf)
        return (1 / changes).nan_to_num(0.0, 0.0)


class Evaluation:
    """The residuals of a loss at some weights, and their derivatives on demand. `raw` is before any weighting."""

    def __init__(self, loss: Loss, weights: Tensor) -> None:
        self.loss = loss
        self.weights = weights
        self._forward_pass = loss.forward(weights)
        terms = loss.terms
        count = len(loss.collocation)
        columns = torch.cat([*self._forward_pass.jets.unbind(), loss.known_columns], 1)
        parts = ((terms.physics, columns[:count]), (terms.observed, columns[count:]))
        table = torch.cat([block.table(x).flatten(0, 1) for block, x in parts if block.count and len(x)])
        table = table.index_select(0, loss.rows.entry)

        self.raw = table[:, 0] - loss.rows.target
        # (rows, jets)
        self._partials = table[:, 1:]
        # (conditions, readings): the derivatives of a boundary problem's conditions.
        self._by_readings: Tensor | None = None
        if terms.boundary:
            first_reading = -terms.boundary.reading_count
            conditions, self._by_readings = terms.boundary.linearise(self.raw[first_reading:])
            self.raw = torch.cat([self.raw[:first_reading], conditions])

    @cached_property
    def residuals(self) -> Tensor:
        return self.raw * self.loss.factors

    @cached_property
    def value(self) -> float:
        """The loss."""
        return float(self.residuals @ self.residuals)

    def gradient(self) -> Tensor:
        """Differentiate the loss by the weights, (weights,)."""
        by_rows = 2 * self.residuals * self.loss.factors
        if self._by_readings is not None:
            first_condition = -len(self._by_readings)
            by_rows = torch.cat([by_rows[:first_condition], by_rows[first_condition:] @ self._by_readings])
        by_jets = self._partials.new_zeros(len(self.loss.times), self._partials.shape[1])
        by_jets.index_add_(0, self.loss.rows.point, self._partials * by_rows[:, None])
        return self._forward_pass.gradient(self._cotangent(by_jets))

    def jacobian(self) -> Tensor:
        """Differentiate the residuals by the weights, (residuals, weights)."""
        factors = self.loss.factors[:, None]
        points = self.loss.rows.point
        if self._by_readings is None:
            return self._forward_pass.jacobian(self._cotangent(self._partials * factors), points)
        rows = self._forward_pass.jacobian(self._cotangent(self._partials), points)
        return _combine_readings(rows, self._by_readings).mul_(factors)

    def changes(self, typical_jets: Tensor) -> Tensor:
        """Bound the change of each raw residual when every jet changes by its typical size."""
        changes = self._partials.abs() @ typical_jets
        return changes if self._by_readings is None else _combine_readings(changes, self._by_readings.abs())

    def _cotangent(self, by_jets: Tensor) -> Tensor:
        """Rearrange (n, jets) as the network takes it, (orders, n, variables)."""
        return by_jets.reshape(len(by_jets), self.loss.terms.order + 1, -1).transpose(0, 1).contiguous()


def _rows(terms: Terms, point_count: int, invariant_stride: int) -> _Rows:
    """List the rows: the equations and invariants at each collocation point, and then the observations."""
    physics_count = terms.physics.count
    point = torch.arange(point_count).repeat_interleave(physics_count)
    expression = torch.arange(physics_count).repeat(point_count)
    kept = (expression < terms.equation_count) | (point % invariant_stride == 0)
    point = point[kept]
    expression = expression[kept]

    observation = torch.arange(len(terms.observed_times))
    observed_entry = point_count * physics_count + observation * terms.observed.count + terms.observed_expression
    entry = torch.cat([point * physics_count + expression, observed_entry])
    target = torch.cat([terms.observed_values.new_zeros(len(point)), terms.observed_values])
    expression = torch.cat([expression, physics_count + terms.observed_expression])
    if terms.boundary:
        conditions = physics_count + terms.observed.count + torch.arange(terms.boundary.block.count)
        expression = torch.cat([expression[: -terms.boundary.reading_count], conditions])
    return _Rows(torch.cat([point, point_count + observation]), entry, target, expression)


def _combine_readings(rows: Tensor, by_readings: Tensor) -> Tensor:
    """Replace the rows of a boundary problem's readings by those of its conditions."""
    count = by_readings.shape[1]
    return torch.cat([rows[:-count], by_readings @ rows[-count:]])
