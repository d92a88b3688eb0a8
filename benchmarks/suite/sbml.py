"""A folder of SBML models, from the file to the values, beside libroadrunner."""

import gc
import json
import time
from pathlib import Path
from unittest import mock

import numpy as np

from suite.clock import apart, timed
from suite.problems import EQUATIONS
from suite.tables import duration, ratios, table, typical

PACKAGES = ("python-libsbml", "libroadrunner")
# SBML states no span. A model has this one, unless a JSON file of its name has a "span".
SPAN = (0, 100)
OUTPUTS = 200
RTOL = 1e-8
# libroadrunner may take so many steps between two outputs.
MOST_STEPS = 1_000_000
# Pays for what is imported or built on first use.
WARM_UP = str(EQUATIONS / "enzyme.xml")
STAGES = ("read", "compile", "train", "reference")


def span_of(path: str) -> tuple[float, float]:
    described = Path(path).with_suffix(".json")
    return tuple(json.loads(described.read_text()).get("span", SPAN)) if described.exists() else SPAN


def with_symode(path: str) -> dict:
    """Return the seconds of the default call and of its stages, and its verdict."""
    from sympy.core.cache import clear_cache

    import symode

    span = span_of(path)
    clear_cache()
    gc.freeze()  # as in `default.first_calls`
    started = time.process_time()
    try:
        problem = symode.read(path, span=span)
        variables = len(problem.system.variables)
        read = time.process_time() - started
        solution = symode.solve(problem)
    except (symode.ProblemError, symode.NotConverged) as error:
        return {"failure": str(error)}
    solution(np.linspace(*span, OUTPUTS))
    return {"all": time.process_time() - started, "read": read, "variables": variables, **solution.report.seconds}


def with_roadrunner(path: str) -> dict:
    """Return the seconds to load a model, and to simulate it."""
    from roadrunner import RoadRunner

    span = span_of(path)
    try:
        load, model = timed(RoadRunner, path)
        model.integrator.relative_tolerance = RTOL
        model.integrator.maximum_num_steps = MOST_STEPS
        return {"load": load, "simulate": timed(model.simulate, *span, OUTPUTS)[0]}
    except RuntimeError as error:
        return {"failure": str(error)}


def first_calls(solver: str, paths: list[str]) -> list[dict]:
    """Solve each model once. Needs a fresh process: both solvers cache what they compile."""
    # Before symode is imported, so that the stages in its report are CPU time too.
    with mock.patch("time.perf_counter", time.process_time):
        return list(map(globals()[solver], [WARM_UP, *paths]))[1:]


def measure(settings):
    paths = [path for path in sorted(settings.models.glob("*.xml")) if not settings.only or path.stem in settings.only]
    names = [str(path.resolve()) for path in paths]
    ours = apart("suite.sbml.first_calls", "with_symode", names)()
    theirs = apart("suite.sbml.first_calls", "with_roadrunner", names)()
    for path, own, rival in zip(paths, ours, theirs, strict=True):
        yield {"name": path.stem, **own, **rival}


def _rival(row: dict) -> float:
    return row["load"] + row["simulate"]


def render(rows):
    solved = [row for row in rows if "failure" not in row]
    if not solved:
        return f"None of the {len(rows)} models was solved by both."
    times = (typical([row[key] for row in solved]) for key in (*STAGES, "all", "load", "simulate"))
    factor = ratios([row["all"] for row in solved], list(map(_rival, solved)))
    header = ("solved by both", *STAGES, "in all", "libroadrunner: load", "simulate", "times as long")
    return table(header, [(f"{len(solved)} of {len(rows)}", *times, factor)])


def details(rows):
    def cells(row):
        times = (duration(row[key]) for key in (*STAGES, "all", "load", "simulate"))
        return row["name"], row["variables"], *times, f"{row['all'] / _rival(row):.1f}"

    solved = sorted((row for row in rows if "failure" not in row), key=lambda row: row["all"] / _rival(row))
    failures = (f"{row['name']}: {row['failure']}" for row in rows if "failure" in row)
    header = ("model", "variables", *STAGES, "all", "load", "simulate", "ratio")
    return "\n".join([table(header, map(cells, solved)), *failures])
