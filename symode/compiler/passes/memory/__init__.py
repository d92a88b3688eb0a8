"""The rewrite pass for integral terms and Caputo derivatives."""

from symode.errors import ProblemError
from symode.system.records import System


def memory_as_states(system: System) -> System:
    """Refuse memory terms, which the core cannot take."""
    if not system.memories:
        return system
    raise ProblemError("integral terms and fractional derivatives are not supported.", system.memories[0].place)
