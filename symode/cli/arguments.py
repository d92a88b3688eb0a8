"""The options that several commands share; those of a solve come from the one table in `symode.options`."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from symode.errors import ProblemError
from symode.options import FIELDS

Command = TypeVar("Command", bound=Callable[..., Any])


def _together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _solve_option(name: str) -> Callable[[Any], Any]:
    """Make the flag of an option. It stays text, for the library to check, and None lets a `set:` line apply."""
    field, flag = FIELDS[name], name.replace("_", "-")
    text = ("With mlp: " if field.metadata["deep"] else "") + field.metadata["help"]
    if isinstance(field.default, bool):
        return click.option(f"--{flag}/--no-{flag}", default=None, help=text)
    return click.option(f"--{flag}", metavar=field.metadata["metavar"], help=text)


def assignments(_context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    """Read several NAME=VALUE into a dict."""
    found: dict[str, str] = {}
    for text in texts:
        name, _, value = map(str.strip, text.partition("="))
        if not name or not value:
            raise ProblemError(f"{option.opts[0]} takes {option.metavar}, not '{text}'.")
        if name in found:
            raise ProblemError(f"{option.opts[0]} gives '{name}' twice. Keep one.")
        found[name] = value
    return found


def set_option(name: str, help: str) -> Callable[[Command], Command]:
    return click.option("--set", name, multiple=True, metavar="NAME=VALUE", callback=assignments, help=help)


def _interval(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    """Bracket `0,100`, so that it reads as an interval of a file does."""
    return f"[{text}]" if text and ".." not in text else text


span_option = click.option(
    "--span", metavar="START,END", callback=_interval, help="The span, in place of the file's. SBML needs one."
)

problem_options = _together(
    click.argument("file", type=click.Path(readable=False)),
    span_option,
    set_option("overrides", 'Replace a constant, an initial value or the span: w0=15, "y(0)=1.4", t=0..5.'),
    click.option("--data", metavar="CSV", help="Observations, in place of the file's data: line."),
)

output_options = _together(
    click.option("--out", metavar="CSV", help="Write a table of the variables and outputs."),
    click.option("--points", type=int, metavar="N", help="The table has N evenly spaced times."),
    click.option("--at", metavar="TIMES", help="The table has these times: 0.1,0.5, first:last:count, end or events."),
    click.option("--plot", metavar="PNG|SVG|PDF", help="Write a plot."),
)

bands_option = click.option("--bands", is_flag=True, help="After a fit, the table has standard errors and 95% bands.")
corner_option = click.option(
    "--corner", metavar="PNG|SVG|PDF", help="After a fit, write a corner plot of its unknowns."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON in place of the summary.")
quiet_option = click.option("--quiet", "-q", is_flag=True, help="Print no summary and no progress.")

solve_options = _together(*map(_solve_option, FIELDS))
