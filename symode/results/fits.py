"""What a fit offers beyond its curves: their standard errors, the residuals, and the terms that it learned."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from symode.compiler.passes.terms import Layer
from symode.errors import ProblemError
from symode.networks.fitted import Fitted
from symode.results.arguments import inside, numbers, within
from symode.results.curve import Curve
from symode.results.report import Report
from symode.system.records import Array, Series

# A term is evaluated this share of its range beyond it, since the range itself comes from noisy data.
_MARGIN = 0.05


def _near(values: ArrayLike, ends: Array, name: str) -> Array:
    array, margin = numbers(values, name), _MARGIN * np.ptp(ends)
    within(array[~inside(array, (ends[0] - margin, ends[1] + margin))], tuple(ends), name, "visited range")
    return array


@dataclass(frozen=True, eq=False)
class LearnedTerm:
    """An unknown function as the fit found it. Call it with a number or an array for each argument."""

    name: str
    arguments: tuple[str, ...]
    # (arguments, 2): the values that the fitted curves visit up to the last observation.
    range: Array
    layer: Layer
    weights: Array
    # Times its transpose, the covariance of the weights.
    root: Array

    def _features(self, arguments: Sequence[ArrayLike]) -> Array:
        if len(arguments) != len(self.arguments):
            raise ProblemError(f"{self} takes {len(self.arguments)} argument(s), not {len(arguments)}.")
        triples = zip(arguments, self.range, self.arguments, strict=True)
        x = np.stack(np.broadcast_arrays(*(_near(v, ends, name) for v, ends, name in triples)), -1)
        return self.layer.features(x.reshape(-1, len(arguments))).reshape(*x.shape[:-1], self.layer.width)

    def __call__(self, *arguments: ArrayLike) -> Array:
        return self._features(arguments) @ self.weights

    def stderr(self, *arguments: ArrayLike) -> Array:
        return np.asarray(np.linalg.norm(self._features(arguments) @ self.root, axis=-1))

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(self.arguments)})"


def learned_terms(curve: Curve, report: Report) -> dict[str, LearnedTerm]:
    terms, first = {}, len(report.parameters)
    for name, entry in report.details.get("terms", {}).items():
        layer = Layer.read(entry["network"])
        own, first = slice(first, first + layer.width), first + layer.width
        root = covariance_root(curve)[own]
        terms[name] = LearnedTerm(
            name, tuple(entry["arguments"]), np.array(entry["range"], float), layer, curve.parameters[own], root
        )
    return terms


def covariance_root(curve: Curve) -> Array:
    if not isinstance(curve.network, Fitted):
        raise ProblemError("only a solution that was fitted to data has standard errors.")
    return curve.network.root.numpy(force=True)


def standard_errors(curve: Curve, expressions: Sequence[sp.Expr], times: Array) -> Array:
    """(expressions, times): what the uncertainty of the unknowns makes of each; NaN where that is not known."""
    from symode.training.fit.bands import curve_errors

    root = covariance_root(curve)
    if not (root.size and np.isfinite(root).all()):
        return np.full((len(expressions), len(times)), np.nan if root.size else 0.0)
    assert isinstance(curve.network, Fitted)
    own = curve.network.chain(curve.tensor(curve.parameters[len(root) :]))
    return curve_errors(curve.model, own, curve.parameters, root, expressions, times)


def residuals(
    curve: Curve, data: Sequence[Series], noise: Mapping[str, Any] | None
) -> Iterator[tuple[Series, Array, Array]]:
    """Each series with the times that the curve reaches, and there data minus curve; over the `noise`, if given."""
    for series in data:
        reached = inside(series.times, curve.span)
        predicted = curve.evaluate([series.expression], series.times[reached])[0]
        level: Array | float = 1.0
        if noise and series.noise is not None:
            level = series.noise[reached]
        elif noise:
            level = (noise["levels"][series.name] or np.nan) * (
                np.abs(predicted) if noise["model"] == "relative" else 1
            )
        with np.errstate(all="ignore"):
            yield series, series.times[reached], (series.values[reached] - predicted) / level
