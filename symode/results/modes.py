"""The modes of a spectrum as one result: one report, and one table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from symode.results.report import Report, opening

if TYPE_CHECKING:
    import pandas as pd


def report_of_modes(reports: Sequence[Report]) -> Report:
    """Sum up the modes' reports. The verdict and the errors are those of the worst; the rest is the first's."""
    first = reports[0]
    listed = [{"status": own.status, "parameters": own.parameters, "values": own.values} for own in reports]
    errors = [own.error_estimate for own in reports]
    references = [own.reference for own in reports if own.reference]
    combined = replace(
        first,
        error_estimate=None if None in errors else max(filter(None, errors), default=0.0),
        reference=max(references, key=lambda reference: reference["error"] or 0.0, default=None),
        seconds=reports[-1].seconds,
        notes=_remarks([own.notes for own in reports]),
        warnings=_remarks([own.warnings for own in reports]),
        details=first.details | {"modes": listed},
    )
    for number, own in enumerate(reports, 1):
        if not own.converged:
            message = f"{opening(own.status)}for mode {number}, {own.explanation}"
            return replace(combined, status=own.status, cause=own.cause, message=message, trusted=None)
    return combined


def _remarks(by_mode: Sequence[Sequence[str]]) -> list[str]:
    """List each remark once, and name its modes unless all have it."""
    remarks = []
    for remark in dict.fromkeys(remark for own in by_mode for remark in own):
        numbers = [str(number) for number, own in enumerate(by_mode, 1) if remark in own]
        remarks.append(remark if len(numbers) == len(by_mode) else f"for mode {', '.join(numbers)}: {remark}")
    return remarks


def stacked_modes(tables: Sequence["pd.DataFrame"]) -> "pd.DataFrame":
    """Put the modes' tables one below the other, after a column that counts the modes from 1."""
    import pandas as pd

    heading = "mode number" if "mode" in tables[0] else "mode"
    stacked = pd.concat(tables, keys=range(1, len(tables) + 1), names=[heading])
    return stacked.reset_index(heading).reset_index(drop=True)
