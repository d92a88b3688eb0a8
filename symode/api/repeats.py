"""`solve` in a loop with `overrides`: from the second call on, one compiled model serves all values.

The overridden constants stay symbolic in it. Where other values could make another kind of problem, each call is
compiled as the first one was.
"""

import numbers
import os
import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from symode.api.task import Given, Listener, Task, prepare, stated
from symode.compiler.analysis.eigenproblem import eigenproblem_of, is_linear
from symode.compiler.analysis.periodicity import clock_of
from symode.compiler.model import Model
from symode.compiler.pipeline import analyse
from symode.compiler.source_map import MappedSystem, source_map_of
from symode.errors import ProblemError
from symode.failures import Cause
from symode.language.inputs import Overridden, unbounded, with_inputs
from symode.language.problem import Problem
from symode.options import DEFAULT_TOL, resolve_options
from symode.results.files import FilePath
from symode.system.records import Array, Parameter

if TYPE_CHECKING:
    from symode.results.solution import Solution
    from symode.training.outcome import Budget, Trained, WarmStart

# So many loops are remembered.
_KEPT = 4
# A boundary problem starts from the last solution if the values are within this share of those then.
_NEAR = 0.1


@dataclass(frozen=True, eq=False, kw_only=True)
class _GivenSystem(MappedSystem):
    """A system with further parameters, which are not sought and choose no member: each solve is `given` them."""

    given: tuple[Parameter, ...]

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return super().parameters + self.given


@dataclass(eq=False)
class Loop:
    """Calls that override the same `keys` of one `problem`. The `first` had these `first_values`."""

    problem: Problem
    keys: tuple[Any, ...]
    inputs: tuple[Path, ...]
    first: Task
    first_values: Array
    # What the next call starts from, in a boundary problem and in an initial-value problem.
    last: Given | None = None
    warm_start: "WarmStart | None" = None

    @cached_property
    def _model(self) -> Model | None:
        """The model for all values, if there is one."""
        stated = self.first.problem.system
        if stated.varied or stated.experiments or source_map_of(self.first.model.system).passes:
            return None
        # The search for the lowest mode or for a cycle must not be replaced by a start from the last solution.
        if eigenproblem_of(self.first.model) or clock_of(self.first.model):
            return None
        try:
            system = with_inputs(self.problem, self.keys).resolved
            # A constant of the overridden ones would now count as a number of the solution.
            names = {formula.name for formula in stated.values}
            values = tuple(formula for formula in system.values if formula.name in names)
            model = analyse(replace(system, varied=unbounded(system.varied, self.first_values.tolist()), values=values))
        except ProblemError:
            return None
        system = model.system
        is_alike = model.jets == self.first.model.jets and not source_map_of(system).passes
        if not is_alike or _needs_numbers(model):
            return None
        parts = {field.name: getattr(system, field.name) for field in fields(system) if field.name != "varied"}
        return replace(model, system=_GivenSystem(**parts, given=system.varied))

    def task(self, values: Array, options: Mapping[str, Any]) -> Task | None:
        """Return the task for other values, or None if it has to be compiled. Its problem is that of the first call."""
        resolved = resolve_options(self.first.problem.system.options, options)
        if resolved.deep or np.array_equal(values, self.first_values) or self._model is None:
            return None
        is_near = self.last is not None and np.allclose(values, self.last.values, _NEAR, 0.0)
        given = replace(self.last, values=values) if self.last and is_near else Given(values)
        return Task(self.first.problem, self._model, resolved, resolved.tol or DEFAULT_TOL, 0.0, given)

    def march(self, task: Task, model: Model, budget: "Budget") -> "Trained":
        """Train an initial-value problem from the windows of the last call, and keep its own for the next."""
        from symode.training.train import train

        assert task.given is not None
        trained = train(model, task.options, task.tol, budget, None, task.given.values, self.warm_start)
        self.warm_start = None if trained.failure else trained.warm_start
        return trained

    def remember(self, values: Array, solution: "Solution") -> None:
        """Keep a boundary problem's solution for the next call to start from, if it can have no other.

        Among several, a start would pick the nearest, and a call's result would depend on the calls before it.
        """
        curve = solution.curve
        is_usable = curve.model.origin is None and solution.report.converged and solution.report.network == "windows"
        if is_usable and not curve.system.unknowns and is_linear(curve.model):
            self.last = Given(values, curve.network)


