"""A solution in a few lines of text."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symode.results.curve import Curve
from symode.results.report import CONVERGED, Report
from symode.results.state_summary import state_rows, variable_names
from symode.results.text import printable
from symode.system.records import System

# Longer lists are cut, so that a large system still fits on a screen.
_MOST_LISTED = 12
# A list goes on in a new line after this many characters.
_LIST_WIDTH = 96
_MOST_DIGITS = 15
# Unknowns that correlate by this much are worth a line, which names this many pairs at most.
_CORRELATED = 0.9
_MOST_PAIRS = 3

# A label and its text.
Row = tuple[str, str]


def _listed(items: Sequence[str]) -> str:
    """Join items with commas, in lines of a readable width, and cut a long list short."""
    rest = len(items) - _MOST_LISTED
    if rest > 1:
        items = [*items[: _MOST_LISTED - 1], f"{items[_MOST_LISTED - 1]} and {rest:,} more"]
    lines = list(items[:1])
    for item in items[1:]:
        if len(lines[-1]) + len(item) < _LIST_WIDTH:
            lines[-1] += f", {item}"
        else:
            lines.append(item)
    return ",\n".join(lines)


def _figure(value: float | None, form: str = ".1e") -> str:
    return "unknown" if value is None else format(value, form)


def _interval(ends: Sequence[float | None]) -> str:
    return f"[{', '.join(_figure(end, '.6g') for end in ends)}]"


def _duration(seconds: float) -> str:
    return f"{max(seconds * 1000, 1):.0f} ms" if seconds < 0.9995 else f"{seconds:.1f} s"


def _errors(report: Report) -> str:
    """Give each measure of the error: estimated, against SciPy and against the exact solution."""
    parts = ["no estimate" if report.error_estimate is None else f"{report.error_estimate:.1e} estimated"]
    if reference := report.reference:
        how = f"{reference['method']}, own error {_figure(reference['accuracy'], '.0e')}"
        parts.append(f"{_figure(reference['error'])} against SciPy ({how})")
    if report.exact_error is not None:
        parts.append(f"{report.exact_error:.1e} against the exact solution")
    return ", ".join(parts)


def _unknown(found: Mapping[str, Any]) -> str:
    """Describe one entry of `report.parameters`, or of `report.values` after a fit."""
    # An eigenvalue has no statistical error, and deserves all its digits.
    is_exact = found.get("stderr") is None and found.get("identifiable")
    text = _figure(found["value"], ".10g" if is_exact else ".6g")
    if found.get("stderr") is not None:
        text += f" ± {float(format(found['stderr'], '.2g')):g}, 95% in {_interval(found['ci95'])}"
    if found.get("profile95"):
        low, high = found["profile95"]
        text += ", by profile " + _interval([-np.inf if low is None else low, np.inf if high is None else high])
    if found.get("at_bound"):
        text += ", on a bound"
    elif found.get("identifiable") is False:
        text += ", not determined by the data"
    return text


def _learned_range(term: Mapping[str, Any]) -> str:
    """Say for which arguments a term was learned."""
    ranges = zip(term["arguments"], term["range"], strict=True)
    return "learned for " + ", ".join(f"{argument} in {_interval(ends)}" for argument, ends in ranges)


def _correlations(table: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Name the pairs of unknowns that correlate strongly, the strongest first."""
    pairs = [(a, b) for a, b in itertools.combinations(table, 2) if abs(table[a][b] or 0) >= _CORRELATED]
    pairs.sort(key=lambda pair: -abs(table[pair[0]][pair[1]]))
    return [f"{a} with {b} {table[a][b]:+.3f}" for a, b in pairs[:_MOST_PAIRS]]


def _noise(noise: Mapping[str, Any]) -> str:
    """Give the stated distributions and the estimated levels of noise: once for all columns, or for each."""
    levels = noise["levels"]
    distributions = noise.get("distributions", {})
    texts = {}
    for name in distributions | levels:
        form = ".2%" if noise["model"] == "relative" and name not in distributions else ".3g"
        level = _figure(levels[name], form) if name in levels else ""
        texts[name] = f"{distributions.get(name, '')} {level}".strip()
    if len(set(texts.values())) < 2:
        return next(iter(texts.values()), "as stated")
    return _listed([f"{text} in {name}" for name, text in texts.items()])


def _fit_rows(report: Report) -> Iterator[Row]:
    details = report.details
    for name, term in details.get("terms", {}).items():
        yield f"{name}({', '.join(term['arguments'])})", _learned_range(term)
        if term.get("formula"):
            yield "", f"= {term['formula']}"
    for name, found in itertools.islice(report.posterior.items(), _MOST_LISTED):
        spread = f"{_figure(found['mean'], '.6g')} ± {_figure(found['sd'], '.2g')}, 95% in {_interval(found['ci95'])}"
        yield f"posterior {name}", f"{spread}, {_figure(found['ess'], ',.0f')} effective draws"
    if len(optima := details.get("optima", ())) > 1:
        yield "optima", "nll " + _listed([f"{_figure(own['nll'], '.6g')} ({own['starts']}x)" for own in optima])
    if details.get("prediction"):
        yield "prediction", "at the fitted values, with nothing refitted"
    if correlations := _correlations(details.get("correlation", {})):
        yield "correlated", _listed(correlations)
    if "aic" in details:
        counted = f"{details['observations']:,} observations, noise {_noise(details['noise'])}"
        yield "data", f"{counted}, sse {_figure(report.sse, '.6g')}"
        labels = {"nll": "nll", "aic": "AIC", "bic": "BIC"}
        yield (
            "likelihood",
            ", ".join(f"{labels[key]} {_figure(details[key], '.6g')}" for key in labels if key in details),
        )
    elif report.sse is not None:
        yield "data", f"sse {report.sse:.6g}"


