"""A solution in a few lines of text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symode.results.curve import Curve
from symode.results.report import Report
from symode.results.text import printable

# Longer lists are cut, so that a large system still fits on a screen.
_MOST_LISTED = 6

Row = tuple[str, str]


def _listed(items: Sequence[str]) -> str:
    rest = len(items) - _MOST_LISTED
    return ", ".join(items) if rest <= 1 else f"{', '.join(items[:_MOST_LISTED])} and {rest} more"


def _figure(value: float | None, form: str = ".1e") -> str:
    return "unknown" if value is None else format(value, form)


def _interval(ends: Sequence[float | None]) -> str:
    return f"[{', '.join(_figure(end, '.6g') for end in ends)}]"


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else f"{seconds:.1f} s"


def _errors(report: Report) -> str:
    parts = ["no estimate" if report.error_estimate is None else f"{report.error_estimate:.1e} estimated"]
    if reference := report.reference:
        how = f"{reference['method']}, own error {_figure(reference['accuracy'], '.0e')}"
        parts.append(f"{_figure(reference['error'])} against SciPy ({how})")
    if report.exact_error is not None:
        parts.append(f"{report.exact_error:.1e} against the exact solution")
    return ", ".join(parts)


def _unknown(found: Mapping[str, Any]) -> str:
    text = _figure(found["value"], ".6g" if found.get("stderr") else ".10g")
    if found.get("stderr") is not None:
        text += f" ± {found['stderr']:.2g}, 95% in {_interval(found['ci95'])}"
    if found.get("profile95"):
        text += f", by profile {_interval(found['profile95'])}"
    if found.get("at_bound"):
        text += ", on a bound"
    elif found.get("identifiable") is False:
        text += ", not determined by the data"
    return text


def _rows(curve: Curve, report: Report) -> Iterator[Row]:
    system = curve.system
    yield "solution", f"{_listed(system.variables)} for {system.time} in {_interval(curve.span)}"
    if system.varied:
        yield "family", ", ".join(f"{each.name} in {_interval([each.low, each.high])}" for each in system.varied)
    elif report.converged and not system.settings:
        last = curve(np.array(curve.span[1:]))[:, 0]
        values = [f"{name} = {value:.6g}" for name, value in zip(system.variables, last, strict=True)]
        yield f"at {system.time} = {curve.span[1]:.6g}", _listed(values)
    for name, found in report.parameters.items():
        yield name, _unknown(found)
    if report.sse is not None:
        aic = report.details.get("aic")
        yield "data", f"sse {report.sse:.6g}" + ("" if aic is None else f", AIC {aic:.6g}")
    yield "error", _errors(report)
    for each in report.invariants[:_MOST_LISTED]:
        value = "" if system.varied else f"{_figure(each['value'], '.6g')}, "
        yield each["name"], f"{value}drift {_figure(each['drift'])}"
    yield "network", f"{report.network}, trained by {report.optimizer}"
    yield "time", ", ".join(f"{stage} {_duration(seconds)}" for stage, seconds in report.seconds.items() if seconds)


def summary(curve: Curve, report: Report) -> str:
    """The title, the verdict and the figures."""
    rows = list(_rows(curve, report))
    width = max(len(label) for label, _ in rows)
    lines = [curve.system.title, report.message, *(f"  {label:{width}}  {text}" for label, text in rows)]
    return printable("\n".join(filter(None, lines)))


def remarks(notes: Sequence[str], warnings: Sequence[str]) -> list[str]:
    return [printable(line) for line in (*(f"note: {n}" for n in notes), *(f"warning: {w}" for w in warnings))]
