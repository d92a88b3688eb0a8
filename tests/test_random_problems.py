"""No random problem with a known answer is called converged with an error above its tolerance."""

import collections
import importlib
import os
import pkgutil

import pytest
import random_problems

import symode

GENERATORS = [module.name for module in pkgutil.iter_modules(random_problems.__path__)]


def outcome_of(problem):
    options = {"tol": problem.tol, "reference": False, **getattr(problem, "options", {})}
    try:
        solution = symode.solve(symode.parse(problem.text), **options)
    except symode.NotConverged:
        return "refused"
    return "right" if problem.error(solution) <= problem.tol else "wrong"


@pytest.mark.parametrize("name", GENERATORS)
def test_no_random_problem_is_called_converged_with_an_error_above_tol(name):
    """SYMODE_PROBLEMS=1000 takes that many from each generator; with `pytest -s` it prints the counts by kind."""
    generator = importlib.import_module(f"random_problems.{name}")
    seeds = collections.defaultdict(list)
    count = getattr(generator, "EACH_KIND", 3) * len(generator.KINDS)
    for seed in range(int(os.environ.get("SYMODE_PROBLEMS", count))):
        problem = generator.generate(seed)
        seeds[problem.kind, outcome_of(problem)].append(seed)
    for kind in generator.KINDS:
        print(kind, *(f"{len(seeds[kind, outcome])} {outcome}" for outcome in ("right", "refused", "wrong")), sep=", ")
    assert not [seed for kind in generator.KINDS for seed in seeds[kind, "wrong"]]
    for kind in set(generator.KINDS) - set(getattr(generator, "UNANSWERABLE", ())):
        assert len(seeds[kind, "right"]) > len(seeds[kind, "refused"]), kind