def _needs_numbers(model: Model) -> bool:
    """Tell whether an input is an exponent, a delay or the time of an event, whose values the compiler checks."""
    system = model.system
    exponents = [power.exp for power in sp.Tuple(*model.equations).atoms(sp.Pow)]
    times = [time for event in system.events for time in (event.at, event.every) if time is not None]
    checked = sp.Tuple(*exponents, *times, *(lag.delay for lag in system.lags))
    return bool(checked.has(*(parameter.symbol for parameter in system.varied)))


def _plain_values(overrides: Mapping[Any, Any]) -> Array | None:
    """Return the values of overrides that are all real numbers. A zero may remove a term, and so does not count."""
    values = list(overrides.values())
    is_real = values and all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in values)
    return np.array(values, float) if is_real and all(0 < abs(value) < 1e300 for value in values) else None


# A loop holds its problem, whose id no other can then have.
_loops: OrderedDict[tuple[int, tuple[Any, ...]], Loop] = OrderedDict()
_lock = threading.Lock()


def _contents(paths: Iterable[Path]) -> list[bytes | None]:
    return [path.read_bytes() if path.is_file() else None for path in paths]


@lru_cache(maxsize=_KEPT)
def _first_reading(path: str, directory: Path) -> tuple[Problem, tuple[Path, ...], list[bytes | None]]:
    """Read a problem. Returns it with its files and their contents. The working `directory` only keys the cache."""
    problem, files = stated(path, None, None)
    return problem, files, _contents(files)


def _problem_at(path: str) -> Problem:
    """Read a problem, or return the very one that was read before if none of its files has changed."""
    problem, files, contents = _first_reading(path, Path.cwd())
    if None not in contents and _contents(files) == contents:
        return problem
    _first_reading.cache_clear()
    return _first_reading(path, Path.cwd())[0]


class Call:
    """One call of `solve`, prepared from the model of an earlier one where it can be.

    Attributes:
        inputs: The files that were read.
    """

    def __init__(
        self, problem: Problem | FilePath, overrides: Mapping[Any, Any] | None, data: Any, options: Mapping[str, Any]
    ) -> None:
        """Raises ProblemError for what cannot be solved."""
        self._overrides = dict(overrides) if isinstance(overrides, Mapping) else {}
        self._options = options
        self._values = _plain_values(self._overrides) if data is None else None
        if self._values is not None and isinstance(problem, str | os.PathLike) and os.path.isfile(problem):
            problem = _problem_at(os.fspath(problem))
        key = id(problem), tuple(self._overrides)
        self._loop = None if self._values is None else _loops.get(key)
        if self._loop and self._values is not None and (task := self._loop.task(self._values, options)):
            self.task = task
            self.inputs = self._loop.inputs
            return

        changed, self.inputs = stated(problem, overrides, data)
        self.task = prepare(changed, options)
        if self._loop is None and self._values is not None and isinstance(problem, Problem):
            self._loop = Loop(problem, key[1], self.inputs, self.task, self._values)
            with _lock:
                _loops[key] = self._loop
                if len(_loops) > _KEPT:
                    _loops.popitem(last=False)

    def solve(self, progress: Listener | None) -> "Solution":
        """Solve, and return the result whether or not it converged."""
        from symode.api.pipeline import run

        task = self.task
        marches = task.given is not None and task.model.origin is not None
        trainer = partial(self._loop.march, task) if self._loop and marches else None
        solution = run(task, progress, catch_interrupt=True, trainer=trainer)
        if self._loop is None or self._values is None:
            return solution
        if self.task.given is not None:
            problem = Overridden(self._loop.problem, self._overrides)
            if solution.report.cause in (None, Cause.INTERRUPTED, Cause.OUT_OF_TIME):
                solution = replace(solution, problem=problem)
            else:
                # The values may be bad input, or need a model or a start of their own.
                solution = run(prepare(problem, self._options), progress, catch_interrupt=True)
        self._loop.remember(self._values, solution)
        return solution
