"""What SciPy's solvers share across a process, and how solves on several threads keep out of each other's way."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import RLock
from typing import Any

# Before SciPy 1.17, LSODA and VODE keep their state in Fortran common blocks, so only one may be under way.
LSODA_LOCK = RLock()

# The solvers warn of these, and then report the failure or recover from it. The layout is that of `warnings.filters`.
_MESSAGES = re.compile("lsoda: |vode: |Diagonal number|.*Run with full_output")
_SOLVER_WARNINGS = ("ignore", _MESSAGES, Warning, re.compile(r"scipy\.|symode\.reference\."), 0)


@contextmanager
def quiet_solvers() -> Iterator[None]:
    """Hide the warnings of SciPy's solvers, and no others, within the block.

    `warnings.catch_warnings` puts back the whole list of filters that it found, which on threads may hold another
    solve's filter, for good. Here each solve adds one entry and takes one away, so their order does not matter.
    """
    filters: Any = warnings.filters
    filters.insert(0, _SOLVER_WARNINGS)
    try:
        yield
    finally:
        # The program may have reset its filters meanwhile.
        with suppress(ValueError):
            filters.remove(_SOLVER_WARNINGS)
