"""The size of each variable and the rate at which the solution changes, guessed first and then read off the curve."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from symode.compiler.analysis.probes import stated_value
from symode.compiler.codegen.blocks import Block
from symode.compiler.model import Model
from symode.compiler.runtime.columns import known_columns
from symode.system.records import jet
from symode.training.mlp.terms import NO_PARAMETERS

# The equations are probed at this many times for forcing, and at every _SPARSE-th of them for their eigenvalues.
PROBES = 1024
_SPARSE = 128
# Rates are looked for down to the span halved this many times.
_HALVINGS = 16
# Values that differ by less than this share are constant.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Scales:
    """The k-th derivative of a variable is typically its `size` times `rate` to the power k."""

    size: Tensor
    rate: float

    def of_jets(self, order: int) -> Tensor:
        """(order + 1, variables)"""
        return self.size * self.rate ** torch.arange(order + 1, dtype=torch.float64)[:, None]

    def updated(self, model: Model, jets: Tensor) -> "Scales":
        """The scales of a curve with these (orders, n, variables) jets. Sizes never shrink, so noise cannot set one."""
        size = torch.maximum(self.size, jets[0].abs().amax(0))
        typical = jets.abs().mean(1) / size
        rates = [float(typical[order, i]) ** (1 / order) for i, order in enumerate(model.orders) if order]
        return Scales(size, max([_slowest(model), *rates]))

    @classmethod
    def guessed(cls, model: Model, times: Tensor, values: Tensor) -> Self:
        """From the equations, linearised about crude values of `model.jets` at evenly spaced times: (n, jets)."""
        block = Block(model.equations, model.columns, len(model.jets))
        highest, coupling = _linearised(model, block, times, values)
        if model.origin is None:
            natural = float(_spectral_radii(model, coupling[_SPARSE // 2 :: _SPARSE]).median())
        else:
            natural = _rate_from_origin(model, block, model.origin, values[0])
        rate = max(_slowest(model), natural, _forcing_rate(times, highest))

        typical = torch.cat([values[:, : len(model.states)], highest], 1).abs().mean(0)
        magnitudes = dict(zip(model.jets, typical.tolist(), strict=True))
        for symbol, value in filter(None, map(stated_value, model.conditions)):
            magnitudes[symbol] = max(magnitudes.get(symbol, 0.0), abs(float(value)))
        pairs = zip(model.system.variables, model.orders, strict=True)
        sizes = [max(magnitudes[jet(name, k)] / rate**k for k in range(order + 1)) for name, order in pairs]
        return cls(times.new_tensor([size or max(sizes) or 1.0 for size in sizes]), rate)


def _slowest(model: Model) -> float:
    start, end = model.system.span
    return 1 / (end - start)


def _finite(values: Tensor) -> Tensor:
    return values.nan_to_num(0.0, 0.0, 0.0)


def _linearised(model: Model, equations: Block, times: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The highest derivatives after one Newton step, and their (n, highest, states) dependence on the states."""
    known = known_columns(model.system, times, NO_PARAMETERS)
    residuals, partials = map(
        _finite, equations.linearise(torch.cat([values, torch.stack(list(known.values()), 1)], 1))
    )
    states = len(model.states)
    inverse = torch.linalg.pinv(partials[..., states:])
    return values[:, states:] - (inverse @ residuals[..., None])[..., 0], -(inverse @ partials[..., :states])


def _successors(model: Model) -> list[int]:
    """For each state, the position of its derivative among `model.jets`."""
    pairs = zip(model.system.variables, model.orders, strict=True)
    return [model.jets.index(jet(name, k + 1)) for name, order in pairs for k in range(order)]


def _spectral_radii(model: Model, coupling: Tensor) -> Tensor:
    """Of the first-order form of the linearised equations, at each of n points."""
    if not model.states:
        return coupling.new_zeros(len(coupling))
    identity = torch.eye(len(model.states), dtype=torch.float64).expand(len(coupling), -1, -1)
    companion = _finite(torch.cat([identity, coupling], 1)[:, _successors(model)])
    radii: Tensor = torch.linalg.eigvals(companion).abs().amax(1)
    return radii


def _rate_from_origin(model: Model, equations: Block, origin: float, initial: Tensor) -> float:
    """The rate along the initial tangent, at about the distance that it makes a radian of.

    At the origin itself, as for y'' + y^3 = 0 from y = 0, the equations may show no rate at all.
    """
    far = max((end - origin for end in model.system.span), key=abs)
    offsets = far * 2.0 ** -torch.arange(_HALVINGS, -1, -1, dtype=torch.float64)
    values = initial.repeat(len(offsets), 1)
    values[:, : len(model.states)] += offsets[:, None] * initial[_successors(model)]
    radii = _spectral_radii(model, _linearised(model, equations, origin + offsets, values)[1])
    rates = torch.minimum(radii, 1 / offsets.abs())
    return float(rates.max())


def _forcing_rate(times: Tensor, forcing: Tensor) -> float:
    """How fast (n, variables) values vary: ω for a sine."""
    spread = (forcing - forcing.mean(0)).abs().mean(0)
    varies = spread > _ROUNDING * forcing.abs().amax(0)
    rates = forcing.diff(dim=0).abs().mean(0) / (times[1] - times[0]) / spread
    return float(torch.where(varies, rates, 0.0).max())
