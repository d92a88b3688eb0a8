"""The difference between a curve and something that claims to be the truth."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from symode.problem.system import Array

Trajectory = Callable[[Array], Array]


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


def compare(
    label: str, names: tuple[str, ...], ours: Trajectory, theirs: Trajectory, times: Array, blur: float = 0.0
) -> Comparison:
    """Measure `ours` against `theirs`, each variable relative to its largest magnitude.

    Two right curves place a jump at slightly different instants, and differ by the whole jump in between. With a
    `blur`, the error at a time is therefore the least of those at it and that far to either side.
    """
    with np.errstate(all="ignore"):
        truth = theirs(times)
        gaps = np.abs(ours(times) - truth)
        for shift in (-blur, blur) if blur else ():
            beside = np.clip(times + shift, times[0], times[-1])
            gaps = np.fmin(gaps, np.abs(ours(beside) - theirs(beside)))
        # A formula such as sin(x)/x has no value at a point where the solution has one.
        known = np.isfinite(truth)
        sizes = np.abs(truth).max(axis=1, keepdims=True, where=known, initial=0.0)
        errors = gaps / np.where(sizes > 0, sizes, sizes.max() or 1.0)
    errors = np.where(known | ~known.any(axis=1, keepdims=True), errors, 0.0)
    return Comparison(label, names, times, truth, np.where(np.isnan(errors), np.inf, errors))
