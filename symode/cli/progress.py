"""Progress on standard error, shown only once the work has proved long."""

import sys
import time
from typing import TYPE_CHECKING, Self

import click

if TYPE_CHECKING:
    from rich.progress import Progress

# Seconds before a terminal gets a bar, and between the plain lines that a log gets.
_BAR_DELAY = 0.5
_LINE_INTERVAL = 5.0


class ProgressDisplay:
    """A listener for `solve` and `sweep`, which clears its bar at the end of a `with` block."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._due: float | None = None
        self._bar: Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def __call__(self, stage: str, fraction: float | None) -> None:
        now = time.monotonic()
        if self._due is None:
            self._due = now + (_BAR_DELAY if self._terminal else _LINE_INTERVAL)
        if now < self._due:
            return
        if self._terminal:
            self._bar = self._bar or _started_bar()
            share = "" if fraction is None else f"{fraction:.0%}"
            self._bar.update(self._bar.task_ids[0], description=stage, completed=fraction or 0, share=share)
        else:
            click.echo(stage if fraction is None else f"{stage} ({fraction:.0%})", err=True)
            self._due = now + _LINE_INTERVAL


def _started_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[share]}")
    console = Console(stderr=True)
    bar = Progress(
        SpinnerColumn(), *columns, TimeElapsedColumn(), console=console, transient=True, redirect_stdout=False
    )
    bar.add_task("", total=1, share="")
    bar.start()
    return bar
