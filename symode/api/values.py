"""The numbers of a solution as the report gives them: those within the tolerance, and notes on the others."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symode.results.curve import Curve
from symode.results.fits import interval_quantile, value_stderr
from symode.system.records import Formula
from symode.training.outcome import Measured

Entries = dict[str, dict[str, Any]]


def value_entries(
    members: Sequence[Curve], measured: Sequence[Measured], details: Mapping[str, Any], tol: float
) -> tuple[Entries, list[str]]:
    """Make the entries of `report.values`, and the notes on those that are empty.

    `measured` has the system's values for one experiment after another; none for a family, or after a failure.
    """
    system = members[0].system
    if not measured:
        return {formula.name: {"value": None, "error": None} for formula in system.values}, []
    settings = system.settings
    differing = [own.symbol for own in system.parameters if own.per or own in settings]
    entries: Entries = {}
    notes = []
    for index, formula in enumerate(system.values):
        by_experiment = settings and (formula.samples or formula.expression.has(*differing))
        for position, curve in enumerate(members if by_experiment else members[:1]):
            name = formula.name
            if by_experiment:
                name += f"[{_experiment_name(curve, formula)}]"
            found = measured[position * len(system.values) + index]
            value = found.vouched(tol)
            entries[name] = {"value": value, "error": found.error if np.isfinite(value) else None}
            if not np.isfinite(value):
                notes.append(_why_empty(name, found))
            elif "degrees_of_freedom" in details:
                stderr = value_stderr(curve, formula, details, tol)
                entries[name] |= _statistics(value, stderr, details)
                if stderr is not None and not np.isfinite(stderr):
                    notes.append(f"the standard error of {name} cannot be found accurately, and is left empty.")
    return entries, notes


def _experiment_name(curve: Curve, formula: Formula) -> str:
    """Write the values of an experiment's settings. Its label alone will do, if that is all that a formula needs."""
    system = curve.system
    needed = {name for own in system.unknowns if formula.expression.has(own.symbol) for name in own.per}
    needed |= {own.name for own in system.settings if formula.samples or formula.expression.has(own.symbol)}
    pairs = zip(system.settings, curve.parameters[-len(system.settings) :], strict=True)
    return ",".join(setting.text(value) for setting, value in pairs if setting.name in needed)


def _statistics(value: float, stderr: float | None, details: Mapping[str, Any]) -> dict[str, Any]:
    if stderr is None or not np.isfinite(stderr):
        return {"stderr": None, "ci95": None}
    half_width = interval_quantile(details) * stderr
    return {"stderr": stderr, "ci95": [value - half_width, value + half_width]}


def _why_empty(name: str, found: Measured) -> str:
    if not found.reached:
        return f"{name} has no value, since it needs the solution at a time outside its span."
    if not found.error < abs(found.value):
        return f"{name} has no value that can be had to the tolerance (a pole, 0/0 or lost digits)."
    return f"{name} cannot be had to the tolerance, and is left empty. It is {found.value:.6g} ± {found.error:.0e}."
