"""The unknown functions that a fit learned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from symode.compiler.passes.registry import rewrite
from symode.compiler.passes.terms import Layer, applications
from symode.compiler.source_map import source_map_of
from symode.errors import ProblemError
from symode.language.problem import Problem
from symode.options import Options
from symode.results.arguments import inside, numbers, within
from symode.results.curve import Curve
from symode.results.fits import covariance_root, fitted_unknowns
from symode.results.members import member_grid
from symode.results.report import Report
from symode.system.records import Array, System

if TYPE_CHECKING:
    from symode.training.fit.terms.formulas import Formulas

# A term is evaluated this share of its range beyond it, since the range itself comes from noisy data.
_MARGIN = 0.05


def _with_margin(ends: Array) -> tuple[float, float]:
    margin = _MARGIN * np.ptp(ends)
    return ends[0] - margin, ends[1] + margin


def _near(values: ArrayLike, ends: Array, name: str) -> Array:
    """Return the values of an argument as an array, if they are in or near its visited range."""
    array = numbers(values, name)
    within(array[~inside(array, _with_margin(ends))], tuple(ends), name, "visited range")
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
    _find_formulas: Callable[[], "Formulas | None"] = field(repr=False)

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

    def formula(self) -> sp.Expr:
        """Find the simplest expression that fits the data as well as the network does, with its constants refitted.

        Raises ProblemError if there is none.
        """
        found = self._find_formulas()
        if found is None or not found.fits:
            closest = "" if found is None else f" The closest is {found.expressions[self.name].evalf(4)}."
            raise ProblemError(f"no formula for {self} fits the data as well as the network does.{closest}")
        return found.expressions[self.name]

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(self.arguments)})"


def learned_terms(curve: Curve, report: Report, problem: Problem | None = None) -> dict[str, LearnedTerm]:
    """Rebuild the learned functions from a report, by name. Only with the `problem` can they find formulas."""
    terms = {}
    formulas = cache(lambda: _formulas(problem, curve, report))
    entries = report.details.get("terms", {})
    layers = [Layer.read(entry["network"]) for entry in entries.values()]
    first = len(curve.system.unknowns) - sum(layer.width for layer in layers)
    for (name, entry), layer in zip(entries.items(), layers, strict=True):
        own = slice(first, first + layer.width)
        first = own.stop
        root = covariance_root(curve)[own]
        terms[name] = LearnedTerm(
            name,
            tuple(entry["arguments"]),
            np.array(entry["range"], float),
            layer,
            curve.parameters[own],
            root,
            formulas,
        )
    return terms


def _with_functions(problem: Problem, curve: Curve) -> System:
    """Return the system that was solved, before networks took the place of its unknown functions."""
    return rewrite(problem.system, source_map_of(curve.model.system).passes)


def _formulas(problem: Problem | None, curve: Curve, report: Report) -> "Formulas | None":
    from symode.training.fit import formulas_at

    if problem is None or report.details.get("prediction"):
        raise ProblemError("a formula is chosen by the data. Ask the fit for it, and not its prediction.")
    layers = [Layer.read(entry["network"]) for entry in report.details["terms"].values()]
    options = Options(tol=report.tol, noise=report.details["noise"]["model"])
    freedom = report.details["degrees_of_freedom"]
    return formulas_at(
        _with_functions(problem, curve), curve.model, fitted_unknowns(curve)[1], layers, freedom, options
    )


def beyond_learned_ranges(problem: Problem, curve: Curve, report: Report) -> list[str]:
    """Warn of each argument that a prediction takes beyond the range in which its function was learned."""
    entries = report.details.get("terms", {})
    if not entries or curve.is_empty:
        return []
    system = _with_functions(problem, curve)
    functions = [term.function for term in system.unknown_terms]
    members = [curve.member(row) for row in member_grid(curve.system, None)]
    warnings = []
    for function in functions:
        for call in applications(system, function):
            for argument, ends in zip(call.args, np.array(entries[str(function)]["range"]), strict=True):
                if argument.has(*functions):
                    continue
                values = np.concatenate([member.evaluate([argument], member.times())[0] for member in members])
                if not inside(values, _with_margin(ends)).all():
                    warnings.append(
                        f"{function} was learned for {argument} in [{ends[0]:.4g}, {ends[1]:.4g}], and this prediction "
                        f"takes it to [{values.min():.4g}, {values.max():.4g}], where the data say nothing of it."
                    )
    return warnings
