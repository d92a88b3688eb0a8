"""The table of the distinct optima that a search met."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from symode.training.arrays import Mask
from symode.training.fit.descent.iterate import Iterate
from symode.training.fit.findings import OptimumEntry
from symode.training.fit.inference.uncertainty import Uncertainty
from symode.training.fit.search.optima import TIE

# Two optima that fit alike are distinct if an unknown differs by more than its standard error, and by this share.
_DISTINCT = 1e-3
_MAX_LISTED = 20


@dataclass(eq=False)
class Optimum:
    """An optimum, and the number of starts that ended at it."""

    iterate: Iterate
    starts: int
    # Whether it fits as well as the best.
    is_tie: bool

    def entry(self, names: Sequence[str]) -> OptimumEntry:
        iterate = self.iterate
        return OptimumEntry(
            nll=iterate.problem.objective.nll(iterate.outputs),
            sse=iterate.problem.observed.sum_of_squares(iterate.predictions),
            starts=self.starts,
            parameters=dict(zip(names, iterate.unknowns.tolist(), strict=False)),
        )


def differing(uncertainty: Uncertainty, one: Iterate, other: Iterate) -> Mask:
    """Say which of the declared unknowns visibly differ between two points."""
    visible = _DISTINCT * uncertainty.optimum.transform.units
    return np.asarray(np.abs(one.unknowns - other.unknowns) > visible)[: len(uncertainty.names)]


def distinct_optima(uncertainty: Uncertainty, found: Sequence[Iterate]) -> list[Optimum]:
    """Group what the attempts `found`, with the reported optimum first and the others by their objective.

    Those that fit as well as the best are told apart by their determined unknowns, and the rest by their fit alone.
    """
    count = len(uncertainty.names)
    resolution = np.where(uncertainty.determined, np.nan_to_num(uncertainty.standard_errors), np.inf)[:count]
    ranked = sorted(found, key=lambda iterate: iterate.ranking)

    def is_same(iterate: Iterate, is_tie: bool, known: Optimum) -> bool:
        if not (is_tie and known.is_tie):
            return is_tie == known.is_tie and iterate.ranking < known.iterate.ranking + TIE
        is_apart = np.abs(iterate.unknowns - known.iterate.unknowns)[:count] > resolution
        return not (is_apart & differing(uncertainty, iterate, known.iterate)).any()

    optima = [Optimum(uncertainty.optimum, 0, is_tie=True)]
    for iterate in ranked:
        is_tie = iterate.ranking <= ranked[0].ranking + TIE
        if same := next((known for known in optima if is_same(iterate, is_tie, known)), None):
            same.starts += 1
        else:
            optima.append(Optimum(iterate, 1, is_tie))
    optima[0].starts = max(optima[0].starts, 1)
    return optima[:_MAX_LISTED]
