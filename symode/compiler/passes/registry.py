"""The stage of rewrite passes. A pass turns a problem that the core cannot take into one that it can."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from symode.compiler.passes import delays, ends, events, fronts, memory, shared_sums, sliding, steady
from symode.compiler.source_map import STATED_TIME, MappedSystem, with_source_map
from symode.errors import ProblemError
from symode.system.records import System, jet

# It returns its argument itself where it does not apply, and else a copy made by `editing` or `dataclasses.replace`.
Pass = Callable[[System], System]

# By name, in the order in which they run.
PASSES: dict[str, Pass] = {
    "sums_as_variables": shared_sums.sums_as_variables,
    "settle_in_logarithmic_time": steady.settle_in_logarithmic_time,
    "memory_as_states": memory.memory_as_states,
    "constants_as_states": events.constants_as_states,
    "stop_at_roots": events.stop_at_roots,
    # This one looks for jumps in the highest derivatives, and so follows those that add equations.
    "slide_along_switches": sliding.slide_along_switches,
    "histories_behind_switches": delays.histories_behind_switches,
    "free_ends": ends.free_ends,
    "fix_position": fronts.fix_position,
    "infinite_ends": ends.infinite_ends,
}


def register_pass(rewrite_pass: Pass) -> Pass:
    """Add a pass after the others. Saved models refer to it by the name of its function."""
    PASSES[rewrite_pass.__name__] = rewrite_pass
    return rewrite_pass


def rewrite(system: System, names: Sequence[str] | None = None) -> MappedSystem:
    """Run every pass, or those in `names`, unless the system has been through this stage already."""
    if isinstance(system, MappedSystem):
        return system
    current = with_source_map(system)
    for name in PASSES if names is None else names:
        result = PASSES[name](current)
        if result is not current:
            checked = _checked(result, name)
            source_map = checked.source_map
            current = replace(checked, source_map=replace(source_map, passes=(*source_map.passes, name)))
    return current


def _checked(system: System, name: str) -> MappedSystem:
    """Refuse the result of a pass if it is not a system from which the user's variables can be recovered."""
    culprit = f"the rewrite pass '{name}'"
    if not isinstance(system, MappedSystem):
        raise ProblemError(f"{culprit} must return its argument, or a copy of it by dataclasses.replace.")
    if not len(system.variables) == len(system.orders) == len(system.equations):
        raise ProblemError(f"{culprit} must leave one order and one equation for each variable.")

    source_map = system.source_map
    allowed = {system.time, *map(jet, system.variables), *(parameter.symbol for parameter in system.parameters)}
    for variable, value in zip(source_map.variables, source_map.values, strict=True):
        if not value.free_symbols <= allowed:
            raise ProblemError(f"{culprit} leaves no way to find '{variable}' from the values of the new variables.")

    unknowns = {unknown.symbol for unknown in system.unknowns}
    if not source_map.stated_time.free_symbols <= {system.time, *unknowns}:
        raise ProblemError(f"{culprit} leaves no way to find {source_map.time} from the new time and the unknowns.")
    if not source_map.solved_time.free_symbols <= {STATED_TIME, *unknowns}:
        raise ProblemError(f"{culprit} leaves no way to find the new time from {source_map.time} and the unknowns.")
    return system
