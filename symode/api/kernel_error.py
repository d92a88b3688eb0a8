"""Counts the approximation of memory kernels in the estimate, and refines it until the total is within the tolerance.

The problem is solved once more with kernels that are much coarser. What that changes bounds what the fine ones do.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from symode import failures
from symode.api.checks import checked_members
from symode.api.task import FINEST_KERNELS, Task
from symode.compiler.model import Model
from symode.compiler.pipeline import analyse
from symode.compiler.source_map import stated_expressions
from symode.errors import ProblemError
from symode.failures import Failure
from symode.reference.difference import peaks, pointwise_errors
from symode.results.curve import Curve
from symode.system.records import Array, Kernels, System
from symode.training.empty_cells import EmptyCells, intervals_of
from symode.training.outcome import Budget, Measured, Trained
from symode.training.solve import solve_member
from symode.training.train import train

# The coarse kernels are this many times worse than the fine ones, whose effect is taken for this share of theirs.
_COARSER = 30.0
_SHARE = 0.2
# The share of the tolerance that training may use.
_TRAINING_SHARE = 0.5
# A refinement aims this far below the tolerance, and there are at most so many.
_MARGIN = 0.1
_MOST_REFINEMENTS = 4
# An output's cells may be empty for this share of the span with no refinement, as at the singular start of a slope.
_BRIEF = 1e-4
# An output with a pole is measured against the magnitude that it stays below for this share of the time.
_BULK = 0.98


@dataclass(frozen=True)
class _Effect:
    """What the approximation does to one curve, relative to the sizes of the results."""

    # Of the variables, the unknowns that conditions determine, and the times of events.
    error: float
    # Of the outputs and the values, which are left empty where it is too large.
    derived_error: float = 0.0
    # The time up to which the variables are within the tolerance.
    accurate_until: float | None = None
    empty_cells: EmptyCells | None = None
    values: tuple[Measured, ...] = ()
    failure: Failure | None = None


def train_with_kernels(task: Task, budget: Budget) -> tuple[Task, Trained]:
    """Train until both errors together are within the tolerance. Also return the task with the last model."""
    tol = task.tol
    stated = task.problem.system
    previous = math.inf
    for refinements in range(_MOST_REFINEMENTS + 1):
        trained = train(task.model, task.options, _TRAINING_SHARE * tol, budget)
        if trained.failure is not None and trained.trusted is None:
            return task, trained
        budget.progress("checking the kernels")
        effects = _effects(task, stated, trained, budget)
        error = max(effect.error for effect in effects)
        worst = max(error, *(effect.derived_error for effect in effects))
        settled = trained.failure is not None or worst <= tol - trained.error or not worst < previous / 2
        previous = worst
        if settled or budget.spent() or refinements == _MOST_REFINEMENTS:
            break
        stated = _restarted(stated, task.model.system, trained.parameters)
        finer = _refined(stated, task.model.system.kernels, _MARGIN * tol / worst)
        if finer is None:
            break
        task = replace(task, model=finer)
    return task, _counted(task, trained, effects, budget)


def _restarted(stated: System, solved: System, parameters: Array) -> System:
    """Start a fit from where it ended. The nodes of a power law are chosen for the exponent at the start."""
    if not stated.experiments:
        return stated
    found = dict(zip((parameter.symbol for parameter in solved.parameters), parameters.tolist(), strict=True))
    unknowns = tuple(replace(unknown, start=found.get(unknown.symbol, unknown.start)) for unknown in stated.unknowns)
    return replace(stated, unknowns=unknowns)


def _refined(stated: System, present: Kernels, factor: float) -> Model | None:
    """Analyse the problem with kernels that are better by this factor; None if there are none."""
    try:
        model = analyse(replace(stated, kernels=Kernels(max(present.error * factor, FINEST_KERNELS))))
    except ProblemError:
        return None
    return model if model.system.kernels.error < present.error / 2 else None


def _coarse_model(stated: System, fine: Kernels) -> Model:
    """Analyse the problem with coarse kernels. They are also scaled by their aim, lest they be accurate by luck."""
    aim = _COARSER * fine.error
    memories = tuple(replace(memory, integrand=(1 + aim) * memory.integrand) for memory in stated.memories)
    return analyse(replace(stated, memories=memories, kernels=Kernels(aim)))


def _effects(task: Task, stated: System, trained: Trained, budget: Budget) -> list[_Effect]:
    """Measure the effect on the solution, or on each member that stands for a family or a fit."""
    model = task.model
    coarse_model = _coarse_model(stated, model.system.kernels)
    parameters = trained.parameters if trained.parameters.size else np.zeros(len(model.system.parameters))
    effects = []
    for member in checked_members(Curve(model, trained.network, trained.span, parameters), task.options.seed):
        fine = trained
        if model.system.varied or model.system.settings:
            fine = solve_member(model, _TRAINING_SHARE * task.tol, budget, member.parameters)
        coarse = solve_member(coarse_model, task.tol, budget, member.parameters)
        effects.append(_effect(model, fine, coarse_model, coarse, task.tol))
    return effects


def _effect(model: Model, fine: Trained, coarse_model: Model, coarse: Trained, tol: float) -> _Effect:
    curves = [
        Curve(own, each.network, each.span, each.parameters) for own, each in ((model, fine), (coarse_model, coarse))
    ]
    start = max(fine.span[0], coarse.span[0])
    end = min(fine.span[1], coarse.span[1])
    # A curve that missed the tolerance narrowly still shows what the kernels do.
    failure = coarse.failure if not coarse.error <= _COARSER * tol or coarse.span != fine.span else None
    if not start < end:
        return _Effect(math.inf, failure=failure)
    times = curves[0].times(curves[1].times())
    times = times[(times >= start) & (times <= end)]

    def rows(curve: Curve) -> Callable[[Array], Array]:
        system = curve.system
        expressions = [*stated_expressions(system).values(), *(output.expression for output in system.outputs)]
        return lambda at: curve.evaluate(expressions, at)

    count = len(stated_expressions(model.system))
    with np.errstate(all="ignore"):
        values = rows(curves[0])(times)
        scales = np.append(fine.norm.scales(peaks(curves[0](times)))[:count], _bulk_sizes(values[count:], times))
        errors = _SHARE * pointwise_errors(model, rows(curves[1]), rows(curves[0]), times, values, scales, tol)
        errors[count:] /= np.fmax(np.abs(values[count:]) / scales[count:, None], 1.0)
        running = errors[:count] * (scales[:count, None] / np.fmax.accumulate(np.abs(values[:count]), 1).clip(1e-300))
    errors[:count][np.isnan(errors[:count])] = np.inf
    wrong = times[
        (np.fmax.accumulate(np.nan_to_num(running, nan=0.0), 1) > tol / 2).any(0)
        & (errors[:count].max(0) > tol * _MARGIN)
    ]

    empty_cells = {}
    derived_error = 0.0
    for output, own in zip(model.system.outputs, errors[count:], strict=True):
        for low, high in fine.empty_cells.get(output.name, ()):
            own[(times >= low) & (times <= high)] = 0.0
        if (own > tol / 2).any():
            empty_cells[output.name] = intervals_of(times, own > tol / 2)
            if sum(high - low for low, high in empty_cells[output.name]) > _BRIEF * (end - start):
                derived_error = max(derived_error, 2 * float(own[np.isfinite(own)].max()))
    measured = _values(fine, coarse)
    lost = [
        new
        for old, new in zip(fine.values, measured, strict=True)
        if np.isnan(new.vouched(tol)) > np.isnan(old.vouched(tol))
    ]
    derived_error = max([derived_error, *(min(value.relative_error, 1.0) for value in lost)])
    error = math.inf if failure else max(float(errors[:count].max()), _SHARE * _other_changes(fine, coarse))
    return _Effect(error, derived_error, float(wrong.min(initial=end)), empty_cells, measured, failure)


def _bulk_sizes(values: Array, times: Array) -> Array:
    """Return the usual magnitude (rows,) of each row of values (rows, n)."""
    magnitudes = np.nan_to_num(np.abs(values), posinf=0.0)
    if not len(values):
        return np.zeros(0)
    sizes = np.quantile(magnitudes, _BULK, 1, method="inverted_cdf", weights=np.gradient(times))
    return np.where(sizes > 0, sizes, magnitudes.max(1) + np.finfo(float).tiny)


def _other_changes(fine: Trained, coarse: Trained) -> float:
    """Return the largest relative change in the parameters, and in the times of events and of the end."""
    moments = [[*(firing.time for firing in each.firings), each.span[1]] for each in (fine, coarse)]
    if fine.failure is not None:
        return 0.0
    count = min(map(len, moments))
    shifts = np.abs(np.subtract(moments[0][:count], moments[1][:count])) / (fine.span[1] - fine.span[0])
    changes = np.abs(fine.parameters - coarse.parameters) / np.where(fine.parameters != 0, np.abs(fine.parameters), 1.0)
    return float(np.append(shifts, changes).max())


def _values(fine: Trained, coarse: Trained) -> tuple[Measured, ...]:
    """Add the effect of the kernels to the errors of the numbers of the solution."""
    if len(fine.values) != len(coarse.values):
        return fine.values
    pairs = zip(fine.values, coarse.values, strict=True)
    return tuple(replace(one, error=one.error + _SHARE * abs(one.value - other.value)) for one, other in pairs)


def _counted(task: Task, trained: Trained, effects: list[_Effect], budget: Budget) -> Trained:
    """Put the effects into the result."""
    system = task.model.system
    error = trained.error + max(effect.error for effect in effects)
    empty_cells = {name: list(intervals) for name, intervals in trained.empty_cells.items()}
    for effect in effects:
        for name, intervals in (effect.empty_cells or {}).items():
            empty_cells.setdefault(name, []).extend(intervals)
    values = tuple(value for effect in effects for value in effect.values) if trained.values else ()
    trained = replace(trained, error=error, empty_cells=empty_cells, values=values)
    if trained.failure is None and error <= task.tol:
        return trained

    failure = next((effect.failure for effect in effects if effect.failure), None)
    failure = trained.failure or budget.spent() or failure or failures.KERNEL_TOO_COARSE.format(error=error)
    start, end = trained.trusted or trained.span
    until = effects[0].accurate_until
    marches = task.model.origin == system.span[0] and len(effects) == 1
    trusted = (start, min(end, until)) if marches and until is not None and until > start else None
    return replace(trained, failure=failure, trusted=trusted)
