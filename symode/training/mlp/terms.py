"""The expressions in a deep network's loss, lowered once: what must vanish everywhere, and what is observed."""

from collections.abc import Mapping, Sequence

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from symode.compiler.codegen.blocks import Block
from symode.compiler.model import Model
from symode.compiler.runtime.columns import known_columns
from symode.system.calculus import split_jet
from symode.system.records import Array, Condition, Sample, Series, jet

# Gauss-Legendre nodes for an integral in a condition: enough for any curve that a network of this size can take.
_QUADRATURE_NODES = 128
NO_PARAMETERS: Array = np.zeros(0)


class BoundaryConditions:
    """Conditions that join several times. Each is a function of samples, and each sample a weighted sum of readings.

    A reading is the value of an expression at one time: a sample at a point has one, and an integral has many.
    """

    def __init__(self, conditions: Sequence[Condition]) -> None:
        samples = list(dict.fromkeys(sample for condition in conditions for sample in condition.samples))
        symbols = [sample.symbol for sample in samples]
        self.block = Block([condition.expression for condition in conditions], symbols, len(symbols))
        self.readings: list[Series] = []
        rules = []
        for sample in samples:
            times, weights = _quadrature_rule(sample)
            self.readings.append(Series("", sample.expression, times, np.zeros_like(times)))
            rules.append(torch.tensor(weights)[None])
        # (samples, readings)
        self._quadrature = torch.block_diag(*rules)  # type: ignore[no-untyped-call]
        self.reading_count: int = self._quadrature.shape[1]

    def linearise(self, readings: Tensor) -> tuple[Tensor, Tensor]:
        """Return the residuals of the conditions, and their derivatives by the readings, (conditions, readings)."""
        values, partials = self.block.linearise((self._quadrature @ readings)[None])
        return values[0], partials[0] @ self._quadrature


class Terms:
    """The blocks of a loss.

    A network gives every variable's derivatives up to one `order`, and data may observe higher ones than the equations
    hold. So the columns are not the model's: they are the jets order by order, and then the known columns.

    Attributes:
        physics: The equations, of which there are `equation_count`, and then the invariants, each less its value.
        observed: The distinct expressions that data and boundary conditions read.
        observed_expression, observed_times, observed_values: (observations,) Which of those has what value when. The
            readings of the boundary conditions come last.
        initial_slopes: (invariants, jets) The sizes of the invariants' partial derivatives at the origin.
    """

    def __init__(
        self,
        model: Model,
        equations: Sequence[sp.Expr] = (),
        invariants: Sequence[sp.Expr] = (),
        data: Sequence[Series] = (),
        conditions: Sequence[Condition] = (),
        initial: Mapping[sp.Symbol, float] | None = None,
    ) -> None:
        self._system = model.system
        self.equation_count = len(equations)
        self.boundary = BoundaryConditions(conditions) if conditions else None
        all_series = [*data, *(self.boundary.readings if self.boundary else ())]
        observed = list(dict.fromkeys(series.expression for series in all_series))

        symbols = set().union(*(expression.free_symbols for expression in (*equations, *invariants, *observed)))
        self.order = max((split_jet(symbol)[1] for symbol in symbols), default=0)
        jets = [jet(name, order) for order in range(self.order + 1) for name in model.system.variables]
        columns = [*jets, *model.columns[model.layout.known]]
        self.physics = Block([*equations, *invariants], columns, len(jets))
        self.observed = Block(observed, columns, len(jets))

        self.initial_slopes = torch.zeros(0, len(jets), dtype=torch.float64)
        if invariants and initial:
            initial_jets = torch.tensor([[initial.get(symbol, 0.0) for symbol in jets]], dtype=torch.float64)
            x = torch.cat([initial_jets, self.known_columns(initial_jets.new_tensor([model.origin]))], 1)
            self.initial_slopes = Block(invariants, columns, len(jets)).linearise(x)[1][0].abs()

        positions = [observed.index(series.expression) for series in all_series]
        counts = [len(series.times) for series in all_series]
        self.observed_expression = torch.tensor(np.repeat(positions, counts), dtype=torch.int64)
        self.observed_times = torch.tensor(np.concatenate([[], *(series.times for series in all_series)]))
        self.observed_values = torch.tensor(np.concatenate([[], *(series.values for series in all_series)]))

    def known_columns(self, times: Tensor) -> Tensor:
        """Return the columns after the jets, (n, 1 + measured inputs)."""
        return torch.stack(list(known_columns(self._system, times, NO_PARAMETERS).values()), 1)


def _quadrature_rule(sample: Sample) -> tuple[Array, Array]:
    """Return the times and the weights of the readings that make up a sample."""
    if sample.end is None:
        return np.array([sample.start]), np.ones(1)
    nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_NODES)
    half_width = (sample.end - sample.start) / 2
    return sample.start + half_width * (1 + nodes), half_width * weights
