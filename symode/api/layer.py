"""`symode.Layer`: a batched solve as a torch module."""

import contextlib
import math
import threading
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from symode.api.layer_autograd import Call, SolveFunction
from symode.api.layer_model import layer_model
from symode.api.task import stated
from symode.compiler.runtime.evaluator import evaluate
from symode.compiler.source_map import STATED_TIME, source_map_of
from symode.errors import ProblemError, listing
from symode.language.inputs import scalar_inputs
from symode.language.problem import Problem
from symode.networks.device import CPU
from symode.options import DEFAULT_TOL, resolve_options
from symode.results.arguments import numbers, within
from symode.results.complex_values import pairs_of
from symode.results.files import FilePath
from symode.system.records import jet
from symode.training.ensemble.members import Ensemble

# What is made anew when a layer is copied or unpickled.
_COMPILED = ("_model", "_terms", "_lock", "_last")
# The kinds of device that a batch may be solved on. It needs double precision, which Apple's GPUs lack.
_ACCELERATORS = ("cuda",)


class Layer(torch.nn.Module):
    """Solves a problem for a batch of inputs, each member to `tol`, and passes gradients back through the solve.

    Args:
        problem: a `Problem`, or the path of an equation file.
        inputs: the constants and initial values that each call gives, such as `["k", "y(0)"]`. A vector, a matrix or
            an indexed name stands for its entries, row by row. By default they are the problem's varied constants.
        terms: a module for each unknown function of `fit: f(x, y)`, from (points, arguments) to (points, 1).
        tol: the error of each variable of each member, relative to its largest magnitude. A gradient may have 10 tol.
        on_failure: "raise" for `NotConverged`; or "nan", which gives a member that fails NaN and no gradient.

    Attributes:
        inputs: The names along the last axis of the values.
        variables: The names along the last axis of the result.
    """

    def __init__(
        self,
        problem: Problem | FilePath,
        inputs: Iterable[Any] | None = None,
        terms: Mapping[Any, torch.nn.Module] | None = None,
        *,
        tol: float | None = None,
        on_failure: Literal["raise", "nan"] = "raise",
    ) -> None:
        super().__init__()
        self.problem = stated(problem, None, None)[0]
        system = self.problem.resolved
        if inputs is None:
            inputs = [parameter.name for parameter in system.varied]
        if isinstance(inputs, str | set | Mapping) or not isinstance(inputs, Iterable):
            raise ProblemError('the inputs must be a list of names, such as ["k", "y(0)"].')
        if on_failure not in ("raise", "nan"):
            raise ProblemError(f'on_failure must be "raise" or "nan", not {on_failure!r:.40}.')
        terms = {} if terms is None else terms
        is_mapping = isinstance(terms, Mapping | torch.nn.ModuleDict)
        if not is_mapping or not all(isinstance(module, torch.nn.Module) for module in terms.values()):
            raise ProblemError('the terms must be a dict of torch.nn.Module by name, such as {"f": net}.')
        self._inputs = scalar_inputs(self.problem, list(inputs))
        self.inputs = tuple(str(each.key) for each in self._inputs)
        self.tol = resolve_options({"tol": system.options.get("tol")}, {"tol": tol}).tol or DEFAULT_TOL
        self.on_failure = on_failure
        self.terms = torch.nn.ModuleDict({str(getattr(name, "name", name)): module for name, module in terms.items()})
        self._compile()
        self.variables = self._pairs.names

    def _compile(self) -> None:
        self._model, self._terms = layer_model(self.problem, self._inputs, dict(self.terms))
        self._source_map = source_map_of(self._model.system)
        self._pairs = pairs_of(self._source_map.variables, self._model.system.complex_names)
        self._lock = threading.Lock()
        self._last: Ensemble | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name not in _COMPILED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._compile()

    def extra_repr(self) -> str:
        return f"inputs={list(self.inputs)}, variables={list(self.variables)}, tol={self.tol:g}"

    def forward(self, times: Any, values: Any = None) -> Tensor:
        """Map `times` (n,) and `values` (..., inputs) to (..., n, variables), in the dtype and device of `values`."""
        times = _as_tensor(times, "the times")
        if times.is_complex():
            raise ProblemError("the times must be real.")
        if times.ndim != 1:
            raise ProblemError(f"the times must have the shape (n,), not {tuple(times.shape)}.")
        values = times.new_zeros(0) if values is None else _as_tensor(values, "the values")
        if values.shape[-1:] != (len(self.inputs),):
            names = listing(self.inputs) or "none"
            raise ProblemError(
                f"the values must have the shape (..., {len(self.inputs)}), an entry for each input ({names}), "
                f"not {tuple(values.shape)}."
            )
        batch_shape = values.shape[:-1]
        inputs = self._parts(values.reshape(math.prod(batch_shape), len(self.inputs)))
        solved_times = self._solved_times(times)
        device = values.device if values.device.type in _ACCELERATORS else CPU

        with self._lock:
            ensemble = Ensemble(self._model, inputs.numpy(force=True), self.tol, self._last, device)
            self._last = ensemble
        call = Call(ensemble, self._terms, dict(self.terms), self._lock, batch_shape, self.on_failure == "raise")
        found: Tensor = SolveFunction.apply(call, solved_times, inputs, *call.weights)  # type: ignore[no-untyped-call]
        found = self._stated_values(found, solved_times, inputs).to(values.real)
        return self._pairs.joined_tensor(found.reshape(*batch_shape, *found.shape[1:]))

    def _parts(self, values: Tensor) -> Tensor:
        """Return the real parts of `values` (members, inputs), and then the imaginary parts of the complex inputs."""
        real = values.real.to("cpu", torch.float64)
        is_complex = [each.is_complex for each in self._inputs]
        if not (values.is_complex() or any(is_complex)):
            return real
        imaginary = values.imag.to(real) if values.is_complex() else torch.zeros_like(real)
        for name, may_have_one, has_one in zip(self.inputs, is_complex, imaginary.any(0), strict=True):
            if has_one and not may_have_one:
                raise ProblemError(f"the input {name} is real in this problem, but its value has an imaginary part.")
        return torch.cat([real, imaginary[:, is_complex]], 1)

    def _solved_times(self, times: Tensor) -> Tensor:
        """Check the user's times against the span, and map them to those of the system that is solved."""
        span = self.problem.resolved.span
        exact = times.to("cpu", torch.float64)
        plain = exact.numpy(force=True)
        # In single precision, an end of the span may have been rounded out of it.
        ends = torch.tensor(span, dtype=torch.float64).to(times.dtype).tolist()
        inside = within(np.where(np.isin(plain, ends), plain.clip(*span), plain), span, self._source_map.time)
        exact = exact + torch.from_numpy(inside - plain)
        if self._source_map.solved_time is STATED_TIME:
            return exact
        solved: Tensor = evaluate([self._source_map.solved_time], {STATED_TIME: exact})[:, 0]
        return solved.clamp(*self._model.system.span)

    def _stated_values(self, solved: Tensor, times: Tensor, inputs: Tensor) -> Tensor:
        """Turn the solved variables (members, n, variables) into the user's, where a rewrite pass has changed them."""
        system = self._model.system
        symbols = tuple(map(jet, system.variables))
        if self._source_map.values == symbols:
            return solved
        columns = dict(zip(symbols, solved.unbind(2), strict=True))
        columns[system.time] = times
        columns |= {parameter.symbol: row[:, None] for parameter, row in zip(system.varied, inputs.T, strict=True)}
        # What has no value passes no gradient on, not even NaN.
        has_value = ~solved.isnan().any(2)
        columns = {symbol: torch.where(has_value, column, torch.nan) for symbol, column in columns.items()}
        values: Tensor = evaluate(self._source_map.values, columns)
        return values


def _as_tensor(value: Any, name: str) -> Tensor:
    """Return a floating-point or complex tensor. Numbers that are not yet one get double precision."""
    if isinstance(value, list | tuple) and any(isinstance(each, Tensor) for each in value):
        raise ProblemError(f"{name} must be one tensor, not a list of them. Join them with torch.stack.")
    if isinstance(value, Tensor):
        if torch.func.debug_unwrap(value) is not value:
            raise ProblemError("a layer cannot go in torch.func.grad or vmap. Use torch.autograd, and a batch.")
        return value if value.is_floating_point() or value.is_complex() else value.to(torch.float64)
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        if np.iscomplexobj(value):
            return torch.tensor(np.asarray(value, np.complex128))
    return torch.tensor(numbers(value, name))
