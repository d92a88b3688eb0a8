"""A user's torch modules as functions in the equations, in place of unknown terms."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from symode.errors import ProblemError
from symode.system.function_table import EXTERNAL, Function
from symode.system.records import System
from symode.system.traversal import map_expressions

# A module is tried on this many points, and on the first few of them alone, which may differ by this much.
_PROBES = 5
_ROUNDING = 1e-10
# On the CPU a module gets this many points at a time, so that its hidden layers stay in the cache.
_CPU_POINTS = 4096


def double_copy(module: torch.nn.Module) -> torch.nn.Module:
    """Copy a module as it is now, in double precision and with weights that need no gradient."""
    copies: dict[int, Any] = {}
    with torch.inference_mode(False):
        for weight in module.parameters():
            copies[id(weight)] = torch.nn.Parameter(_as_double(weight), requires_grad=False)
        for buffer in module.buffers():
            copies[id(buffer)] = _as_double(buffer)
        return copy.deepcopy(module, copies)


def _as_double(tensor: Tensor) -> Tensor:
    return tensor.detach().to(torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True)


class _Linearised(NamedTuple):
    """One backward pass gives all first derivatives, and the values with them."""

    points: Tensor
    values: Tensor
    slopes: Tensor


class ModuleTerm:
    """The SymPy functions for one unknown term and its partial derivatives. They call whichever module is in use."""

    def __init__(self, name: str, n_arguments: int) -> None:
        self.name = name
        self.n_arguments = n_arguments
        self._functions: dict[tuple[int, ...], sp.FunctionClass] = {}
        self._calls: list[partial[Any]] = []
        self._module = torch.nn.Module()
        self._device = torch.device("cpu")
        self._last: _Linearised | None = None

    def use(self, module: torch.nn.Module) -> None:
        """Call this module from now on. It must be in double precision."""
        self._module = module
        self._device = next((held.device for held in (*module.parameters(), *module.buffers())), torch.device("cpu"))
        self._last = None

    def check(self) -> None:
        """Raise ProblemError unless the module in use is a function of each point, and of its own weights alone."""
        wanted = f"the module for '{self.name}' must map (points, {self.n_arguments}) to (points, 1)"
        with torch.inference_mode(False), torch.enable_grad():
            points = torch.linspace(0.3, 0.9, _PROBES * self.n_arguments, dtype=torch.float64, device=self._device)
            points = points.reshape(_PROBES, -1)
            try:
                values = self._module(points)
                first_values = self._module(points[:2])
            except (RuntimeError, IndexError, TypeError, ValueError) as error:
                raise ProblemError(f"{wanted} in double precision, but raised: {error}") from error
        if not isinstance(values, Tensor) or values.shape not in ((_PROBES, 1), (_PROBES,)):
            found = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise ProblemError(f"{wanted}, but gave {found} for {_PROBES} points.")
        if values.requires_grad:
            raise ProblemError(
                f"the module for '{self.name}' uses a tensor that needs a gradient and is none of its parameters. "
                "Register it as a torch.nn.Parameter."
            )
        if ((values[:2] - first_values).abs() > _ROUNDING * values.abs().max()).any():
            raise ProblemError(
                f"the module for '{self.name}' gives other values each time, or for other points beside them. "
                "Switch dropout and batch normalisation off with .eval()."
            )

    def function(self, by: tuple[int, ...] = ()) -> sp.FunctionClass:
        """Return the class of the derivative by the arguments at these positions."""
        if by not in self._functions:
            call = partial(self._evaluate, by)
            self._calls.append(call)
            EXTERNAL[id(call)] = call

            def fdiff(node: sp.Expr, argindex: int = 1) -> sp.Expr:
                return self.function(tuple(sorted((*by, argindex - 1))))(*node.args)

            # SymPy tells classes apart by their names, and must not take a call on numbers for a constant.
            name = f"{self.name}_{id(call)}"
            symbolic: Any = type(name, (sp.Function,), {"fdiff": fdiff, "is_number": False, "is_real": True})
            fields = ", ".join(f"{{{position}}}" for position in range(self.n_arguments))
            code = f"external[{id(call)}]({fields})"
            symbolic.record = Function(symbolic, code, arguments=(self.n_arguments, self.n_arguments))
            self._functions[by] = symbolic
        return self._functions[by]

    def occurs_in(self, expressions: list[sp.Basic]) -> bool:
        """Tell whether the term, or a derivative of it, is in any of the expressions."""
        return any(expression.has(*self._functions.values()) for expression in expressions)

    def _evaluate(self, by: tuple[int, ...], *arguments: Any) -> Any:
        """Evaluate a derivative at arguments that broadcast together, and answer in their kind."""
        if not isinstance(arguments[0], Tensor):
            tensors = [torch.tensor(argument, dtype=torch.float64) for argument in np.broadcast_arrays(*arguments)]
            return self._evaluate(by, *tensors).numpy(force=True)[()]
        stacked = torch.stack(torch.broadcast_tensors(*arguments), -1)  # type: ignore[no-untyped-call]
        points = stacked.reshape(-1, self.n_arguments).to(self._device)
        return self._derivative(points, by).reshape(stacked.shape[:-1]).to(stacked)

    def _derivative(self, points: Tensor, by: tuple[int, ...]) -> Tensor:
        keeps_graph = torch.is_grad_enabled() and any(weight.requires_grad for weight in self._module.parameters())
        is_plain = len(by) < 2 and not keeps_graph
        if is_plain and self._last is not None and torch.equal(self._last.points, points):
            return self._last.slopes[:, by[0]] if by else self._last.values
        parts = points.split(_CPU_POINTS) if points.is_cpu else [points]  # type: ignore[no-untyped-call]
        if not by:
            return torch.cat([self._module(part) for part in parts])
        pairs = [self._differentiated(part, by, not is_plain) for part in parts]
        values, slopes = map(torch.cat, zip(*pairs, strict=True))
        if is_plain:
            self._last = _Linearised(points, values.detach(), slopes)
        return slopes[:, by[-1]] if keeps_graph else slopes[:, by[-1]].detach()

    def _differentiated(self, points: Tensor, by: tuple[int, ...], create_graph: bool) -> tuple[Tensor, Tensor]:
        """Return the values, and the gradient (points, arguments) of their derivative by all but the last of `by`."""
        with torch.inference_mode(False), torch.enable_grad():
            inputs = points if points.requires_grad else points.clone().requires_grad_()
            found = values = self._module(inputs)
            for position in by:
                if not found.requires_grad:
                    return values, torch.zeros_like(points)
                (slopes,) = torch.autograd.grad(found.sum(), inputs, create_graph=create_graph, materialize_grads=True)
                found = slopes[:, position]
        return values, slopes


def with_modules(system: System, terms: Mapping[str, ModuleTerm]) -> System:
    """Put each of the `terms` in place of the unknown function of its name."""

    def substituted(node: sp.Basic) -> sp.Basic:
        for unknown in system.unknown_terms:
            if node.has(unknown.function):
                node = node.replace(unknown.function, terms[str(unknown.function)].function())
        return node.doit() if node.has(sp.Derivative) else node

    return replace(map_expressions(system, substituted), unknown_terms=()) if terms else system
