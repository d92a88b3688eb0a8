"""Starts near the mirror images of an optimum, in which two variables have exchanged their rates of decay.

Where one variable only feeds another, or the two are only seen in a sum, the data show both rates but not whose each
is. Absorption and elimination of a drug are the best known such pair ("flip-flop" kinetics).
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from symode.system.records import Array
from symode.training.fit.descent.iterate import Iterate
from symode.training.fit.search.rates import ModelRates

_MAX_PAIRS = 6
# Rates count as equal within this share.
_SAME_RATE = 0.01


def _exchangeable_pairs(jacobian: Array, is_hidden: list[bool]) -> list[tuple[int, int]]:
    """Find the pairs of states that do not feed each other both ways, one of them hidden. Coupled pairs come first."""
    own_rates = jacobian.diagonal()
    pairs = []
    for i, j in combinations(range(len(own_rates)), 2):
        is_one_way = jacobian[i, j] * jacobian[j, i] == 0
        rates_differ = own_rates[i] * own_rates[j] > 0 and abs(np.log(own_rates[i] / own_rates[j])) > _SAME_RATE
        if is_one_way and rates_differ and (is_hidden[i] or is_hidden[j]):
            pairs.append((i, j))
    return sorted(pairs, key=lambda pair: not (jacobian[pair] or jacobian[pair[::-1]]))[:_MAX_PAIRS]


def exchanged_starts(optimum: Iterate) -> Iterator[Array]:
    """Yield the nearest unknowns at which a pair of states has exchanged its rates, and the others keep theirs."""
    problem = optimum.problem
    observed = {series.expression for series in problem.observed.series}
    is_hidden = [state not in observed for state in problem.model.states]
    if len(is_hidden) < 2 or not any(is_hidden) or problem.is_term_weight.any():
        return
    rates = ModelRates(problem, optimum.trajectories[0], optimum.unknowns)
    try:
        jacobian = rates.jacobian(optimum.unknowns)
    except np.linalg.LinAlgError:
        return
    if not rates.involved.any():
        return

    for pair in _exchangeable_pairs(jacobian, is_hidden):
        if (start := _with_exchange(rates, optimum.unknowns, jacobian.diagonal(), pair)) is not None:
            yield start


def _with_exchange(rates: ModelRates, unknowns: Array, own_rates: Array, pair: tuple[int, int]) -> Array | None:
    # A state whose rate is tied to one of the pair's goes with it.
    first, second = own_rates[list(pair)]
    wanted = np.where(own_rates == first, second, np.where(own_rates == second, first, own_rates))
    decaying = wanted != 0

    def mismatches(trial: Array) -> Array:
        return np.asarray(np.log(rates.jacobian(trial).diagonal()[decaying] / wanted[decaying]))

    moved, left = rates.match(mismatches, int(decaying.sum()), unknowns)
    return rates.for_all_experiments(moved, unknowns) if np.abs(left).max() < _SAME_RATE else None
