"""Turns a problem and options into a task. Everything that can refuse them happens here, before torch is imported."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from symode.api.refusals import refuse_unsupported
from symode.compiler.model import Model
from symode.compiler.pipeline import analyse
from symode.errors import ProblemError
from symode.language import read
from symode.language.problem import Problem
from symode.options import DEFAULT_TOL, LOOSE_TOL, Options, resolve_options
from symode.results.files import FilePath
from symode.system.records import Array, Kernels

if TYPE_CHECKING:
    from symode.networks.network import Network

# Is told of progress: a short phrase, and the fraction done if that is known.
Listener = Callable[[str, float | None], None]

# The kernels of memory terms are first approximated to this share of the tolerance, within these limits.
_KERNEL_SHARE = 1 / 300
_COARSEST_KERNELS = 1e-6
FINEST_KERNELS = 1e-14


@dataclass(frozen=True)
class Given:
    """The `values` of a model's last parameters, which stand for overridden constants; and a solution to start from."""

    values: Array
    near: "Network | None" = None


@dataclass(frozen=True)
class Task:
    """A problem that has passed every check, with its analysed model and its resolved options."""

    problem: Problem
    model: Model
    options: Options
    tol: float
    compile_seconds: float
    given: Given | None = None


def stated(
    problem: Problem | FilePath, overrides: Mapping[Any, Any] | None, data: Any
) -> tuple[Problem, tuple[Path, ...]]:
    """Read the problem if it is a path, and apply the caller's changes. Returns it with every file read for it."""
    if isinstance(problem, str | os.PathLike):
        problem = read(problem)
    elif not isinstance(problem, Problem):
        raise ProblemError(f"expected a Problem or the path of an equation file, not {problem!r:.60}.")
    changed = (problem if data is None else problem.with_data(data)).override(overrides or {})
    source = [Path(problem.draft.source)] if problem.draft.source else []
    return changed, tuple(path.absolute() for path in (*source, *problem.files, *changed.files))


def prepare(problem: Problem, options: Mapping[str, Any]) -> Task:
    """Analyse a problem and resolve its options. Raises ProblemError for what cannot be solved."""
    started = time.perf_counter()
    system = problem.system
    resolved = resolve_options(system.options, options)
    tol = resolved.tol or (LOOSE_TOL if resolved.deep or system.varied else DEFAULT_TOL)
    if system.memories:
        system = replace(system, kernels=Kernels(min(max(_KERNEL_SHARE * tol, FINEST_KERNELS), _COARSEST_KERNELS)))
    model = analyse(system)
    refuse_unsupported(model, resolved)
    return Task(problem, model, resolved, tol, time.perf_counter() - started)