def _unknown_rows(report: Report) -> Iterator[Row]:
    """Give each unknown, but of the copies that one has for many experiments only the first few."""
    for stem, copies in itertools.groupby(report.parameters.items(), lambda item: item[0].partition("[")[0]):
        yield from ((name, _unknown(found)) for name, found in itertools.islice(copies, _MOST_LISTED))
        if rest := sum(1 for _ in copies):
            yield f"{stem}[...]", f"{rest:,} more (in the report)"


def _number_rows(system: System, report: Report) -> Iterator[Row]:
    """Give the numbers of the solution, each to the digits that the tolerance vouches for."""
    if system.varied:
        if report.values:
            yield "by member", _listed(list(report.values)) + " (in the table)"
        return
    digits = int(np.clip(round(-math.log10(report.tol)), 1, _MOST_DIGITS))
    for name, found in itertools.islice(report.values.items(), _MOST_LISTED):
        yield name, _unknown(found) if "stderr" in found else _figure(found["value"], f".{digits}g")
    if rest := list(report.values)[_MOST_LISTED:]:
        yield "also", _listed(rest) + " (in the report)"


def _mode_rows(report: Report) -> Iterator[Row]:
    """Give each mode's eigenvalue and values."""
    for number, mode in enumerate(report.details["modes"], 1):
        numbers = [f"{name} = {_unknown(found)}" for name, found in (mode["parameters"] | mode["values"]).items()]
        yield f"mode {number}", _listed(numbers) if mode["status"] == CONVERGED else mode["status"]


def _multipliers(floquet: Mapping[str, Any]) -> str:
    """Give a cycle's Floquet multipliers, and what they say of its stability."""
    values = [complex(*pair) for pair in floquet["multipliers"]]
    margin = max(floquet["error"], 1e-6)
    stability = "unstable"
    if abs(values[0]) <= 1 + margin:
        stability = "stable" if all(abs(value) < 1 - margin for value in values[1:]) else "neutral"
    texts = [format(value if value.imag else value.real, ".6g") for value in values]
    return f"multipliers {_listed(texts)} (± {floquet['error']:.0e}): {stability}"


def _events(curve: Curve, report: Report) -> str:
    """Count the firings, and say whether a `stop` was among them."""
    count = len(report.details["events"])
    text = f"{count:,} fired" if count else "none fired"
    if stop := report.details.get("stopped_by"):
        return f"{text}; stopped at {curve.system.time} = {curve.span[1]:.6g} by '{stop}'"
    can_stop = report.converged and any(event.stop for event in curve.system.events)
    return f"{text}; the span ended before any stop" if can_stop else text


def _rows(curve: Curve, report: Report) -> Iterator[Row]:
    system = curve.system
    names = variable_names(system)
    if len(names) > _MOST_LISTED:
        names = [f"{len(system.variables):,} variables ({', '.join(names[:3])}, ...)"]
    reach = f"{_listed(names)} for {system.time} in {_interval(curve.span)}"
    yield "solution", "none" if curve.is_empty else reach
    if system.varied:
        yield "family", ", ".join(f"{each.name} in {_interval([each.low, each.high])}" for each in system.varied)
    elif system.settings:
        settings = ", ".join(setting.name for setting in system.settings)
        yield "experiments", f"{len(system.experiments)}, by {settings}"
    elif report.converged and not (report.details.get("starts") or "modes" in report.details):
        yield from ((label, _listed(items)) for label, items in state_rows(curve, report))
    if "events" in report.details:
        yield "events", _events(curve, report)
    if "modes" in report.details:
        yield from _mode_rows(report)
    else:
        yield from _unknown_rows(report)
        yield from _number_rows(system, report)
    if floquet := report.details.get("floquet"):
        yield "Floquet", _multipliers(floquet)
    yield from _fit_rows(report)
    yield "error", _errors(report)
    for each in report.invariants[:_MOST_LISTED]:
        value = "" if each["value"] is None else f"{_figure(each['value'], '.6g')}, "
        yield each["name"], f"{value}drift {_figure(each['drift'])}"
    yield "network", f"{report.network}, trained by {report.optimizer}"
    yield "time", ", ".join(f"{stage} {_duration(seconds)}" for stage, seconds in report.seconds.items() if seconds)


def summary(curve: Curve, report: Report) -> str:
    """Lay out the title, the verdict and the figures."""
    rows = list(_rows(curve, report))
    width = max(len(label) for label, _ in rows)
    lines = [curve.system.title, report.message]
    for label, text in rows:
        first, *others = text.split("\n")
        lines += [f"  {label:{width}}  {first}", *(f"  {'':{width}}  {line}" for line in others)]
    return printable("\n".join(filter(None, lines)))


def remarks(notes: Sequence[str], warnings: Sequence[str]) -> list[str]:
    """Return one printable line for each note and each warning."""
    lines = [f"note: {note}" for note in notes]
    lines += [f"warning: {warning}" for warning in warnings]
    return [printable(line) for line in lines]
