"""The warnings about an optimum. None of them changes the status of the fit."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from symode.errors import listing
from symode.training.fit.inference.other_optima import Optimum, differing
from symode.training.fit.inference.uncertainty import Uncertainty

# The model plainly does not fit if neighbouring residuals correlate by this much, this many times beyond chance, ...
_CORRELATED = 0.6
_BEYOND_CHANCE = 3.0
# ... if noise would give so strong an oscillation in them less often than this, ...
_UNLIKELY_PEAK = 1e-6
# ... or if the stated noise would give so large a sum of squares less often than this.
_UNLIKELY_SUM = 1e-4
# A fit explains little if it leaves this share of the data's variation.
_LITTLE_EXPLAINED = 0.5
_MAX_TIES = 4
_ADVICE = "The intervals are too narrow; look at the residuals in the plot."


def warnings_for(uncertainty: Uncertainty, others: Sequence[Optimum]) -> list[str]:
    """Say what is amiss with an optimum. `others` are the further optima that the search met."""
    found = [
        _undetermined(uncertainty),
        *_on_bounds(uncertainty),
        _no_freedom(uncertainty),
        _other_optima(uncertainty, others),
        _little_explained(uncertainty),
        _misfit(uncertainty),
    ]
    return [warning for warning in found if warning]


def _undetermined(uncertainty: Uncertainty) -> str | None:
    names = [name for index, name in enumerate(uncertainty.names) if not uncertainty.determined[index]]
    if not names:
        return None
    return (
        f"the data cannot determine {', '.join(names)}: other values fit as well. "
        f"Give {'one of them' if len(names) > 1 else 'it'} a value, or observe more."
    )


def _on_bounds(uncertainty: Uncertainty) -> list[str]:
    values = uncertainty.optimum.unknowns
    return [
        f"{name} ends on its bound of {values[index]:g}; the other standard errors take it as fixed there."
        for index, name in enumerate(uncertainty.names)
        if uncertainty.at_bound[index]
    ]


def _no_freedom(uncertainty: Uncertainty) -> str | None:
    if np.isfinite(uncertainty.variance_factor):
        return None
    return "there are no more observations than unknowns, so the noise and the standard errors are not known."


def _other_optima(uncertainty: Uncertainty, others: Sequence[Optimum]) -> str | None:
    """Name the distinct optima that fit as well."""
    descriptions = []
    for tie in [other.iterate for other in others if other.is_tie][:_MAX_TIES]:
        indices = np.flatnonzero(differing(uncertainty, tie, uncertainty.optimum))
        descriptions.append(listing(f"{uncertainty.names[k]} = {tie.unknowns[k]:.4g}" for k in indices))
    if not descriptions:
        return None
    subject = "another optimum fits" if len(descriptions) == 1 else "other optima fit"
    choice = "the nearest to the start" if uncertainty.problem.has_start.any() else "an arbitrary choice"
    return (
        f"{subject} the data equally well: {'; '.join(descriptions)}. The one reported is {choice}, "
        "and its intervals do not allow for any other. Choose with starts or bounds."
    )


def _exceeds_stated_noise(uncertainty: Uncertainty) -> bool:
    if uncertainty.problem.objective.estimates_spread or not uncertainty.has_freedom:
        return False
    return bool(special.chdtrc(uncertainty.degrees_of_freedom, uncertainty.chi_squared) < _UNLIKELY_SUM)


def _little_explained(uncertainty: Uncertainty) -> str | None:
    unexplained = uncertainty.optimum.pattern.unexplained
    if unexplained < _LITTLE_EXPLAINED:
        return None
    share = f"only {1 - unexplained:.0%}" if unexplained < 0.995 else "none"
    return (
        f"the fit explains {share} of the variation in the data. Unless they are mostly noise, the model does not fit "
        "them or the search missed its optimum: look at the plot, and try other starts."
    )


def _misfit(uncertainty: Uncertainty) -> str | None:
    """Name the plainest sign that the model and its noise are not what made the data."""
    pattern = uncertainty.optimum.pattern
    columns = np.array(uncertainty.problem.observed.names)
    if pattern.drowned and uncertainty.problem.objective.level_count:
        return (
            f"the data of {', '.join(pattern.drowned)} are smaller than the noise of the other columns, and have next "
            "to no say in the fit. If they are more precise than that, use noise = per-column or relative."
        )
    correlated = (pattern.correlations > _CORRELATED) & (pattern.scores > _BEYOND_CHANCE)
    if correlated.any():
        return (
            f"the model does not fit the data: the residuals of {', '.join(columns[correlated])} follow a pattern "
            f"(neighbours correlate by {pattern.correlations[correlated].max():.2f}), which independent noise would "
            f"not. {_ADVICE}"
        )
    column = pattern.false_alarms.argmin()
    if pattern.false_alarms[column] < _UNLIKELY_PEAK:
        return (
            f"the model does not fit the data: the residuals of {columns[column]} oscillate with a period of "
            f"{2 * np.pi / pattern.peak_frequencies[column]:.3g}, which independent noise would not. {_ADVICE}"
        )
    if _exceeds_stated_noise(uncertainty):
        ratio = np.sqrt(uncertainty.chi_squared / uncertainty.degrees_of_freedom)
        return f"the model does not fit the data: the residuals are {ratio:.3g} times the stated noise. {_ADVICE}"
    return None
