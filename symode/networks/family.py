"""One network of time and of the varied constants: a few curves of time, mixed by polynomials of the constants."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor

from symode.networks.network import Network, hold
from symode.networks.windows import Windows

# A stretch this small leaves an axis linear to the last digit.
UNSTRETCHED = 2.0**-60
# Members are evaluated in batches whose polynomials, about this many numbers, stay in the cache.
_BATCH_NUMBERS = 262_144
_LEAST_BATCH = 64


class Box(torch.nn.Module):
    """Coordinates in [0, 1] for constants in [`low`, `high`]; all three tensors are (varied,).

    Equal steps of a coordinate are 1 + `stretch` times as long at the high end as at the low one, so that the axis is
    logarithmic for a stretch of high / low - 1.
    """

    low: Tensor
    high: Tensor
    stretch: Tensor

    def __init__(self, low: Tensor, high: Tensor, stretch: Tensor) -> None:
        super().__init__()
        hold(self, low=low, high=high, stretch=stretch)

    def forward(self, constants: Tensor) -> Tensor:
        return torch.log1p(self.stretch * (constants - self.low) / (self.high - self.low)) / torch.log1p(self.stretch)

    def constants(self, coordinates: Tensor) -> Tensor:
        """Invert `forward`, exactly at the ends."""
        share = torch.expm1(coordinates * torch.log1p(self.stretch)) / self.stretch
        return torch.lerp(self.low, self.high, torch.where(coordinates < 1, share, 1.0))


class Polynomials(torch.nn.Module):
    """Products of one Newton polynomial for each axis, of the `degrees` (terms, varied).

    On each axis, the polynomial of degree k is 0 at the first k of the `knots` (count, varied) and 1 at the next.
    """

    knots: Tensor
    degrees: Tensor
    gains: Tensor

    def __init__(self, knots: Tensor, degrees: Tensor) -> None:
        super().__init__()
        knots = knots[: int(degrees.max()) + 1]
        earlier = knots.new_ones(len(knots), len(knots)).tril(-1).bool()
        # Distances on [0, 1] have a geometric mean of 1/4, so these products neither overflow nor vanish.
        peaks = torch.where(earlier, 4 * (knots.T[:, :, None] - knots.T[:, None]), 1.0).prod(2).T
        hold(self, knots=knots, degrees=degrees, gains=4 * peaks[:-1] / peaks[1:])

    def factors(self, coordinates: Tensor) -> Tensor:
        """Evaluate the polynomials of each axis: (members, varied) to (varied, degree + 1, members)."""
        steps = (coordinates.T[:, None] - self.knots.T[:, :-1, None]) * self.gains.T[..., None]
        return torch.cat([torch.ones_like(coordinates.T[:, None]), steps], 1).cumprod(1)

    def forward(self, coordinates: Tensor) -> Tensor:
        """Evaluate every term: (members, varied) to (members, terms)."""
        factors = self.factors(coordinates)
        products = factors[0].index_select(0, self.degrees[:, 0])
        for axis in range(1, len(factors)):
            products *= factors[axis].index_select(0, self.degrees[:, axis])
        return products.T


def growth_features(coordinates: Tensor) -> Tensor:
    """Return what the logarithm of a member's scale is linear in, (members, 2 varied)."""
    return torch.cat([coordinates, coordinates.square()], 1)


