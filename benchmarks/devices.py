"""Where a GPU pays: the same work on the CPU and on CUDA, by the wall clock. Prints a table of docs/benchmarks.md."""

import time
from pathlib import Path

import numpy as np
import torch
from suite.tables import duration, figure, table

import symode

EQUATIONS = Path(__file__).resolve().parents[1] / "equations"
TIMES, MEMBERS, REPEATS = 10_000_000, 10_000, 3


def solved(name, device, **options):
    try:
        return symode.solve(EQUATIONS / f"{name}.txt", device=device, reference=False, **options)
    except symode.NotConverged as failure:
        return failure.solution


def training(name, **options):
    return lambda device: lambda: solved(name, device, network="mlp", **options)


def at_many_times(device):
    solution, times = solved("duffing", device), np.linspace(0, 1, TIMES)
    return lambda: solution(times)


def of_many_members(device):
    solution, rng = solved("damped_family", device), np.random.default_rng(0)
    constants = {p.name: rng.uniform(p.low, p.high, MEMBERS) for p in solution.curve.system.varied}
    return lambda: solution(np.linspace(*solution.span, 1000), constants=constants)


def of_a_layer(device):
    problem = symode.parse("y'' = -k*y + f(y, y'); fit: f(y, y'); k = 1; y(0) = 1; y'(0) = 0; t in [0, 10]")
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    layer = symode.Layer(problem, ["k", "y(0)"], {"f": net}).to(device)
    times = torch.linspace(0, 10, 20, device=device)
    values = (torch.rand(MEMBERS, 2) + 0.5).to(device).requires_grad_()
    return lambda: layer(times, values).square().sum().backward()


WORK = {
    "`mlp` on `duffing`, defaults": training("duffing"),
    "`mlp`, 10 Gauss-Newton steps, width 96, 1,000 points": training("duffing", width=96, collocation=1000, steps=10),
    "`mlp`, 50 Adam steps, width 128, 5,000 points": training(
        "duffing", optimizer="adam", width=128, collocation=5000, steps=50
    ),
    f"`duffing` at {TIMES:,} times": at_many_times,
    f"`damped_family`, {MEMBERS:,} members at 1,000 times": of_many_members,
    f"a `Layer` with a neural term, {MEMBERS:,} members, with gradients": of_a_layer,
}


def seconds(call):
    started = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return time.perf_counter() - started


def main():
    rows = []
    for label, prepare in WORK.items():
        cpu, gpu = (min(map(seconds, [prepare(device)] * REPEATS)) for device in ("cpu", "cuda"))
        rows.append((label, duration(cpu), duration(gpu), figure(cpu / gpu)))
    print(table(("work", "cpu", "cuda", "cpu / cuda"), rows))
    print(
        f"\nMeasured on {torch.cuda.get_device_name()}; torch {torch.__version__}, {torch.get_num_threads()} threads."
    )


if __name__ == "__main__":
    main()
