"""Figures as Markdown, and their place in the docs."""

import math
import os
import platform
import re
import statistics
from collections.abc import Iterable, Sequence
from importlib.metadata import distributions, version
from pathlib import Path

from suite.clock import BENCHMARKS

PAGE = BENCHMARKS.parent / "docs" / "benchmarks.md"


def figure(value: float) -> str:
    """Format to three digits, with no exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    return f"{figure(seconds)} s" if seconds >= 1 else f"{figure(1e3 * seconds)} ms"


def typical(seconds: Sequence[float]) -> str:
    """Format the geometric mean of times."""
    return duration(statistics.geometric_mean(seconds))


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """Format the geometric mean and the range of `ours` / `theirs`, to two digits.

    An infinite time is a miss. A problem that the rival misses is left out and counted; one of ours gives "inf".
    """
    found = [a / b for a, b in zip(ours, theirs, strict=True) if math.isfinite(b)]
    if not found:
        return ""
    text = f"{_two_digits(statistics.geometric_mean(found))} ({_two_digits(min(found))} to {_two_digits(max(found))})"
    return text if len(found) == len(ours) else f"{text}, on {len(found)}"


def _two_digits(value: float) -> str:
    return figure(float(f"{value:.2g}"))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows))


def machine(packages: Sequence[str]) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    installed = [name for name in ("torch", "numpy", "scipy", "sympy", *packages) if any(distributions(name=name))]
    versions = ", ".join(f"{name} {version(name)}" for name in installed)
    return (
        f"Measured on {model[1] if model else platform.machine()}, {os.cpu_count()} cores, {platform.system()}; "
        f"Python {platform.python_version()}, {versions}."
    )


def write(section: str, text: str) -> None:
    """Replace what stands between the section's markers on the page."""
    opening = f"<!-- {section} -->"
    closing = f"<!-- /{section} -->"
    before, rest = PAGE.read_text(encoding="utf-8").split(opening)
    PAGE.write_text(f"{before}{opening}\n{text}\n{closing}{rest.split(closing)[1]}", encoding="utf-8")