class Family(Network):
    """At coordinates x, a member is exp([x, x^2] `growth`) times the sum of the modes by polynomials(x) `mixing`.

    `modes` has rank times variables outputs, `mixing` is (terms, rank) and `growth` is (2 varied, variables). A member
    is thus itself a chain of tanh networks, whose output weights are smooth functions of the constants.

    `errors` (orders, variables) bounds the error of each derivative in time that the outputs need, relative to its
    largest magnitude in the member. It has no rows where that is not known.
    """

    mixing: Tensor
    growth: Tensor
    errors: Tensor

    def __init__(self, box: Box, polynomials: Polynomials, mixing: Tensor, growth: Tensor, modes: Windows) -> None:
        super().__init__()
        self.box = box
        self.polynomials = polynomials
        self.modes = modes
        self.grows = bool(growth.any())
        hold(self, mixing=mixing, growth=growth, errors=growth[:0])

    def _coordinates(self, constants: Tensor | None) -> Tensor:
        varied = self.box.low.shape[0]
        if constants is None or constants.dim() not in (1, 2) or constants.shape[-1] != varied:
            raise ValueError(f"a family needs its constants, as a tensor of shape ({varied},) or (n, {varied})")
        coordinates: Tensor = self.box(constants.reshape(-1, varied).to(torch.float64))
        return coordinates

    def forward(self, times: Tensor, constants: Tensor | None = None) -> Tensor:
        """Map (n, 1) or (n,) times to (n, variables). A member outside the box is NaN: polynomials run wild there."""
        values = super().forward(times, constants)
        assert constants is not None
        # The bounds are rounded as the constants are, so that a face of the box stays inside it in single precision.
        like = constants if constants.is_floating_point() else values
        inside = (constants >= self.box.low.to(like)) & (constants <= self.box.high.to(like))
        return values * torch.where(inside.all(-1, keepdim=True), 1.0, torch.nan)

    def _amplitudes(self, coordinates: Tensor) -> Tensor:
        """Return how much of each mode a member has, (members, rank)."""
        batch = max(_BATCH_NUMBERS // self.mixing.shape[0], _LEAST_BATCH)
        parts = [coordinates] if torch.compiler.is_compiling() else torch.split(coordinates, batch)
        # With members along the rows of memory, the product takes a third less time.
        return torch.cat([self.mixing.T @ self.polynomials(part).T for part in parts], 1).T

    def _modes(self, times: Tensor, order: int) -> Tensor:
        """Evaluate a derivative of the modes, (n, rank, variables)."""
        return torch.unflatten(self.modes.derivative(times, order), 1, (self.mixing.shape[1], self.growth.shape[1]))

    def derivative(self, times: Tensor, order: int = 0, constants: Tensor | None = None) -> Tensor:
        coordinates = self._coordinates(constants)
        values = (self._amplitudes(coordinates)[:, None] @ self._modes(times, order))[:, 0]
        return values * torch.exp(growth_features(coordinates) @ self.growth)

    def broadcast(self, times: Tensor, order: int, constants: Tensor) -> Tensor:
        """Evaluate at `times` (...) and `constants` (..., varied), which broadcast, as (..., variables)."""
        coordinates = self._coordinates(constants.reshape(-1, constants.shape[-1]))
        amplitudes = self._amplitudes(coordinates).reshape(*constants.shape[:-1], -1)
        scales = torch.exp(growth_features(coordinates) @ self.growth).reshape(*constants.shape[:-1], -1)
        modes = torch.unflatten(self._modes(times.flatten(), order), 0, times.shape)
        return torch.einsum("...r,...rv->...v", amplitudes, modes) * scales

    def members(self, times: Tensor, constants: Tensor, order: int = 0) -> Tensor:
        coordinates = self._coordinates(constants)
        values: Tensor = torch.tensordot(self._amplitudes(coordinates), self._modes(times, order).permute(1, 2, 0), 1)
        if self.grows:
            values = values * torch.exp(growth_features(coordinates) @ self.growth)[..., None]
        return values.transpose(1, 2)

    def sample_times(self) -> Tensor:
        return self.modes.sample_times()

    def tensors(self) -> dict[str, Tensor]:
        own = {"knots": self.polynomials.knots, "degrees": self.polynomials.degrees}
        return self.modes.tensors() | dict(self.box.named_buffers()) | own | dict(self.named_buffers(recurse=False))

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        low, high, stretch, knots, mixing, growth = (
            tensors[name].to(torch.float64) for name in ("low", "high", "stretch", "knots", "mixing", "growth")
        )
        degrees = tensors["degrees"].long()
        errors = tensors.get("errors", growth[:0]).to(torch.float64)
        modes = Windows.from_tensors(tensors)
        terms, rank = mixing.shape
        features, variables = growth.shape
        varied = len(low)
        axes = low.shape == high.shape == stretch.shape == knots.shape[1:] == (varied,) and features == 2 * varied
        sizes = degrees.shape == (terms, varied) and degrees.numel() and len(modes.orders) == rank * variables
        sizes = sizes and errors.shape[1:] == (variables,)
        if not (axes and sizes and 0 <= degrees.min() <= degrees.max() < len(knots)):
            raise ValueError("the family's tensors do not fit together")
        family = cls(Box(low, high, stretch), Polynomials(knots, degrees), mixing, growth, modes)
        hold(family, errors=errors)
        return family
