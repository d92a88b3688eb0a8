"""The expressions in a deep network's loss, lowered once: what must vanish everywhere, and what is observed."""

from collections.abc import Mapping, Sequence

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from symode.compiler.codegen.blocks import Block
from symode.compiler.model import Model
from symode.compiler.runtime.columns import known_columns
from symode.system.records import Array, Condition, Series, System, jet

# Gauss-Legendre nodes for an integral in a condition: enough for any curve that a network of this size can take.
_NODES = 128
NO_PARAMETERS: Array = np.zeros(0)


class Boundary:
    """Conditions that join several times. Each is a function of samples, and each sample a sum of readings."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        samples = list(dict.fromkeys(sample for condition in conditions for sample in condition.samples))
        self.block = Block(
            [condition.expression for condition in conditions], [s.symbol for s in samples], len(samples)
        )
        self.readings: list[Series] = []
        rules = []
        for sample in samples:
            times, weights = np.array([sample.start]), np.ones(1)
            if sample.end is not None:
                nodes, weights = np.polynomial.legendre.leggauss(_NODES)
                half = (sample.end - sample.start) / 2
                times, weights = sample.start + half * (1 + nodes), half * weights
            self.readings.append(Series("", sample.expression, times, np.zeros_like(times)))
            rules.append(torch.tensor(weights)[None])
        self.quadrature = torch.block_diag(*rules)  # type: ignore[no-untyped-call]
        self.count: int = self.quadrature.shape[1]

    def linearise(self, readings: Tensor) -> tuple[Tensor, Tensor]:
        """The residuals of the conditions, and their derivatives by the readings: (conditions, readings)."""
        values, partials = self.block.linearise((self.quadrature @ readings)[None])
        return values[0], partials[0] @ self.quadrature


class Terms:
    """`physics` holds the equations and then the invariants, each less its value; `observed` the data's expressions.

    Observation i says that expression `which[i]` has the value `targets[i]` at `times[i]`. The readings of the
    boundary conditions come last among them. Partial derivatives are by the jets, order by order.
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
        self.system: System = model.system
        self.equations, self.invariants = len(equations), len(invariants)
        self.boundary = Boundary(conditions) if conditions else None
        series = [*data, *(self.boundary.readings if self.boundary else ())]
        expressions = {expression: i for i, expression in enumerate(dict.fromkeys(s.expression for s in series))}

        used = set().union(*(e.free_symbols for e in (*equations, *invariants, *expressions)))
        self.order = max((symbol.name.count("'") for symbol in used), default=0)
        jets = [jet(name, k) for k in range(self.order + 1) for name in self.system.variables]
        columns = [*jets, self.system.time, *(measured.symbol for measured in self.system.inputs)]
        self.physics = Block([*equations, *invariants], columns, len(jets))
        self.observed = Block(list(expressions), columns, len(jets))

        # The sizes of the invariants' partial derivatives at the origin, (invariants, jets).
        self.initial_slopes = torch.zeros(0, len(jets), dtype=torch.float64)
        if invariants and initial:
            at_origin = torch.tensor(
                [[*(initial.get(symbol, 0.0) for symbol in jets), model.origin]], dtype=torch.float64
            )
            x = torch.cat([at_origin[:, :-1], self.known(at_origin[:, -1])], 1)
            self.initial_slopes = Block(invariants, columns, len(jets)).linearise(x)[1][0].abs()

        self.times = torch.tensor(np.concatenate([[], *(s.times for s in series)]))
        self.targets = torch.tensor(np.concatenate([[], *(s.values for s in series)]))
        self.which = torch.tensor([expressions[s.expression] for s in series for _ in s.times], dtype=torch.int64)

    def known(self, times: Tensor) -> Tensor:
        """The columns after the jets, (n, 1 + measured inputs)."""
        return torch.stack(list(known_columns(self.system, times, NO_PARAMETERS).values()), 1)

    @staticmethod
    def columns(jets: Tensor, known: Tensor) -> Tensor:
        """The arguments of the blocks, from (orders, n, variables) jets."""
        return torch.cat([*jets.unbind(), known], 1)
