"""Effective draws a second of `--posterior`, beside emcee around `odeint`; and the coverage of its intervals.

Usage: python benchmarks/posterior.py [speed] [coverage]

Both sample the same posterior: flat in the positive unknowns, and in the logarithm of the noise. emcee works in
logarithms, starts on symode's own draws so that it needs no warm-up, and counts with the better of its stretch and its
differential-evolution moves. symode's time is that of its whole call, with the fit. Times are the process's CPU time;
set OMP_NUM_THREADS=1.
"""

import sys
import time

import emcee
import numpy as np
from fitting import NEURON, PREDATORS, Case, timed
from scipy.integrate import odeint

import symode

WALKERS, EMCEE_SECONDS, DATA_SETS = 16, 8.0, 100
EPIDEMIC = Case(
    "SIR, infected seen",
    "S' = -b*S*N; N' = b*S*N - g*N",
    lambda t, u, b, g: [-b * u[0] * u[1], b * u[0] * u[1] - g * u[1]],
    {"b": 1.7, "g": 0.45},
    {"S": 0.999, "N": 0.001},
    False,
    ("N",),
    np.linspace(0, 14, 15),
    noise=0.15,
)


def sample(case, data):
    lines = [case.text, f"t in [0, {case.times[-1]}]"]
    lines += [] if case.fit_initial else [f"{name}(0) = {value}" for name, value in case.initial.items()]
    lines += [f"fit: {name} = {value} in [0, inf]" for name, value in case.truth.items()]
    return symode.solve(symode.parse("\n".join(lines)), data=data, reference=False, posterior=True)


def emcee_rate(case, data, draws, moves):
    """Effective draws a second of the slowest quantity, and the means."""
    observed = np.array([data[name] for name in case.observed]).T
    columns = [list(case.initial).index(name) for name in case.observed]
    count = len(case.constants)

    def log_density(u):
        *values, noise = np.exp(u)
        initial = values[count:] or list(case.initial.values())
        curves = odeint(case.rhs, initial, case.times, tuple(values[:count]), rtol=1e-6, atol=1e-9, tfirst=True)
        return u[:-1].sum() - observed.size * u[-1] - np.sum((curves[:, columns] - observed) ** 2) / (2 * noise**2)

    sampler = emcee.EnsembleSampler(WALKERS, draws.shape[1], log_density, moves=moves)
    started = time.process_time()
    for _ in sampler.sample(np.log(draws[:WALKERS]), iterations=20_000):
        if time.process_time() - started > EMCEE_SECONDS:
            break
    chain = sampler.get_chain()
    # On a short chain this underestimates the autocorrelation time, which favours emcee.
    slowest = emcee.autocorr.integrated_time(chain, tol=0).max()
    return len(chain) * WALKERS / slowest / (time.process_time() - started), np.exp(chain).mean((0, 1))


def speed():
    print("| problem | symode | emcee | ratio | largest difference of the means |\n" + "|---" * 5 + "|")
    sample(EPIDEMIC, EPIDEMIC.data(1))
    for case in (EPIDEMIC, NEURON, PREDATORS):
        data = case.data(0)
        solution, seconds = timed(sample, case, data)
        ours = min(entry["ess"] for entry in solution.report.posterior.values()) / seconds
        draws = solution.posterior.to_numpy()
        runs = [emcee_rate(case, data, draws, moves) for moves in (emcee.moves.StretchMove(), emcee.moves.DEMove())]
        theirs, means = max(runs, key=lambda run: run[0])
        apart = np.abs((means - draws.mean(0)) / draws.std(0)).max()
        print(f"| {case.name} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.0f} | {apart:.2f} sd |", flush=True)


def coverage():
    covered = []
    for seed in range(DATA_SETS):
        found = sample(EPIDEMIC, EPIDEMIC.data(seed)).report.posterior
        covered += [found[name]["ci95"][0] <= true <= found[name]["ci95"][1] for name, true in EPIDEMIC.truth.items()]
    print(f"{EPIDEMIC.name}: {np.mean(covered):.1%} of {len(covered)} 95% intervals cover the truth")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, coverage)}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    for name in sys.argv[1:] or parts:
        parts[name]()
