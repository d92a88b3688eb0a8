"""heyoka and Diffrax, which compile a problem before they solve it. Both take the constant `k` as an argument."""

import itertools
import math
import os

import heyoka
import numpy as np

from suite.clock import timed
from suite.held_out import Varied
from suite.search import race
from suite.solvers import OUTPUTS, Solver
from suite.truth import Truth, truth_of

# Before JAX is imported.
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
os.environ["JAX_ENABLE_X64"] = "1"
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "0"
heyoka.llvm_state.set_diskcache_enabled(False)
heyoka.llvm_state.set_memcache_limit(0)

# A run that needs more steps is a miss.
HEYOKA_STEPS = 1_000_000
DIFFRAX_STEPS = 50_000
IMPLICIT = "Kvaerno5"
# heyoka's quickest ways to compile, and the one that gives its fastest code.
HEYOKA_BUILDS = (
    {"opt_level": 0},
    {"opt_level": 0, "compact_mode": True},
    {"opt_level": 1},
    {"opt_level": 3, "fast_math": True},
)
HEYOKA_ROUNDS = 3


def _taylor(problem: Varied, tol: float, build: dict):
    states = [heyoka.expression(f"y{index}") for index in range(len(problem.start))]
    rates = problem.rates(heyoka.par[0], heyoka, heyoka.time, *states)
    start = np.array(problem.start, float)
    return heyoka.taylor_adaptive(list(zip(states, rates, strict=True)), start, tol=tol, pars=[problem.k], **build)


def _propagate(integrator, problem: Varied, times: np.ndarray) -> np.ndarray:
    integrator.time = 0.0
    integrator.state[:] = problem.start
    integrator.pars[0] = problem.k
    return integrator.propagate_grid(times, max_steps=HEYOKA_STEPS)[-1].T


def heyoka_seconds(problem: Varied, target: float) -> tuple[float, float]:
    """Return the time of the first answer and of a later one, each with the build that suits it best."""
    truth = truth_of(problem)
    grid = np.linspace(*problem.span, OUTPUTS)

    def reaches(tol):
        values = _propagate(_taylor(problem, tol, HEYOKA_BUILDS[-1]), problem, truth.times)
        return values.shape[1] == len(truth.times) and truth.error(values) <= target

    # The tolerance sets the order of the method, and so is compiled in.
    tol = next(filter(reaches, (10.0**-digits for digits in range(5, 17))), None)
    if tol is None:
        return math.inf, math.inf
    first = later = math.inf
    for build, _ in itertools.product(HEYOKA_BUILDS, range(HEYOKA_ROUNDS)):
        compiling, integrator = timed(_taylor, problem, tol, build)
        first = min(first, compiling + timed(_propagate, integrator, problem, grid)[0])
        later = min(later, timed(_propagate, integrator, problem, grid)[0])
    return first, later


def _at_outputs(truth: Truth) -> Truth:
    """Keep the times that are nearest to even ones, and those of the peaks, which set the scale of the error."""
    even = np.searchsorted(truth.times, np.linspace(*truth.times[[0, -1]], OUTPUTS))
    kept = np.union1d(even, np.abs(truth.states).argmax(1))
    return Truth(truth.times[kept], truth.states[:, kept], truth.variables)


def _with_diffrax(problem: Varied, method: str, truth: Truth) -> tuple[float, Solver]:
    """Return the seconds that tracing and compiling take, and the solver. One compilation serves all tolerances."""
    import diffrax
    import jax
    import jax.numpy as jnp

    sizes = problem.floor * np.abs(truth.states).max(1)

    def integrate(k, tol):
        controller = diffrax.PIDController(rtol=tol, atol=tol * sizes)
        if method == IMPLICIT:
            # Its interpolation is only cubic, so it does better to step onto the outputs.
            controller = diffrax.ClipStepSizeController(controller, step_ts=jnp.array(truth.times))
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, _: jnp.stack(problem.rates(k, jnp, t, *y))),
            getattr(diffrax, method)(),
            *map(float, problem.span),
            None,
            jnp.array(problem.start, float),
            saveat=diffrax.SaveAt(ts=truth.times),
            stepsize_controller=controller,
            adjoint=diffrax.ForwardMode(),
            max_steps=DIFFRAX_STEPS,
            throw=False,
        ).ys

    seconds, compiled = timed(lambda: jax.jit(integrate).lower(1.0, 1.0).compile())

    def solve(tol):
        values = np.asarray(compiled(float(problem.k), tol)).T
        return (lambda _: values) if np.isfinite(values).all() else None

    return seconds, solve


def diffrax_seconds(problem: Varied, target: float) -> tuple[float, float]:
    """Return the time of the first answer and of a later one, each with the method that suits it best."""
    truth = _at_outputs(truth_of(problem))
    methods = (IMPLICIT if problem.stiff else "Dopri8", "Tsit5")
    built = {method: _with_diffrax(problem, method, truth) for method in methods}
    runs = race({method: solve for method, (_, solve) in built.items()}, truth, target)
    later = {method: run.seconds_to(target) for method, run in runs.items()}
    return min(built[method][0] + later[method] for method in methods), min(later.values())
