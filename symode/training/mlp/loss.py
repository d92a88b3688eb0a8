"""The loss of a deep network at fixed points, as a sum of squared, weighted residuals."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from symode.networks.deep import DeepNetwork, Sweeper
from symode.training.mlp.scales import Scales
from symode.training.mlp.terms import Terms

NAMES = ("data", "equation", "invariant")
DATA, EQUATION, INVARIANT = range(3)


@dataclass(frozen=True)
class Weighting:
    """How residuals add up to the loss."""

    # The weight of each term, in the order of NAMES.
    weights: tuple[float, float, float]
    # Whether each expression counts by its mean square, as in the usual PINN loss, or by its sum of squares.
    mean: bool = True
    # With scales, each residual is measured against what a change of the curve by its own size would do to it.
    scales: Scales | None = None
    # Invariants are imposed at one collocation point in this many.
    invariant_stride: int = 1
    # An invariant is flat near an equilibrium, where scaling would give it a huge weight. Its slope is therefore taken
    # as at least this share of its slope at the origin.
    least_slope: float = 1.0


def _rows(terms: Terms, n: int, invariant_stride: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The point, entry and target of each row, for n collocation points, and the expression of each residual.

    Rows and residuals differ only at the end, where a boundary's readings are joined into its conditions.
    """
    count, observation = terms.physics.count, torch.arange(len(terms.times))
    point, expression = torch.arange(n).repeat_interleave(count), torch.arange(count).repeat(n)
    kept = (expression < terms.equations) | (point % invariant_stride == 0)
    point, expression = point[kept], expression[kept]
    entry = torch.cat([point * count + expression, n * count + observation * terms.observed.count + terms.which])
    target = torch.cat([terms.targets.new_zeros(len(point)), terms.targets])
    expression = torch.cat([expression, count + terms.which])
    if terms.boundary:
        joined = count + terms.observed.count + torch.arange(terms.boundary.block.count)
        expression = torch.cat([expression[: -terms.boundary.count], joined])
    return torch.cat([point, n + observation]), entry, target, expression


class Loss:
    """One row for each expression at each of its points. Any scaling is fixed by the curve at `weights`."""

    def __init__(
        self, terms: Terms, network: DeepNetwork, collocation: Tensor, weighting: Weighting, weights: Tensor
    ) -> None:
        self.terms, self.network, self.collocation = terms, network, collocation
        self.times = torch.cat([collocation, terms.times])
        self.sweep, self.known = network.at(self.times, terms.order), terms.known(self.times)

        # For each row: its time, its place among all expressions at all times, and the value that it should have.
        self.point, self.entry, self.target, expression = _rows(terms, len(collocation), weighting.invariant_stride)
        # For each residual: its term, its share of its expression's mean, and its scaling.
        self.term = torch.where(expression < terms.equations, EQUATION, INVARIANT)
        self.term[expression >= terms.physics.count] = DATA
        self._share = 1 / expression.bincount()[expression].double()
        self._unit = torch.ones_like(self._share)
        if weighting.scales:
            typical = weighting.scales.of_jets(terms.order).flatten()
            sizes, held = self(weights).sizes(typical), self.term == INVARIANT
            least = weighting.least_slope * (terms.initial_slopes @ typical)[expression[held] - terms.equations]
            sizes[held] = torch.where(least > 0, torch.maximum(sizes[held], least), torch.inf)
            self._unit = (1 / sizes).nan_to_num(0.0, 0.0)
        self._weights = self._share.new_tensor(weighting.weights)
        self.weight = self._unit * (self._weights[self.term] * (self._share if weighting.mean else 1.0)).sqrt()

    def __call__(self, weights: Tensor) -> "Evaluation":
        return Evaluation(self, weights)

    @cached_property
    def row_sweep(self) -> Sweeper:
        """The network with a point of its own for each row."""
        return self.network.at(self.times[self.point], self.terms.order)

    def breakdown(self, evaluation: "Evaluation") -> dict[str, float]:
        """The mean square of each term that is present, before weighting, and the weighted total of those."""
        squares = (evaluation.raw * self._unit).square() * self._share
        sums = torch.zeros_like(self._weights).index_add(0, self.term, squares)
        present = {NAMES[term]: float(sums[term]) for term in sorted(set(self.term.tolist()))}
        return present | {"total": float(sums @ self._weights)}


class Evaluation:
    """The residuals of a loss at some weights, and their derivatives on demand."""

    def __init__(self, loss: Loss, weights: Tensor) -> None:
        self.loss, self.weights = loss, weights
        terms, n = loss.terms, len(loss.collocation)
        self.sweep = loss.sweep(weights)
        self.columns = terms.columns(self.sweep.jets, loss.known)
        parts = ((terms.physics, self.columns[:n]), (terms.observed, self.columns[n:]))
        table = torch.cat([block.table(x).flatten(0, 1) for block, x in parts if block.count and len(x)])
        table = table.index_select(0, loss.entry)
        # (rows,) and (rows, jets)
        self.raw, self.partials = table[:, 0] - loss.target, table[:, 1:]
        self.mixing: Tensor | None = None
        if terms.boundary:
            conditions, self.mixing = terms.boundary.linearise(self.raw[-terms.boundary.count :])
            self.raw = torch.cat([self.raw[: -terms.boundary.count], conditions])

    @cached_property
    def residuals(self) -> Tensor:
        return self.raw * self.loss.weight

    @cached_property
    def value(self) -> float:
        return float(self.residuals @ self.residuals)

    def _cotangent(self, by_jets: Tensor) -> Tensor:
        """(n, jets) as the network takes it, (orders, n, variables)."""
        return by_jets.reshape(len(by_jets), self.loss.terms.order + 1, -1).transpose(0, 1)

    def gradient(self) -> Tensor:
        """Of `value`, by the weights."""
        by_row = 2 * self.residuals * self.loss.weight
        if self.mixing is not None:
            by_row = torch.cat([by_row[: -len(self.mixing)], by_row[-len(self.mixing) :] @ self.mixing])
        by_jets = self.partials.new_zeros(len(self.columns), self.partials.shape[1])
        by_jets.index_add_(0, self.loss.point, self.partials * by_row[:, None])
        return self.sweep.gradient(self._cotangent(by_jets).contiguous())

    def jacobian(self) -> Tensor:
        """Of `residuals`, by the weights: (residuals, weights)."""
        rows = self.loss.row_sweep(self.weights).jacobian(self._cotangent(self.partials).contiguous())
        return (rows if self.mixing is None else _join(rows, self.mixing)).mul_(self.loss.weight[:, None])

    def sizes(self, typical: Tensor) -> Tensor:
        """How much each residual changes when every jet changes by its typical size."""
        sizes = self.partials.abs() @ typical
        return sizes if self.mixing is None else _join(sizes, self.mixing.abs())


def _join(rows: Tensor, mixing: Tensor) -> Tensor:
    """Replaces the rows of the boundary's readings by those of its conditions."""
    readings = mixing.shape[1]
    return torch.cat([rows[:-readings], mixing @ rows[-readings:]])
