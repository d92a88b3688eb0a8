"""The one search over tolerances that every solver gets."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping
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
        """Returns the run's time, or infinity if it missed the target."""
        return self.seconds if self.error <= target else math.inf

    def cell(self, target: float) -> str:
        if self.error <= target:
            return duration(self.seconds)
        return f"only {self.error:.0e} ({duration(self.seconds)})" if math.isfinite(self.error) else "gave up"


NO_RUN = Run(math.nan, math.inf, math.inf)


def ladder(
    solve: Solver, truth: Truth, tolerances: Iterable[float] = TOLERANCES, limit: float = PATIENCE
) -> Iterator[Run]:
    """The runs that their solver calls a success, at ever tighter tolerances."""
    for tol in tolerances:
        try:
            with patience(limit), np.errstate(all="ignore"):
                seconds, curve = timed(solve, tol)
        except TimeoutError:
            return
        if curve is not None:
            yield Run(tol, seconds, truth.error(curve(truth.times)))


def candidates(runs: Iterator[Run], target: float, count: int = CANDIDATES) -> list[Run]:
    """The first runs that reach the target; else the most accurate one, if there is any."""
    seen, reached = [], []
    for run in runs:
        (reached if run.error <= target else seen).append(run)
        if len(reached) == count:
            break
    return reached or sorted(seen, key=lambda run: run.error)[:1]


def retimed(solvers: Mapping[str, Solver], runs: Mapping[str, list[Run]]) -> dict[str, list[Run]]:
    calls = {(name, run): functools.partial(solvers[name], run.tol) for name in runs for run in runs[name]}
    best = best_times(calls)
    return {name: [run._replace(seconds=best[name, run]) for run in runs[name]] for name in runs}


def race(solvers: Mapping[str, Solver], truth: Truth, target: float) -> dict[str, Run]:
    """Each solver's cheapest run with a true error within the target, or failing that its most accurate."""
    found = {name: candidates(ladder(solve, truth), target) for name, solve in solvers.items()}
    return {
        name: min(runs, key=lambda run: run.seconds, default=NO_RUN) for name, runs in retimed(solvers, found).items()
    }
