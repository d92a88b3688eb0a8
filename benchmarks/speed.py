"""Times symode beside other solvers. docs/benchmarks.md has the method and the results."""

import argparse
import importlib
import json
import os
import sys
from pathlib import Path
from types import ModuleType

from suite import tables
from suite.clock import BENCHMARKS, THREAD_SETTINGS
from suite.libraries.setups import SETUPS

# Each is a module of `suite` with `measure(settings)`, which yields rows, and `render(rows)`, which gives Markdown.
# Its `details(rows)`, if any, are only printed.
QUICK = ("default", "integrators", "boundary", "chain", "precision", "startup", "scaling", "evaluation", "threads")
SECTIONS = (*QUICK, "discontinuities", "answers", "sbml", "peers", "memory")
RESULTS = BENCHMARKS.parent / "build" / "benchmarks"


def read_settings() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"Any of {', '.join(SECTIONS)} [the first nine].")
    parser.add_argument("--write", action="store_true", help="Put the results into docs/benchmarks.md.")
    parser.add_argument("--saved", action="store_true", help="Measure nothing: use the last run's results.")
    parser.add_argument("--only", nargs="+", metavar="PROBLEM", help="Only the problems of these names.")
    parser.add_argument("--models", type=Path, metavar="FOLDER", help="The SBML files of the section sbml.")
    parser.add_argument("--cap", type=float, default=15, help="CPU seconds for each run of a PINN library [15].")
    parser.add_argument("--libraries", nargs="+", choices=SETUPS, default=list(SETUPS), help="For peers [all].")
    settings = parser.parse_args()
    settings.sections = settings.sections or QUICK
    for name in settings.sections:
        if name not in SECTIONS:
            parser.error(f"there is no section '{name}'; choose from {', '.join(SECTIONS)}")
        if settings.saved and not (RESULTS / f"{name}.json").exists():
            parser.error(f"there are no saved results of '{name}'; run it without --saved")
    if "sbml" in settings.sections and not settings.saved and not (settings.models and settings.models.is_dir()):
        parser.error("the section 'sbml' needs a folder of SBML files: --models FOLDER")
    settings.wanted = lambda problem: not settings.only or problem.name in settings.only
    return settings


def measure(name: str, section: ModuleType, settings: argparse.Namespace) -> None:
    """Save a section's rows as they come, so that an interrupted run keeps them."""
    results = {"machine": tables.machine(getattr(section, "PACKAGES", ())), "rows": []}
    for row in section.measure(settings):
        print(f"{name}: {row['name']}", file=sys.stderr, flush=True)
        results["rows"].append(row)
        (RESULTS / f"{name}.json").write_text(json.dumps(results))
    if not results["rows"]:
        sys.exit(f"--only names no problem of the section '{name}'")


def main() -> None:
    settings = read_settings()
    # Before any section imports NumPy or torch.
    os.environ.update(dict.fromkeys(THREAD_SETTINGS, "1"))
    RESULTS.mkdir(parents=True, exist_ok=True)
    for name in settings.sections:
        section = importlib.import_module(f"suite.{name}")
        if not settings.saved:
            measure(name, section, settings)
        results = json.loads((RESULTS / f"{name}.json").read_text())
        text = f"{section.render(results['rows'])}\n\n{results['machine']}"
        print(f"## {name}\n\n{text}\n", flush=True)
        if hasattr(section, "details"):
            print(f"{section.details(results['rows'])}\n", flush=True)
        if settings.write:
            tables.write(name, text)
            if hasattr(section, "draw"):
                section.draw(results["rows"])


if __name__ == "__main__":
    main()
