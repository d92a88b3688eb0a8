"""The solution of a problem whose infinite span is cut off at one horizon, with the tails that continue it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from symode.compiler.model import Model
from symode.compiler.source_map import Truncation, source_map_of
from symode.networks.tails import Tailed
from symode.networks.windows import Windows
from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.outcome import Trained
from symode.training.solve import Driver

# A variable is unbounded if the last doubling of the distance changes it by this share of its size, and by no less
# than the second share of what the doubling before did. A logarithm just passes.
_GROWING = 1e-3
_UNDIMINISHED = 0.95
# A power this near to a whole number is one, and one this near to zero is that of a logarithm.
_WHOLE = 1e-7
_LEAST_POWER = 1e-30
# Something happens where a variable is further from its limit than this share of its range.
_VISIBLE = 2e-3
# What is shown reaches this factor further or, if nothing happens, this many time scales.
_SHOWN_MARGIN = 1.2
_SHOWN_SCALES = 10.0


def truncation_of(model: Model) -> Truncation:
    """Return the truncation of a model that is known to have one."""
    truncation = source_map_of(model.system).truncation
    assert truncation is not None
    return truncation


def horizon_of(model: Model) -> float:
    """Return how far from its centre the model's span is cut off."""
    truncation = truncation_of(model)
    return abs(model.system.span[truncation.is_infinite[1]] - truncation.centre)


@dataclass(frozen=True, eq=False)
class Truncated:
    """What a `driver` found for a `model` that is cut off at a horizon."""

    model: Model
    driver: Driver
    trained: Trained

    @property
    def horizon(self) -> float:
        return horizon_of(self.model)

    @cached_property
    def times(self) -> Array:
        """Increasing times that resolve the curve."""
        resolving = self.trained.network.sample_times()
        assert resolving is not None
        return np.unique(np.clip([*self.trained.span, *to_numpy(resolving)], *self.trained.span))

    def __call__(self, times: Array, order: int = 0) -> Array:
        """Evaluate a derivative of the curve with its tails: (n,) times to (n, variables)."""
        return to_numpy(self.network.derivative(torch.as_tensor(times), order))

    @cached_property
    def network(self) -> Tailed:
        """The windows with their tails. What is `shown` is still all of the windows."""
        windows = self.trained.network
        assert isinstance(windows, Windows)
        truncation = truncation_of(self.model)
        joins = np.where(truncation.is_infinite, self.model.system.span, [-np.inf, np.inf])
        slopes, powers = np.stack([self._power_law(side) for side in (0, 1)], 1)
        parts = truncation.centre, joins, self.trained.span, slopes, powers
        return Tailed(windows, *(torch.tensor(part, dtype=torch.float64) for part in parts))

    def _power_law(self, side: int) -> Array:
        """Fit the slopes and powers (2, variables) of one tail, from the values at the last two doublings."""
        truncation = truncation_of(self.model)
        derivative = self.trained.network.derivative
        times = truncation.centre + (self.model.system.span[side] - truncation.centre) * np.array([0.25, 0.5, 1.0])
        before, last = np.diff(to_numpy(derivative(torch.as_tensor(times))), axis=0)
        sizes = self.trained.norm.scales(to_numpy(derivative(torch.as_tensor(self.times)).abs().amax(0)))
        ratios = last / before
        unbounded = (np.abs(last) > _GROWING * sizes) & (ratios > _UNDIMINISHED) & np.isfinite(ratios)
        unbounded &= truncation.is_infinite[side]

        powers = np.where(unbounded, np.log2(ratios), -1.0)
        powers = np.where(np.abs(powers - powers.round()) < _WHOLE, powers.round(), powers)
        powers = np.where(powers == 0, _LEAST_POWER, powers)
        slopes = -last * powers / np.expm1(-powers * np.log(2))
        return np.array([np.where(unbounded, slopes, 0.0), powers])

    def scales(self, times: Array) -> Array:
        """Return what errors at these increasing times are relative to, (n, variables).

        That is a variable's largest magnitude or, if it is unbounded, its largest on the way from the centre.
        """
        truncation = truncation_of(self.model)
        sizes = np.abs(self(times))
        middle = np.searchsorted(times, truncation.centre)
        so_far = np.vstack([np.maximum.accumulate(sizes[:middle][::-1])[::-1], np.maximum.accumulate(sizes[middle:])])
        near_centre = np.abs(times - truncation.centre) <= (truncation.scale or 0.0)
        so_far = np.maximum(so_far, sizes[near_centre].max(0, initial=0.0))
        unbounded = to_numpy(self.network.slopes).any(0)
        return self.trained.norm.scales(np.where(unbounded, so_far, sizes.max(0)))

    def shown_interval(self) -> tuple[float, float]:
        """Find where something happens: to a variable or, if it is unbounded, to its first derivative that is not."""
        truncation = truncation_of(self.model)
        offsets = self.times - truncation.centre
        span = list(self.model.system.span)
        for side in np.flatnonzero(truncation.is_infinite):
            orders = np.ceil(to_numpy(self.network.powers)[side] - _GROWING).clip(0).astype(int).tolist()
            derivatives = {order: self(self.times, order) for order in set(orders)}
            values = np.transpose([derivatives[order][:, variable] for variable, order in enumerate(orders)])
            sizes = np.abs(values).max(0)
            varies = (np.ptp(values, axis=0) > _VISIBLE**2 * sizes) & ~self.trained.norm.stays_at_zero(sizes)
            away = np.abs(values - values[-side]) > _VISIBLE * np.ptp(values, axis=0)
            direction = 2 * side - 1
            reach = (direction * offsets[(away & varies).any(1)]).max(initial=truncation.named_reach)
            reach = _SHOWN_MARGIN * reach or _SHOWN_SCALES * (truncation.scale or 1.0)
            span[side] = truncation.centre + direction * min(float(f"{reach:.2g}"), self.horizon)
        return span[0], span[1]
