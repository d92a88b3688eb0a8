"""The time from the files of PEtab problems to their optima, given bounds alone.

Usage: python benchmarks/petab_fits.py FOLDER [--seeds N] [--only TEXT]

FOLDER holds a folder for each problem, with its YAML file, as the PEtab benchmark collection does. The nominal values
of estimated parameters are left out, so that nothing leads the search. A time is the process's CPU time for reading,
compiling, searching and verifying, without the imports and the SciPy check; set OMP_NUM_THREADS=1.
"""

import argparse
import math
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import pandas as pd
import petab.v1 as petab

import symode
import symode.training.fit


def without_starts(file, scratch):
    """Copy a problem, with no nominal values for its unknowns, and return the YAML file of the copy."""
    folder = Path(shutil.copytree(file.parent, scratch / file.parent.name, copy_function=shutil.copyfile))
    names = petab.load_yaml(file)[petab.C.PARAMETER_FILE]
    for name in [names] if isinstance(names, str) else names:
        table = pd.read_csv(folder / name, sep="\t")
        table.loc[table[petab.C.ESTIMATE] == 1, petab.C.NOMINAL_VALUE] = None
        table.to_csv(folder / name, sep="\t", index=False)
    return folder / file.name


def timed_fit(file, seed):
    started = time.process_time()
    try:
        report = symode.solve(symode.read(file), reference=False, seed=seed).report
    except symode.NotConverged as failure:
        report = failure.solution.report
    return time.process_time() - started, report.to_dict()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    print("| problem | unknowns | nll for each seed | converged | median starts | median time |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for file in sorted(arguments.folder.glob(f"*{arguments.only}*/*.yaml")):
            copy = without_starts(file, Path(scratch))
            seconds, reports = zip(*(timed_fit(copy, seed) for seed in range(arguments.seeds)), strict=True)
            cells = [
                file.parent.name,
                len(reports[0]["parameters"]),
                ", ".join(f"{report.get('nll') or math.nan:.3f}" for report in reports),
                f"{sum(report['status'] == 'converged' for report in reports)} of {len(reports)}",
                f"{statistics.median(report['starts'] for report in reports):g}",
                f"{statistics.median(seconds):.1f} s",
            ]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
