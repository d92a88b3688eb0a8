"""symode's default call, with each of its two networks, beside the PINN libraries on the paper's problems."""

import math

from suite.clock import apart
from suite.default import waits
from suite.problems import PAPER
from suite.tables import duration, ratios, table

PACKAGES = ("jinns", "jax", "DeepXDE", "neurodiffeq")
# The heading of each of symode's networks.
NETWORKS = {"windows": "`symode.solve(path)`", "mlp": '`network="mlp"`'}
# A library is stopped at this true error, at which its curve is right to the eye.
TARGET = 1e-3


def measure(settings):
    """Yield a row for each contestant, with its runs by the problem's name."""
    problems = list(filter(settings.wanted, PAPER))
    names = [problem.name for problem in problems]
    for library in settings.libraries:
        runs = apart("suite.libraries.common.run", library, names, TARGET, settings.cap)()
        yield {"name": library, "runs": runs, "cap": settings.cap}
    for network in NETWORKS:
        yield {"name": network, "runs": waits(problems, network=network)}


def _summary(title: str, seconds: dict[str, float], runs: dict) -> tuple[str, ...]:
    """Compare a library's seconds with each network's, on the problems that it solved."""
    solved = {name: taken for name, taken in seconds.items() if math.isfinite(taken)}
    factors = (ratios(list(solved.values()), [runs[network][name] for name in solved]) for network in NETWORKS)
    return title, f"{len(solved)} of {len(seconds)}", *factors


def _seconds(run: dict) -> float:
    return run["seconds"] if run["ending"] == "reached" else math.inf


def _cell(run: dict) -> str:
    if run["ending"] == "reached":
        return f"{duration(run['seconds'])} (+ {duration(run['preparation'])})"
    return f"only {run['error']:.0e}" + (" *" if run["ending"] == "cap" else "")


def _details(name: str, libraries: list[str], runs: dict) -> tuple[str, ...]:
    ours = (duration(runs[network][name]) for network in NETWORKS)
    theirs = (_cell(runs[library][name]) for library in libraries)
    return f"`{name}`", *ours, *theirs


def render(rows):
    runs = {row["name"]: row["runs"] for row in rows}
    libraries = [name for name in runs if name not in NETWORKS]
    names = list(runs["windows"])
    seconds = {library: {name: _seconds(runs[library][name]) for name in names} for library in libraries}
    if len(libraries) > 1:
        seconds["the fastest"] = {name: min(seconds[library][name] for library in libraries) for name in names}
    summary = table(
        ("library", f"reaches {TARGET:.0e} on", f"times as long as {NETWORKS['windows']}", f"as {NETWORKS['mlp']}"),
        (_summary(title, taken, runs) for title, taken in seconds.items()),
    )
    details = table(("problem", *NETWORKS.values(), *libraries), (_details(name, libraries, runs) for name in names))
    note = (
        "In brackets are set-up and JIT, which the ratios leave out. "
        f"A * marks a run whose loss was still falling at the cap of {rows[0]['cap']:g} s; the other misses stalled."
    )
    return "\n\n".join((summary, details, note))
