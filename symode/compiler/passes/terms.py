"""Unknown functions as small tanh networks, whose output weights become unknown constants of the system."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import sympy as sp

from symode.system.records import Array, Parameter, System, UnknownTerm
from symode.system.traversal import map_expressions


class Layer(NamedTuple):
    """f(x) = weights · (1, x - centre, tanh(slopes (x - centre) + offsets)), with `slopes` (neurons, arguments).

    With an empty `centre` it is a constant.
    """

    centre: Array
    slopes: Array
    offsets: Array

    @classmethod
    def read(cls, entry: Mapping[str, Any]) -> Self:
        """Read a layer from its entry in a report."""
        centre, slopes, offsets = (np.array(entry[name], float) for name in cls._fields)
        return cls(centre, slopes.reshape(len(offsets), len(centre)), offsets)

    @property
    def width(self) -> int:
        """The number of weights."""
        return 1 + len(self.centre) + len(self.offsets)

    def features(self, x: Array) -> Array:
        """Evaluate what the weights multiply: (points, arguments) to (points, width)."""
        shifted = x - self.centre
        return np.column_stack([np.ones(len(x)), shifted, np.tanh(shifted @ self.slopes.T + self.offsets)])

    def formula(self, weights: Sequence[sp.Expr], *arguments: sp.Expr) -> sp.Expr:
        """Write the network as an expression."""
        shifted = [argument - float(centre) for argument, centre in zip(arguments, self.centre, strict=False)]
        inputs = (sp.Add(*(a * x for a, x in zip(row, shifted, strict=True))) for row in self.slopes.tolist())
        neurons = [sp.tanh(x + offset, evaluate=False) for x, offset in zip(inputs, self.offsets.tolist(), strict=True)]
        return sp.Add(*(weight * feature for weight, feature in zip(weights, [1, *shifted, *neurons], strict=True)))


def applications(system: System, function: sp.FunctionClass) -> list[sp.Expr]:
    """Return each distinct call of an unknown function in the equations or in what is observed."""
    equations = [equation.expression for equation in system.equations]
    observed = [series.expression for experiment in system.experiments for series in experiment.series]
    return sorted(sp.Tuple(*equations, *observed).atoms(function), key=str)


def _replaced(system: System, term: UnknownTerm, body: Callable[..., sp.Expr]) -> System:
    """Write `body` of the arguments for every call of an unknown function."""

    def substituted(node: sp.Basic) -> sp.Basic:
        if not node.has(term.function):
            return node
        node = node.replace(term.function, lambda *arguments: body(*arguments))
        return node.doit() if node.has(sp.Derivative) else node

    return map_expressions(system, substituted)


def _with_layer(system: System, term: UnknownTerm, layer: Layer) -> System:
    # The brackets keep the names apart from any that a user can write.
    weights = [sp.Symbol(f"[{term.function} {k}]", real=True) for k in range(layer.width)]
    unknowns = (*system.unknowns, *(Parameter(weight, term.place) for weight in weights))
    return replace(_replaced(system, term, partial(layer.formula, weights)), unknowns=unknowns)


def with_layers(system: System, layers: Sequence[Layer]) -> System:
    """Put a network in place of each unknown function. Their weights follow the other unknowns, in this order."""
    for term, layer in zip(system.unknown_terms, layers, strict=True):
        system = _with_layer(system, term, layer)
    return replace(system, unknown_terms=())


def with_formulas(system: System, formulas: Sequence[sp.Lambda], constants: Sequence[Parameter]) -> System:
    """Put a formula in place of each unknown function. The `constants` in them follow the other unknowns."""
    for term, formula in zip(system.unknown_terms, formulas, strict=True):
        system = _replaced(system, term, formula)
    return replace(system, unknowns=(*system.unknowns, *constants), unknown_terms=())


def as_fitted(system: System, entries: Mapping[str, Any]) -> System:
    """Rebuild the system that was fitted, from the entry `terms` of the fit's report."""
    return with_layers(system, [Layer.read(entries[str(term.function)]["network"]) for term in system.unknown_terms])
