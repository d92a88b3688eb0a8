"""One trajectory of a trained network, on NumPy arrays."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from symode.compiler.model import Model
from symode.compiler.runtime import columns
from symode.networks.fitted import Fitted
from symode.networks.network import Network
from symode.results.members import choosers
from symode.system.records import Array, System

# Evenly spaced times that are always looked at, besides those that the network names.
_EVEN_TIMES = 1001
# Bounds the memory of a check or a plot, in values (times by variables).
_MOST_VALUES = 2_000_000


@dataclass(frozen=True, eq=False)
class Curve:
    """A network with values for all of the system's parameters; of a family, that is one member."""

    model: Model
    network: Network
    span: tuple[float, float]
    parameters: Array

    @property
    def system(self) -> System:
        return self.model.system

    @property
    def shown(self) -> tuple[float, float]:
        """The part of the span that plots and evenly spaced tables cover: all of it, unless it is infinite."""
        return self.span

    @property
    def is_empty(self) -> bool:
        """Whether training failed before it had any values."""
        return self.span[0] == self.span[1] and bool(np.isnan(self(np.array(self.span[:1]))).all())

    @property
    def _varied(self) -> slice:
        return slice(len(self.parameters) - len(choosers(self.system)), None)

    def member(self, constants: Array) -> Self:
        """Choose another member of the family, or experiment of the fit, by its constants (choosers,)."""
        parameters = self.parameters.copy()
        parameters[self._varied] = constants
        if isinstance(self.network, Fitted) and self.network.own_parameters is not None:
            own = self.network.own_parameters[self.network.position(self.tensor(constants))]
            parameters[: len(own)] = own.numpy(force=True)
        return replace(self, parameters=parameters)

    def tensor(self, values: Array) -> Tensor:
        """Copy an array to the network's device."""
        held = next(itertools.chain(self.network.buffers(), self.network.parameters()), None)
        return torch.from_numpy(np.array(values, np.float64)).to("cpu" if held is None else held.device)

    def _constants(self) -> Tensor | None:
        """Return what tells the network which member or experiment this is."""
        return self.tensor(self.parameters[self._varied]) if choosers(self.system) else None

    def derivative(self, times: Tensor, order: int = 0) -> Tensor:
        """Evaluate a derivative of the network: (n,) times to (n, variables)."""
        return self.network.derivative(times, order, self._constants())

    def __call__(self, times: Array, order: int = 0) -> Array:
        """Evaluate the variables, or a derivative of them: (n,) times to (variables, n)."""
        with torch.no_grad():
            return self.derivative(self.tensor(times), order).numpy(force=True).T

    def members(self, times: Array, constants: Array, order: int = 0) -> Array:
        """Evaluate many members: (n,) times and constants (members, choosers) to (members, variables, n)."""
        if not choosers(self.system):
            return self(times, order)[None]
        with torch.no_grad():
            values = self.network.members(self.tensor(times), self.tensor(constants), order)
        return values.numpy(force=True).swapaxes(1, 2)

    def evaluate(self, expressions: Sequence[sp.Expr], times: Array) -> Array:
        """Evaluate expressions of the system at (n,) times, as (expressions, n)."""
        if not expressions:
            return np.zeros((0, len(times)))
        with torch.no_grad():
            values = columns.along_curve(self.model, self.derivative, expressions, self.tensor(times), self.parameters)
        return values.numpy(force=True).T

    def times(self, *more: Array) -> Array:
        """Choose increasing times in the span that resolve the curve, and add those of `more`."""
        network = self.network.chain(self._constants()) if isinstance(self.network, Fitted) else self.network
        own = network.sample_times()
        groups = [np.linspace(*self.span, _EVEN_TIMES), *more, *([] if own is None else [own.numpy(force=True)])]
        times = np.unique(np.clip(np.concatenate(groups), *self.span))
        most = max(_MOST_VALUES // len(self.system.variables), _EVEN_TIMES)
        return times if len(times) <= most else times[np.linspace(0, len(times) - 1, most).astype(int)]
