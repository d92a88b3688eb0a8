"""Metropolis-Hastings on many short chains in step, so that each round of proposals is one batch.

A chain proposes either an independent draw from a mixture of t distributions, with one for each mode, or a jump by the
difference of two earlier draws (differential evolution; ter Braak and Vrugt, 2008). The first gives nearly independent
draws where the mixture fits, and the second follows a posterior of any shape. Both adapt only between runs.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from symode.system.records import Array

# The degrees of freedom of the proposals, whose tails have to be heavier than the posterior's, and more for each
# dimension, since the draws of a t distribution spread over more radii than those of a normal one do.
_MIN_FREEDOM = 4.0
# No mode is proposed less often than this share of an even split, and no kind of proposal less often than this.
_MIN_SHARE = 0.1
# The first chains are picked from this many independent proposals each.
_FIRST_PROPOSALS = 4
# A mode is fitted anew if it has this many draws for each dimension.
_DRAWS_PER_DIMENSION = 10


class Mixture:
    """A mixture of multivariate t distributions, each with the mean and the covariance of a cloud of points."""

    def __init__(self, clouds: Sequence[Array], shares: Array) -> None:
        self.clouds = clouds
        self.shares = (1 - _MIN_SHARE) * shares / shares.sum() + _MIN_SHARE / len(shares)
        size = clouds[0].shape[1]
        self._means = [cloud.mean(0) for cloud in clouds]
        # Triangular roots of the covariances, by QR, since a narrow ridge would lose its digits in a covariance.
        self._roots = [
            np.linalg.qr((cloud - mean) / np.sqrt(len(cloud)), "r") + 1e-12 * np.diag(cloud.std(0))
            for cloud, mean in zip(clouds, self._means, strict=True)
        ]
        self._size = size
        self._freedom = _MIN_FREEDOM + size

    def sample(self, count: int, random: np.random.Generator) -> Array:
        points = random.normal(size=(count, self._size))
        points /= np.sqrt(random.chisquare(self._freedom, (count, 1)) / self._freedom)
        modes = random.choice(len(self.shares), count, p=self.shares)
        for index, (mean, root) in enumerate(zip(self._means, self._roots, strict=True)):
            points[modes == index] = mean + points[modes == index] @ root
        return points

    def by_mode(self, points: Array) -> Array:
        """Return the logarithm of each mode's part in the density, up to one constant, (modes, points)."""
        parts = []
        for share, mean, root in zip(self.shares, self._means, self._roots, strict=True):
            standardised = np.linalg.solve(root.T, (points - mean).T).T
            log_densities = -(self._freedom + self._size) / 2 * np.log1p((standardised**2).sum(1) / self._freedom)
            parts.append(np.log(share) + log_densities - np.log(np.abs(root.diagonal())).sum())
        return np.array(parts)

    def log_density(self, points: Array) -> Array:
        return np.asarray(special.logsumexp(self.by_mode(points), 0))

    def fitted_to(self, points: Array) -> Self:
        """Fit each mode to the points (points, coordinates) that are most likely its own."""
        modes = self.by_mode(points).argmax(0)
        clouds = []
        for index, cloud in enumerate(self.clouds):
            own = points[modes == index]
            is_enough = len(np.unique(own[:, 0])) >= _DRAWS_PER_DIMENSION * points.shape[1]
            clouds.append(own if is_enough else cloud)
        return type(self)(clouds, np.bincount(modes, minlength=len(clouds)).astype(float))


class Run(NamedTuple):
    """Some rounds of all chains."""

    # (rounds, chains, coordinates)
    points: Array
    # The share of the independent proposals that were accepted.
    acceptance: float


