"""The size of each variable and the rate at which the solution changes, guessed first and then read off the curve."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from symode.compiler.analysis.probes import stated_value
from symode.compiler.codegen.blocks import Block
from symode.compiler.model import Model
from symode.compiler.runtime.columns import known_columns
from symode.norm import ErrorNorm
from symode.training.mlp.terms import NO_PARAMETERS

# The equations are probed at this many times for forcing, and at one in `_EIGENVALUE_STRIDE` for their eigenvalues.
PROBE_COUNT = 1024
_EIGENVALUE_STRIDE = 128
# Rates are looked for down to the span halved this many times.
_HALVINGS = 16
# Forcing that varies by less than this share is constant.
_CONSTANT_SHARE = 1e-9


@dataclass(frozen=True)
class Scales:
    """The k-th derivative of a variable is typically its `size`, of (variables,), times `rate` to the power k."""

    size: Tensor
    rate: float

    @classmethod
    def guessed(cls, model: Model, times: Tensor, jets: Tensor) -> Self:
        """Guess from the equations, linearised about crude values (n, jets) at evenly spaced times."""
        layout = model.layout
        equations = Block(model.equations, model.columns, layout.jets.stop)
        highest, coupling = _linearised(model, equations, times, jets)
        if model.origin is None:
            few_couplings = coupling[_EIGENVALUE_STRIDE // 2 :: _EIGENVALUE_STRIDE]
            natural_rate = float(_spectral_radii(model, few_couplings).median())
        else:
            natural_rate = _rate_from_origin(model, equations, model.origin, jets[0])
        rate = max(_slowest_rate(model), natural_rate, _forcing_rate(times, highest))

        magnitudes = torch.cat([jets[:, layout.states], highest], 1).abs().mean(0).tolist()
        for symbol, value in filter(None, map(stated_value, model.conditions)):
            column = layout.column[symbol]
            magnitudes[column] = max(magnitudes[column], abs(float(value)))
        sizes = np.zeros(len(model.orders))
        for magnitude, variable, order in zip(magnitudes, layout.variable_of, layout.order_of.tolist(), strict=True):
            sizes[variable] = max(sizes[variable], magnitude / rate**order)
        return cls(times.new_tensor(ErrorNorm().scales(sizes)), rate)

    def updated(self, model: Model, jets: Tensor) -> "Scales":
        """Read the scales off a curve's jets, (orders, n, variables). Sizes never shrink, so noise cannot set one."""
        size = torch.maximum(self.size, jets[0].abs().amax(0))
        typical = jets.abs().mean(1) / size
        rates = [float(typical[order, i]) ** (1 / order) for i, order in enumerate(model.orders) if order]
        return Scales(size, max([_slowest_rate(model), *rates]))

    def of_jets(self, order: int) -> Tensor:
        """Return the typical size of each derivative up to `order`, (order + 1, variables)."""
        return self.size * self.rate ** torch.arange(order + 1, dtype=torch.float64)[:, None]


def _slowest_rate(model: Model) -> float:
    start, end = model.system.span
    return 1 / (end - start)


def _finite(values: Tensor) -> Tensor:
    return values.nan_to_num(0.0, 0.0, 0.0)


def _linearised(model: Model, equations: Block, times: Tensor, jets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the highest derivatives after one Newton step, and their dependence on the states (n, highest, states)."""
    layout = model.layout
    known = torch.stack(list(known_columns(model.system, times, NO_PARAMETERS).values()), 1)
    residuals, partials = map(_finite, equations.linearise(torch.cat([jets, known], 1)))
    inverse = torch.linalg.pinv(partials[..., layout.highest])
    highest = jets[:, layout.highest] - (inverse @ residuals[..., None])[..., 0]
    return highest, -(inverse @ partials[..., layout.states])


def _spectral_radii(model: Model, coupling: Tensor) -> Tensor:
    """Return the spectral radius of the linearised equations in first-order form, at each of n points."""
    if not model.states:
        return coupling.new_zeros(len(coupling))
    identity = torch.eye(len(model.states), dtype=torch.float64).expand(len(coupling), -1, -1)
    companion = _finite(torch.cat([identity, coupling], 1)[:, model.layout.rates.tolist()])
    radii: Tensor = torch.linalg.eigvals(companion).abs().amax(1)
    return radii


def _rate_from_origin(model: Model, equations: Block, origin: float, initial: Tensor) -> float:
    """Find the rate along the initial tangent, at about the distance in which it turns the solution by a radian.

    At the origin itself, as for y'' + y^3 = 0 from y = 0, the equations may show no rate at all.
    """
    layout = model.layout
    farthest = max((end - origin for end in model.system.span), key=abs)
    offsets = farthest * 2.0 ** -torch.arange(_HALVINGS, -1, -1, dtype=torch.float64)
    jets = initial.repeat(len(offsets), 1)
    jets[:, layout.states] += offsets[:, None] * initial[layout.rates.tolist()]
    _, coupling = _linearised(model, equations, origin + offsets, jets)
    return float(torch.minimum(_spectral_radii(model, coupling), 1 / offsets.abs()).max())


def _forcing_rate(times: Tensor, forcing: Tensor) -> float:
    """Measure how fast values (n, variables) vary: ω for a sine."""
    spread = (forcing - forcing.mean(0)).abs().mean(0)
    varies = spread > _CONSTANT_SHARE * forcing.abs().amax(0)
    rates = forcing.diff(dim=0).abs().mean(0) / (times[1] - times[0]) / spread
    return float(torch.where(varies, rates, 0.0).max())
