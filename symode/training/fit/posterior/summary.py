"""Sample the posterior of a fit until its draws can be trusted, or say why they cannot."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symode import failures
from symode.errors import listing
from symode.failures import Failure, Unsolvable
from symode.system.records import Array
from symode.training.fit.descent.iterate import Iterate
from symode.training.fit.findings import Posterior
from symode.training.fit.inference.other_optima import Optimum
from symode.training.fit.inference.profiles import on_plateaus
from symode.training.fit.inference.uncertainty import Uncertainty
from symode.training.fit.posterior.chains import Chains, Mixture, drifts, effective_draws
from symode.training.fit.posterior.density import Coordinates, Density


class _Effort(NamedTuple):
    """The number of chains, and the effective draws that are wanted of each quantity."""

    chains: int
    wanted: int


_BATCHED = _Effort(chains=256, wanted=2000)
_ONE_BY_ONE = _Effort(chains=48, wanted=400)
# The rounds of each run. All runs before the last are its warm-up.
_ROUNDS = (3, 5, 20, 40, 80, 160)
_WARM_UP_RUNS = 2
# Below this many effective draws for each chain, the chains have not mixed. It is an R-hat of about 1.15.
_MIXED = 4.0
# A run has settled if its halves differ by less than this many standard errors.
_MAX_DRIFT = 4.0
_MAX_KEPT = 4000
# Another optimum is a mode of the proposals if its deviance is within this of the best.
_NEARLY_AS_GOOD = 15.0
_MAX_MODES = 4
_CLOUD_POINTS = 500
# What is worth a warning: a mode with this share of the draws, and this share of proposals without a solution.
_NOTABLE_MODE = 0.02
_NOTABLE_FAILURES = 0.05
# A posterior is too heavy-tailed for its moments if its standard deviation is this many times its 95% interval.
_HEAVY_TAILS = 1.0


class Sampled(NamedTuple):
    posterior: Posterior | None
    failure: Failure | None
    warnings: Sequence[str] = ()


def sample_posterior(uncertainty: Uncertainty, optima: Sequence[Optimum], seed: int) -> Sampled:
    """Draw from the posterior, with a mode at each of the `optima` that fit nearly as well as the first."""
    optimum = uncertainty.optimum
    problem = optimum.problem
    is_unbounded = ~np.isfinite(problem.high - problem.low) & ~uncertainty.determined
    if names := [name for name, free in zip(uncertainty.names, is_unbounded, strict=True) if free]:
        return Sampled(None, failures.IMPROPER_POSTERIOR.format(names=listing(names)))
    if not np.isfinite(uncertainty.variance_factor):
        return Sampled(None, failures.IMPROPER_POSTERIOR.format(names="the noise"))

    random = np.random.default_rng(seed)
    modes = [own.iterate for own in optima if own.iterate.ranking < optimum.ranking + _NEARLY_AS_GOOD][:_MAX_MODES]
    spreads = [_scattered_values(mode, random) for mode in modes]
    count = len(problem.unknowns)
    coordinates = Coordinates(problem.low, problem.high, np.min([own[:, :count].std(0) for own in spreads], 0))
    clouds = [np.hstack([coordinates.of(own[:, :count]), np.log(own[:, count:])]) for own in spreads]
    try:
        if names := on_plateaus(uncertainty):
            return Sampled(None, failures.IMPROPER_POSTERIOR.format(names=listing(names)))
        density = Density(optimum, coordinates)
        effort = _BATCHED if density.is_batched else _ONE_BY_ONE
        chains = Chains(density, Mixture(clouds, np.ones(len(clouds))), effort.chains, random)
        return _run_until_trusted(chains, density, effort, [*uncertainty.names, *_level_names(density)])
    except Unsolvable as error:
        return Sampled(None, error.failure)


def _scattered_values(mode: Iterate, random: np.random.Generator) -> Array:
    """Draw unknowns and levels, (points, values), from the normal approximation at a mode, reflected at the bounds."""
    problem = mode.problem
    count = len(mode.unknowns)
    # A direction that the data leave free is given a unit of the transform.
    information_root = np.linalg.qr(np.vstack([mode.reduced_jacobian, np.eye(count)]), "r")
    size = max(_CLOUD_POINTS, 20 * count)
    changes = np.linalg.solve(information_root, random.normal(size=(count, size))).T
    transform = mode.transform
    unknowns = transform.linear_ranges * np.sinh(np.arcsinh(mode.unknowns / transform.linear_ranges) + changes)
    unknowns = np.where(unknowns < problem.low, 2 * problem.low - unknowns, unknowns)
    unknowns = np.where(unknowns > problem.high, 2 * problem.high - unknowns, unknowns)
    anywhere = problem.low + (problem.high - problem.low) * random.uniform(size=unknowns.shape)
    unknowns = np.where((problem.low < unknowns) & (unknowns < problem.high), unknowns, anywhere)

    columns = [unknowns]
    for factor, level in zip(problem.objective.data, mode.levels, strict=False):
        if factor.has_level:
            columns.append(level * np.exp(random.normal(size=(size, 1)) / np.sqrt(len(factor.rows))))
    return np.hstack(columns)


def _level_names(density: Density) -> list[str]:
    observed = density.problem.observed
    factors = [density.problem.objective.data[index] for index in density.with_level]
    return [f"noise({','.join(observed.names[k] for k in np.unique(observed.columns[own.rows]))})" for own in factors]


def _run_until_trusted(chains: Chains, density: Density, effort: _Effort, names: Sequence[str]) -> Sampled:
    """Make ever longer runs, each with proposals that are fitted to the last, until one has mixed and is enough."""
    for index, rounds in enumerate(_ROUNDS):
        density.problem.budget.progress("sampling the posterior")
        density.evaluations = density.unsolved = 0
        run = chains.run(rounds)
        if index >= _WARM_UP_RUNS:
            sizes = effective_draws(run.points)
            is_sound = (sizes > _MIXED * effort.chains) & (drifts(run.points) < _MAX_DRIFT)
            if is_sound.all() and sizes.min() >= effort.wanted:
                break
        chains.adapt(run)

    stride = -(-rounds * effort.chains // _MAX_KEPT)
    points = run.points[::-stride].reshape(-1, len(names))
    values = density.values(run.points).reshape(-1, len(names))
    intervals = np.quantile(values, [0.025, 0.975], axis=0).T
    posterior = Posterior(names, density.values(points), values.mean(0), values.std(0), intervals, sizes)
    if not is_sound.all():
        unsettled = listing(name for name, sound in zip(names, is_sound, strict=True) if not sound)
        return Sampled(posterior, failures.CHAINS_NOT_MIXED.format(names=unsettled))
    return Sampled(posterior, None, _warnings(posterior, chains.mixture.by_mode(points).argmax(0), density))


def _warnings(posterior: Posterior, modes: Array, density: Density) -> list[str]:
    warnings = []
    shares = np.bincount(modes.astype(int)) / len(modes)
    if len(notable := [f"{share:.0%}" for share in shares if share > _NOTABLE_MODE]) > 1:
        warnings.append(
            f"the posterior has several modes, with {listing(notable)} "
            "of the draws. Its means and intervals are over all of them; choose one with bounds or priors."
        )
    is_heavy = posterior.deviations > _HEAVY_TAILS * np.ptp(posterior.intervals, axis=1)
    if names := [name for name, heavy in zip(posterior.names, is_heavy, strict=True) if heavy]:
        warnings.append(
            f"the posterior of {listing(names)} has such heavy tails that its mean and sd cannot be trusted. "
            "Use its interval, or add a prior."
        )
    if density.unsolved > _NOTABLE_FAILURES * density.evaluations:
        warnings.append(
            f"the equations had no solution at {density.unsolved / density.evaluations:.0%} of the proposed draws, "
            "which the posterior takes as impossible."
        )
    return warnings
