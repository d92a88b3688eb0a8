"""Unknown functions as small tanh networks, whose output weights become unknown constants of the system."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import sympy as sp

from symode.system.records import Array, Parameter, System


class Layer(NamedTuple):
    """f(x) = weights · (1, x - centre, tanh(slopes (x - centre) + offsets)), with `slopes` (neurons, arguments).

    With an empty `centre` it is a constant.
    """

    centre: Array
    slopes: Array
    offsets: Array

    @classmethod
    def read(cls, entry: Mapping[str, Any]) -> Self:
        """From its entry in a report."""
        centre, slopes, offsets = (np.array(entry[name], float) for name in cls._fields)
        return cls(centre, slopes.reshape(len(offsets), len(centre)), offsets)

    @property
    def width(self) -> int:
        return 1 + len(self.centre) + len(self.offsets)

    def features(self, x: Array) -> Array:
        """(points, arguments) to (points, width)."""
        shifted = x - self.centre
        return np.column_stack([np.ones(len(x)), shifted, np.tanh(shifted @ self.slopes.T + self.offsets)])

    def formula(self, weights: Sequence[sp.Expr], *arguments: sp.Expr) -> sp.Expr:
        shifted = [argument - float(centre) for argument, centre in zip(arguments, self.centre, strict=False)]
        inputs = (sp.Add(*(a * x for a, x in zip(row, shifted, strict=True))) for row in self.slopes.tolist())
        neurons = [sp.tanh(x + offset, evaluate=False) for x, offset in zip(inputs, self.offsets.tolist(), strict=True)]
        return sp.Add(*(weight * feature for weight, feature in zip(weights, [1, *shifted, *neurons], strict=True)))


def _mapped(node: Any, change: Callable[[sp.Basic], sp.Basic]) -> Any:
    """A copy of nested records with every expression changed."""
    if isinstance(node, sp.Basic):
        return change(node)
    if isinstance(node, tuple):
        return tuple(_mapped(item, change) for item in node)
    if isinstance(node, Mapping):
        return {key: _mapped(item, change) for key, item in node.items()}
    if is_dataclass(node) and not isinstance(node, type):
        return replace(node, **{field.name: _mapped(getattr(node, field.name), change) for field in fields(node)})
    return node


def applications(system: System, function: sp.FunctionClass) -> list[sp.Expr]:
    """Each distinct call of an unknown function in the equations or in what is observed."""
    observed = [series.expression for experiment in system.experiments for series in experiment.series]
    return sorted(sp.Tuple(*(equation.expression for equation in system.equations), *observed).atoms(function), key=str)


def with_layers(system: System, layers: Sequence[Layer]) -> System:
    """The system with a network for each unknown term. Their weights follow the other unknowns, term by term."""
    for term, layer in zip(system.unknown_terms, layers, strict=True):
        # The brackets keep the names apart from any that a user can write.
        weights = [sp.Symbol(f"[{term.function} {k}]", real=True) for k in range(layer.width)]

        def substituted(
            node: sp.Basic, function: Any = term.function, layer: Layer = layer, weights: Any = weights
        ) -> sp.Basic:
            if not node.has(function):
                return node
            node = node.replace(function, lambda *arguments: layer.formula(weights, *arguments))
            return node.doit() if node.has(sp.Derivative) else node

        unknowns = (*system.unknowns, *(Parameter(weight, term.place) for weight in weights))
        system = replace(_mapped(system, substituted), unknowns=unknowns)
    return replace(system, unknown_terms=())


def as_fitted(system: System, entries: Mapping[str, Any]) -> System:
    """The system that a fit with these `terms` in its report was a fit of."""
    return with_layers(system, [Layer.read(entries[str(term.function)]["network"]) for term in system.unknown_terms])
