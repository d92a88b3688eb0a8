"""The difference between a curve and something that claims to be the truth."""

from dataclasses import dataclass

import numpy as np

from symode.system.records import Array


@dataclass(frozen=True, eq=False)
class Comparison:
    """`truth` and the relative `errors` are (names, times); `label` says where the truth comes from."""

    label: str
    names: tuple[str, ...]
    times: Array
    truth: Array
    errors: Array

    @property
    def error(self) -> float:
        return float(self.errors.max())

    def agrees_until(self, bound: float, origin: float) -> tuple[float, float] | None:
        """The interval around `origin` on which every error is within the bound."""
        wrong = self.times[self.errors.max(axis=0) > bound]
        low, high = wrong[wrong <= origin].max(initial=-np.inf), wrong[wrong >= origin].min(initial=np.inf)
        right = self.times[(self.times > low) & (self.times < high)]
        return (float(right[0]), float(right[-1])) if len(right) > 1 else None
