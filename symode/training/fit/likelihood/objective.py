"""What a fit minimises: minus twice the logarithm of the likelihood times the prior."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from symode.system.records import Array
from symode.training.fit.likelihood.distributions import Normal
from symode.training.fit.likelihood.factors import Factor

# No noise level is estimated below this share of the signal, where the solver's own error would set it.
MIN_LEVEL = 1e-9


class LeastSquares(NamedTuple):
    """The objective near some outputs, as a sum of squares. Its rows are those of each factor in turn."""

    residuals: Array  # (rows,)
    by_outputs: sparse.csr_array  # (rows, outputs)
    # (rows,): the derivative by the logarithm of the row's scale, and the position of its factor.
    by_log_scale: Array
    owners: Array
    # (rows,): as in `Squares`.
    kinks: Array
    # (observations,): the residual of each observation's mean, and the change in the mean that is one unit of it.
    standardised: Array
    sigmas: Array


@dataclass(frozen=True, eq=False)
class Objective:
    """The factors of the `data`, and the `penalties`: priors, and conditions that constrain the fit.

    Estimated noise levels are profiled out: at any outputs, they take their most likely values.
    """

    data: Sequence[Factor]
    penalties: Sequence[Factor] = ()

    @cached_property
    def factors(self) -> list[Factor]:
        return [*self.data, *self.penalties]

    @cached_property
    def level_count(self) -> int:
        """The number of noise levels that are estimated with the fit."""
        return sum(factor.has_level for factor in self.data)

    @cached_property
    def estimates_spread(self) -> bool:
        """Whether some noise has a level that is estimated, or a scale whose formula holds unknowns."""
        return any(factor.has_level or factor.has_fitted_scale for factor in self.data)

    @cached_property
    def is_least_squares(self) -> bool:
        """Whether the noise is normal, with weights that do not follow the predictions."""
        return all(type(factor.distribution) is Normal and not factor.scale_varies for factor in self.data)

    def levels(self, outputs: Array, min_level: float = MIN_LEVEL) -> list[float]:
        """Return the level of each factor."""
        return [factor.level(outputs, min_level) for factor in self.factors]

    def deviance(self, outputs: Array, levels: Sequence[float]) -> float:
        """Return the objective, which is infinite where the data or the unknowns are impossible."""
        total = sum(factor.nll(outputs, level).sum() for factor, level in zip(self.factors, levels, strict=True))
        return float(2 * total) if np.isfinite(total) else np.inf

    def nll(self, outputs: Array) -> float:
        """Return minus the logarithm of the likelihood of the data alone, with all its constants."""
        return float(sum(factor.nll(outputs, factor.level(outputs, MIN_LEVEL)).sum() for factor in self.data))

    def signal_sizes(self, outputs: Array) -> Array:
        """Return for each observation the size beside which its noise counts as large or small."""
        return self._by_observation([factor.signal_sizes(outputs) for factor in self.data])

    def least_squares(self, outputs: Array, levels: Sequence[float]) -> LeastSquares:
        """Approximate the objective about `outputs`."""
        parts = [factor.squares(outputs, level) for factor, level in zip(self.factors, levels, strict=True)]
        columns = []
        entries = []
        for factor, part in zip(self.factors, parts, strict=True):
            scale_rows = factor.rows if factor.scale_rows is None else factor.scale_rows
            by_scale = part.by_log_scale * factor.log_scale_slopes(outputs)[part.cells]
            columns.append(np.column_stack([factor.rows[part.cells], scale_rows[part.cells]]).ravel())
            entries.append(np.column_stack([part.by_mean, by_scale]).ravel())
        residuals = np.concatenate([part.residuals for part in parts])
        row_starts = 2 * np.arange(len(residuals) + 1)
        shape = len(residuals), len(outputs)
        return LeastSquares(
            residuals,
            sparse.csr_array((np.concatenate(entries), np.concatenate(columns), row_starts), shape),
            by_log_scale=np.concatenate([part.by_log_scale for part in parts]),
            owners=np.repeat(np.arange(len(parts)), [len(part.residuals) for part in parts]),
            kinks=np.concatenate([part.kinks for part in parts]),
            standardised=self._by_observation([part.residuals for part in parts]),
            sigmas=1 / self._by_observation([part.by_mean for part in parts]),
        )

    def _by_observation(self, by_factor: Sequence[Array]) -> Array:
        """Gather the first entries that each factor of the data has, one for each of its values."""
        gathered = np.empty(sum(len(factor.rows) for factor in self.data))
        for factor, entries in zip(self.data, by_factor, strict=False):
            gathered[factor.rows] = entries[: len(factor.rows)]
        return gathered
