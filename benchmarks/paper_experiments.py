"""Reruns the experiments of Baty & Baty (arXiv 2302.12260), beside symode's defaults on the same problems.

    python benchmarks/paper_experiments.py [--only WORD] [--keep FOLDER] [--images FOLDER]

Prints the tables of docs/paper.md and draws its figures, in about 45 minutes on one thread. Times are CPU seconds.
"""

import argparse
import re
import statistics
import time
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from paper_recipes import EQUATIONS, RECIPES, SEEDS, Recipe

import symode

# Each figure's panels. The history is shown for the recipes that the paper compares by it.
FIGURES = {
    "tutorial": [
        "no physics, 26 data",
        "no physics, 61 early data",
        "tutorial, late points only",
        "tutorial, one datum",
    ],
    "oscillators": ["harmonic, one datum", "harmonic, two data and energy", "pendulum, 3 layers", "pendulum, 4 layers"],
    "hard": [
        "harmonic 130, energy",
        "double well, y0 = 1.41421",
        "van der Pol 5, early data",
        "van der Pol 5, data throughout",
    ],
}
COMPARED = FIGURES["oscillators"]
RECIPE_COLOUR, DEFAULT_COLOUR, TRUTH_COLOUR = "#d55e00", "#0072b2", "#c8c8c8"


def solve(recipe: Recipe, **options) -> symode.Solution:
    try:
        return symode.solve(recipe.path, overrides=recipe.overrides, **options)
    except symode.NotConverged as missed:
        return missed.solution


def by_recipe(recipe: Recipe, seed: int, keep: Path | None) -> symode.Solution:
    """With `keep`, a run that is saved there is not repeated."""
    path = keep and keep / f"{re.sub(r'[^a-z0-9]+', '-', recipe.name.lower())}-{seed}.safetensors"
    if path and path.exists():
        return symode.load(path)
    return solve(recipe, seed=seed, save=path, **recipe.options)


def differences(solution: symode.Solution, truth: symode.Solution) -> tuple[float, float]:
    """On 1,000 points: the MSE, as in the paper, and symode's relative error."""
    times = np.linspace(*truth.span, 1000)
    gap, size = np.abs(solution(times) - truth(times)), np.abs(truth(times)).max(1)
    return float((gap**2).mean()), float((gap.max(1) / size).max())


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    print("|---" * len(names) + "|")


def recipes_table(recipes: list[Recipe], truths: dict, keep: Path | None) -> dict[str, symode.Solution]:
    header("experiment", "the paper", "lowest loss", "MSE", "error", "verdict")
    first = {}
    for recipe in recipes:
        runs = [by_recipe(recipe, seed, keep) for seed in recipe.seeds]
        first[recipe.name] = runs[0]
        figures = [(run.history["total"][-1], *differences(run, truths[recipe.name])) for run in runs]
        cells = [", ".join(f"{value:.0e}" for value in column) for column in zip(*figures, strict=True)]
        row(recipe.name, recipe.finding, *cells, ", ".join(dict.fromkeys(run.report.status for run in runs)))
    return first


def defaults_table() -> None:
    header("equation file", "median time", "slowest", "worst error", "verdict")
    names = {recipe.equation for recipe in RECIPES} | {"duffing", "duffing_one_well", "duffing_separatrix"}
    for name in sorted(names):
        problem = Recipe(name, name, "", {})
        truth, seconds, runs = symode.solve(problem.path, tol=1e-7), [], []
        for seed in SEEDS:
            started = time.process_time()
            runs.append(solve(problem, network="mlp", seed=seed, reference=False))
            seconds.append(time.process_time() - started)
        worst = max(differences(run, truth)[1] for run in runs)
        verdicts = ", ".join(dict.fromkeys(run.report.status for run in runs))
        row(f"`{name}`", f"{statistics.median(seconds):.1f} s", f"{max(seconds):.1f} s", f"{worst:.0e}", verdicts)


def draw(recipes: list[Recipe], runs: dict, truths: dict, path: Path) -> None:
    """The first variable of each recipe's first seed, over the true curve and that of symode's defaults."""
    histories = all(recipe.name in COMPARED for recipe in recipes)
    figure = Figure(figsize=(12, 5.4) if histories else (10, 5), layout="constrained")
    axes = figure.subplots(2, len(recipes) if histories else len(recipes) // 2).ravel()
    for recipe, ax in zip(recipes, axes, strict=False):
        run, truth = runs[recipe.name], truths[recipe.name]
        t, points = np.linspace(*truth.span, 1500), np.array(run.report.details["collocation"])
        ax.plot(t, truth(t)[0], color=TRUTH_COLOUR, lw=4, label="solution")
        ax.plot(t, solve(recipe, network="mlp")(t)[0], color=DEFAULT_COLOUR, lw=1, ls="--", label="mlp, defaults")
        ax.plot(t, run(t)[0], color=RECIPE_COLOUR, lw=1.3, label="recipe")
        ax.plot(recipe.data_times, truth(recipe.data_times)[0], "ko", ms=3, label="data")
        ax.plot(points, np.full(len(points), 0.02), "k|", ms=4, transform=ax.get_xaxis_transform(), label="collocation")
        ax.set(title=recipe.name, xlabel="t")
    for recipe, ax in zip(recipes, axes[len(recipes) :], strict=False):
        history = runs[recipe.name].history
        ax.semilogy(history["step"], history["total"], color="k", lw=0.8, label="loss")
        ax.semilogy(history["step"], history["mse"], color=RECIPE_COLOUR, lw=0.8, label="MSE")
        ax.set(xlabel="step", ylim=(1e-8, 1e2))
        ax.legend(frameon=False, loc="lower left")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=75)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="WORD", help="Run only the recipes whose name holds this.")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="Save each run here, and reuse those saved.")
    parser.add_argument("--images", type=Path, default=EQUATIONS.parent / "docs" / "images", metavar="FOLDER")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for folder in filter(None, (arguments.keep, arguments.images)):
        folder.mkdir(parents=True, exist_ok=True)

    recipes = {recipe.name: recipe for recipe in RECIPES if arguments.only in recipe.name}
    # The default network, checked against SciPy, stands for the solution.
    truths = {name: symode.solve(r.path, overrides=r.overrides, tol=1e-7) for name, r in recipes.items()}
    runs = recipes_table(list(recipes.values()), truths, arguments.keep)
    if not arguments.only:
        defaults_table()
    for figure, names in FIGURES.items():
        if recipes.keys() >= set(names):
            draw([recipes[name] for name in names], runs, truths, arguments.images / f"paper-{figure}.png")


if __name__ == "__main__":
    main()
