"""Times `network = mlp` beside the recipes of Baty & Baty written in plain torch, on one thread.

    python benchmarks/deep_speed.py [--steps N]

Times are CPU seconds. With --steps the plain recipes are cut short, and their full times extrapolated.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from paper_recipes import EQUATIONS, RECIPES, Recipe

import symode

TOL = 1e-6
SEEDS = (0, 1, 2)
# symode's Adam step is timed over this many steps, set-up, history and verdict included.
ADAM_STEPS = 5000


def slope(y, t):
    return torch.autograd.grad(y, t, torch.ones_like(y), create_graph=True)[0]


def second_order(acceleration: Callable, energy: Callable | None = None) -> Callable:
    """From times and the network's values there to the residuals of y'' = acceleration(y, y'), and the energy."""

    def physics(t, y):
        v = slope(y, t)
        return [slope(v, t) - acceleration(y, v)], energy and energy(y, v)

    return physics


def double_well(t, y):
    y1, y2 = y[:, :1], y[:, 1:]
    residuals = [slope(y1, t) - 12 * y2, slope(y2, t) + 12 * (y1**3 - y1)]
    return residuals, 144 * (y2**2 / 2 + y1**4 / 4 - y1**2 / 2)


PHYSICS = {
    "harmonic, two data and energy": second_order(lambda y, v: -400 * y, lambda y, v: v**2 / 2 + 200 * y**2),
    "pendulum, 4 layers": second_order(lambda y, v: -625 * y.sin(), lambda y, v: v**2 / 2 - 625 * y.cos()),
    "anharmonic": second_order(lambda y, v: -240.25 * y**3, lambda y, v: v**2 / 2 + 240.25 * y**4 / 4),
    "double well, y0 = 1.8": double_well,
    "van der Pol 1/3": second_order(lambda y, v: -225 * y + 5 * (1 - y**2) * v),
}


def error(values: np.ndarray, truth: np.ndarray) -> float:
    return float((np.abs(values - truth).max(1) / np.abs(truth).max(1)).max())


def plain_torch(recipe: Recipe, truth: symode.Solution, times: np.ndarray, steps: int) -> tuple[float, float]:
    """Seconds a step and the final error, with torch's defaults: float32, nested autograd and `torch.optim.Adam`."""
    settings, physics = recipe.settings, PHYSICS[recipe.name]
    torch.manual_seed(0)
    layers = [torch.nn.Linear(1, 32), torch.nn.Tanh()]
    for _ in range(settings.get("depth", 3) - 1):
        layers += [torch.nn.Linear(32, 32), torch.nn.Tanh()]
    net = torch.nn.Sequential(*layers, torch.nn.Linear(32, len(truth.variables)))
    optimizer = torch.optim.Adam(net.parameters(), lr=settings["lr"])

    sampled = recipe.data_times
    t_data, y_data = torch.tensor(sampled)[:, None], torch.tensor(truth(sampled).T, dtype=torch.float32)
    t = torch.linspace(times[0], times[-1], settings["collocation"])[:, None].requires_grad_()
    first_energy = truth.report.invariants[0]["value"] if "w_e" in settings else None

    started = time.process_time()
    for _ in range(steps):
        optimizer.zero_grad()
        residuals, energy = physics(t, net(t))
        loss = ((net(t_data) - y_data) ** 2).mean(0).sum() + settings["w_f"] * sum((r**2).mean() for r in residuals)
        if first_energy is not None:
            loss = loss + settings["w_e"] * ((energy - first_energy) ** 2).mean()
        loss.backward()
        optimizer.step()
    seconds = time.process_time() - started
    with torch.no_grad():
        return seconds / steps, error(net(torch.tensor(times, dtype=torch.float32)[:, None]).numpy().T, truth(times))


def timed(recipe: Recipe, **options) -> tuple[float, symode.Solution]:
    """Everything from reading the file to the verdict."""
    started = time.process_time()
    try:
        solution = symode.solve(recipe.path, reference=False, **options)
    except symode.NotConverged as missed:
        solution = missed.solution
    return time.process_time() - started, solution


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="Steps of each plain-torch recipe [all].")
    cut = parser.parse_args().steps
    torch.set_num_threads(1)
    # Neither side is charged for its imports.
    symode.solve(EQUATIONS / "tutorial.txt", network="mlp")

    print("| recipe | plain torch | its error | `mlp`, tol 1e-6 | its error | faster by | plain step | symode's step |")
    print("|---" * 8 + "|")
    for recipe in (recipe for recipe in RECIPES if recipe.name in PHYSICS):
        truth = symode.solve(recipe.path, tol=1e-10)
        times, steps = np.linspace(*truth.span, 1000), recipe.settings["steps"]
        plain_step, plain_error = plain_torch(recipe, truth, times, cut or steps)
        own_step = timed(recipe, **recipe.options | {"steps": ADAM_STEPS})[0] / ADAM_STEPS
        runs = [timed(recipe, network="mlp", tol=TOL, seed=seed) for seed in SEEDS]
        seconds = statistics.median(seconds for seconds, _ in runs)
        worst = max(error(solution(times), truth(times)) for _, solution in runs)
        cells = [
            recipe.name,
            f"{plain_step * steps:.0f} s" + (" (extrapolated)" if cut else ""),
            "" if cut else f"{plain_error:.0e}",
            f"{seconds:.2f} s",
            f"{worst:.0e}",
            f"{plain_step * steps / seconds:.0f} times",
            f"{plain_step * 1e3:.2f} ms",
            f"{own_step * 1e3:.2f} ms",
        ]
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
