"""Record what each equation file in some folders does, or compare two such records.

    python benchmarks/record.py run before.json FOLDER...
    python benchmarks/record.py compare before.json after.json

A record holds each file's status, windows, error estimate, CPU time and a digest of its values. A change that only
moves code must keep every digest; any other shows here what it costs. `NAME.json` beside `NAME.txt` may give `options`.
"""

import hashlib
import json
import statistics
import time
from pathlib import Path

import click
import numpy as np

import symode

# A file that takes this many times as long as before is listed.
SLOWER = 1.3


def solve(path):
    """Solve one file without the reference, and return the solution whether or not it converged."""
    answer = path.with_suffix(".json")
    options = json.loads(answer.read_text()).get("options", {}) if answer.exists() else {}
    try:
        return symode.solve(path, **options | {"reference": False})
    except symode.NotConverged as error:
        return error.solution


def entry(path):
    started = time.process_time()
    try:
        solution = solve(path)
    except symode.ProblemError:
        return {"status": "bad input"}
    seconds = time.process_time() - started
    report = solution.report.to_dict()
    weights = [tensor.numpy().ravel() for tensor in solution.module.state_dict().values()]
    return {
        "status": report["status"],
        "windows": report.get("windows"),
        "estimate": report["error_estimate"],
        "seconds": seconds,
        "digest": hashlib.sha256(np.concatenate(weights).tobytes()).hexdigest()[:16],
    }


@click.group()
def main():
    pass


@main.command()
@click.argument("record", type=Path)
@click.argument("folders", nargs=-1, type=Path)
def run(record, folders):
    paths = [path for folder in folders for path in sorted(folder.glob("*.txt"))]
    entry(paths[0])  # The first solve pays for the imports.
    record.write_text(json.dumps({f"{path.parent.name}/{path.stem}": entry(path) for path in paths}, indent=1))


@main.command()
@click.argument("before", type=Path)
@click.argument("after", type=Path)
def compare(before, after):
    old, new = json.loads(before.read_text()), json.loads(after.read_text())
    names = [name for name in old if name in new]
    ratios = {
        name: new[name]["seconds"] / old[name]["seconds"]
        for name in names
        if "seconds" in old[name].keys() & new[name].keys()
    }
    for name in names:
        changes = [
            f"{key} {old[name].get(key)} -> {new[name].get(key)}"
            for key in ("status", "windows")
            if old[name].get(key) != new[name].get(key)
        ]
        if ratios.get(name, 1.0) > SLOWER:
            changes.append(f"seconds {old[name]['seconds']:.3f} -> {new[name]['seconds']:.3f}")
        if changes:
            print(f"{name}: {', '.join(changes)}")
    identical = sum(old[name].get("digest") == new[name].get("digest") for name in names)
    print(f"{identical} of {len(names)} are identical to the bit")
    print(f"time, after over before: {statistics.geometric_mean(ratios.values()):.2f} in the geometric mean")


if __name__ == "__main__":
    main()