class Chains:
    """`count` chains on the `density`, which start on an importance sample from the `mixture`."""

    def __init__(
        self, density: Callable[[Array], Array], mixture: Mixture, count: int, random: np.random.Generator
    ) -> None:
        self.mixture = mixture
        self._density = density
        self._random = random
        proposals = mixture.sample(_FIRST_PROPOSALS * count, random)
        log_densities = density(proposals)
        # Drawing without replacement, by Gumbel's trick, keeps the chains apart where a few weights dominate.
        chosen = np.argsort(mixture.log_density(proposals) - log_densities - random.gumbel(size=len(proposals)))[:count]
        self._points = proposals[chosen]
        self._log_densities = log_densities[chosen]
        self._history = self._points.copy()
        self._independent_share = 0.5

    def run(self, rounds: int) -> Run:
        """Take steps with the present proposals."""
        random = self._random
        count = len(self._points)
        points = []
        accepted = []
        for _ in range(rounds):
            is_independent = random.uniform(size=count) < self._independent_share
            proposals = np.where(is_independent[:, None], self.mixture.sample(count, random), self._jumps())
            log_densities = self._density(proposals)
            back_over_forth = self.mixture.log_density(self._points) - self.mixture.log_density(proposals)
            log_ratios = log_densities - self._log_densities + np.where(is_independent, back_over_forth, 0.0)
            moves = np.log(random.uniform(size=count)) < log_ratios
            self._points = np.where(moves[:, None], proposals, self._points)
            self._log_densities = np.where(moves, log_densities, self._log_densities)
            points.append(self._points)
            accepted.append(moves[is_independent])
        return Run(np.array(points), float(np.concatenate(accepted).mean()))

    def adapt(self, run: Run) -> None:
        """Fit the proposals to a run, and use the independent ones more where they are accepted more."""
        self._history = run.points.reshape(-1, run.points.shape[-1])
        self.mixture = self.mixture.fitted_to(self._history)
        self._independent_share = float(np.clip(2.5 * run.acceptance, 2 * _MIN_SHARE, 1 - _MIN_SHARE))

    def _jumps(self) -> Array:
        """Propose by differential evolution, with lengths from the best for a normal posterior down to a tenth."""
        random = self._random
        count, size = self._points.shape
        first, second = self._history[random.integers(len(self._history), size=(2, count))]
        lengths = 2.38 / np.sqrt(2 * size) * 10 ** -(random.uniform(size=(count, 1)) ** 2)
        return np.asarray(self._points + lengths * (first - second))


def effective_draws(values: Array) -> Array:
    """Estimate the effective sample size of each quantity in `values` (rounds, chains, quantities).

    The chains are independent, so the variance of their means shows how much each is worth. That is done for the
    normal scores of the ranks, and of the distances from the median, which tell of the bulk and of the tails.
    """
    rounds, chains, _ = values.shape
    sizes = []
    for quantity in (values, np.abs(values - np.median(values, (0, 1)))):
        scores = _normal_scores(quantity)
        sizes.append(chains * scores.var((0, 1)) / scores.mean(0).var(0, ddof=1))
    return np.asarray(np.nan_to_num(np.minimum(np.min(sizes, 0), rounds * chains)))


def drifts(values: Array) -> Array:
    """Compare the second half of the rounds with the first, in standard errors of that difference, (quantities,)."""
    found = []
    for quantity in (values, np.abs(values - np.median(values, (0, 1)))):
        early, late = np.array_split(_normal_scores(quantity), 2)
        changes = late.mean(0) - early.mean(0)
        found.append(np.abs(changes.mean(0)) / changes.std(0, ddof=1) * np.sqrt(len(changes)))
    return np.asarray(np.nan_to_num(np.max(found, 0), nan=np.inf))


def _normal_scores(values: Array) -> Array:
    """Replace each quantity's values by the normal quantiles of their ranks. Equal values share their mean rank."""
    scores = []
    for column in values.reshape(-1, values.shape[-1]).T:
        _, positions, counts = np.unique(column, return_inverse=True, return_counts=True)
        scores.append(special.ndtri((counts.cumsum() - counts / 2) / len(column))[positions])
    return np.column_stack(scores).reshape(values.shape)
