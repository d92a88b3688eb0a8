"""The one search over tolerances that every solver gets."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from suite.clock import best_times, patience, timed
from suite.solvers import Solver
from suite.tables import duration
from suite.truth import Truth

# Half decades, down to the least rtol that SciPy takes.
TOLERANCES = [10 ** (-k / 2) for k in range(4, 28)]
# A run is given up after this many seconds, and with it all tighter ones.
PATIENCE = 4.0
# Cost does not always fall with a looser tolerance, so the search goes on until this many runs reach the target.
CANDIDATES = 2


class Run(NamedTuple):
    tol: float
    seconds: float
    error: float

    def seconds_to(self, target: float) -> float:
        """Return the run's time, or infinity if it missed the target."""
        return self.seconds if self.error <= target else math.inf

    def cell(self, target: float) -> str:
        """Format the run's time, with its error if it missed the target."""
        if self.error <= target:
            return duration(self.seconds)
        return f"only {self.error:.0e} ({duration(self.seconds)})" if math.isfinite(self.error) else "gave up"


NO_RUN = Run(math.nan, math.inf, math.inf)


@functools.cache
def _attempt(solve: Solver, truth: Truth, tol: float) -> Run | None:
    """Run once, for all sections. Return None if the solver reports failure, and `NO_RUN` if it takes too long."""
    try:
        with patience(PATIENCE), np.errstate(all="ignore"):
            seconds, curve = timed(solve, tol)
    except TimeoutError:
        return NO_RUN
    return None if curve is None else Run(tol, seconds, truth.error(curve(truth.times)))


def ladder(solve: Solver, truth: Truth, tolerances: Iterable[float] = TOLERANCES) -> Iterator[Run]:
    """Yield the runs that their solver calls a success, at ever tighter tolerances."""
    for tol in tolerances:
        run = _attempt(solve, truth, tol)
        if run is NO_RUN:
            return
        if run is not None:
            yield run


def candidates(runs: Iterable[Run], target: float) -> list[Run]:
    """Return the first runs that reach the target; else the most accurate one, if there is any."""
    missed = []
    reached = []
    for run in runs:
        (reached if run.error <= target else missed).append(run)
        if len(reached) == CANDIDATES:
            break
    return reached or sorted(missed, key=lambda run: run.error)[:1]


def retimed(solvers: Mapping[str, Solver], runs: Mapping[str, list[Run]]) -> dict[str, list[Run]]:
    """Time the runs again, several times and in turn."""
    calls = {(name, run): functools.partial(solvers[name], run.tol) for name in runs for run in runs[name]}
    best = best_times(calls)
    return {name: [run._replace(seconds=best[name, run]) for run in runs[name]] for name in runs}


def race(
    solvers: Mapping[str, Solver], truth: Truth, target: float, tolerances: Sequence[float] = TOLERANCES
) -> dict[str, Run]:
    """Return each solver's cheapest run with a true error within the target, or failing that its most accurate."""
    runs = {name: candidates(ladder(solve, truth, tolerances), target) for name, solve in solvers.items()}
    found = retimed(solvers, runs)
    return {name: min(runs, key=lambda run: run.seconds, default=NO_RUN) for name, runs in found.items()}
