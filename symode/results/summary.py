"""A solution in a few lines of text."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symode.results.curve import Curve
from symode.results.report import Report
from symode.results.text import printable

# Longer lists are cut, so that a large system still fits on a screen.
_MOST_LISTED = 6
# Unknowns that correlate by this much are worth a line, which names this many pairs at most.
_CORRELATED = 0.9
_MOST_PAIRS = 3

# A label and its text.
Row = tuple[str, str]


def _listed(items: Sequence[str]) -> str:
    """Join items with commas, and cut a long list short."""
    rest = len(items) - _MOST_LISTED
    return ", ".join(items) if rest <= 1 else f"{', '.join(items[:_MOST_LISTED])} and {rest} more"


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
    """Describe one entry of `report.parameters`."""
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
    """Give the estimated level of noise: one for all columns, or one for each."""
    levels = noise["levels"]
    form = ".2%" if noise["model"] == "relative" else ".3g"
    if not levels:
        return "as stated"
    if len(set(levels.values())) == 1:
        return _figure(next(iter(levels.values())), form)
    return _listed([f"{_figure(level, form)} in {name}" for name, level in levels.items()])


def _fit_rows(report: Report) -> Iterator[Row]:
    details = report.details
    for name, term in details.get("terms", {}).items():
        yield f"{name}({', '.join(term['arguments'])})", _learned_range(term)
    if correlations := _correlations(details.get("correlation", {})):
        yield "correlated", _listed(correlations)
    if "aic" in details:
        counted = f"{details['observations']:,} observations, noise {_noise(details['noise'])}"
        yield "data", f"{counted}, sse {_figure(report.sse, '.6g')}, AIC {_figure(details['aic'], '.6g')}"
    elif report.sse is not None:
        yield "data", f"sse {report.sse:.6g}"


def _values(curve: Curve, report: Report) -> Row:
    """Give the last values or, for a boundary problem, whose conditions mostly state those, the ranges."""
    system = curve.system
    end = curve.span[1]
    if curve.model.origin is not None:
        last = zip(system.variables, curve(np.array([end]))[:, 0], strict=True)
        return f"at {system.time} = {end:.6g}", _listed([f"{name} = {value:.6g}" for name, value in last])
    values = curve(curve.times())
    ends = np.stack([values.min(axis=1), values.max(axis=1)], axis=1)
    ends[np.abs(ends) <= report.tol * np.abs(ends).max(axis=1, keepdims=True)] = 0.0
    pairs = zip(system.variables, ends.tolist(), strict=True)
    return "range", _listed([f"{name} from {low:.4g} to {high:.4g}" for name, (low, high) in pairs])


def _rows(curve: Curve, report: Report) -> Iterator[Row]:
    system = curve.system
    reach = f"{_listed(system.variables)} for {system.time} in {_interval(curve.span)}"
    yield "solution", "none" if curve.is_empty else reach
    if system.varied:
        yield "family", ", ".join(f"{each.name} in {_interval([each.low, each.high])}" for each in system.varied)
    elif system.settings:
        names = ", ".join(setting.name for setting in system.settings)
        yield "experiments", f"{len(system.experiments)}, by {names}"
    elif report.converged and not report.details.get("starts"):
        yield _values(curve, report)
    for name, found in report.parameters.items():
        yield name, _unknown(found)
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
    lines = [curve.system.title, report.message, *(f"  {label:{width}}  {text}" for label, text in rows)]
    return printable("\n".join(filter(None, lines)))


def remarks(notes: Sequence[str], warnings: Sequence[str]) -> list[str]:
    """Return one printable line for each note and each warning."""
    lines = [f"note: {note}" for note in notes]
    lines += [f"warning: {warning}" for warning in warnings]
    return [printable(line) for line in lines]
