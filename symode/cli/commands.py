"""The commands. Each imports what it needs when it runs, so that help and bad input answer at once."""

import json
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import symode
from symode.cli.arguments import (
    assignments,
    bands_option,
    corner_option,
    json_option,
    output_options,
    problem_options,
    quiet_option,
    set_option,
    solve_options,
    span_option,
)
from symode.cli.progress import ProgressDisplay
from symode.errors import NotConverged, ProblemError
from symode.results.text import printable

if TYPE_CHECKING:
    import pandas as pd

    from symode.results.solution import Solution

NOT_CONVERGED, BAD_INPUT, INTERNAL_ERROR = 1, 2, 3


def _print_to_stderr(text: str) -> None:
    click.echo(printable(text), err=True)


def _print_table(table: "pd.DataFrame") -> None:
    table.to_csv(sys.stdout, index=False, lineterminator="\n")


def _problem(file: str, span: str | None) -> "symode.Problem | str":
    return file if span is None else symode.read(file, span)


class _Commands(click.Group):
    """Ends every failure with a sentence and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ProblemError as error:
            _print_to_stderr(str(error))
            sys.exit(BAD_INPUT)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            if os.environ.get("SYMODE_TRACEBACK"):
                raise
            _print_to_stderr(f"internal error, {type(error).__name__}: {error}\nSet SYMODE_TRACEBACK=1 to see where.")
            sys.exit(INTERNAL_ERROR)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(symode.__version__)
def commands() -> None:
    """Solve ordinary differential equations with physics-informed neural networks.

    \b
    To begin:  symode examples demo && symode solve demo/duffing.txt
    Exit status: 0 converged, 1 not converged, 2 bad input.
    """


@commands.command()
@problem_options
@output_options
@bands_option
@corner_option
@click.option("--save", metavar="MODEL", help="Write the solution, for symode eval and symode.load.")
@json_option
@quiet_option
@solve_options
def solve(file: str, span: str | None, as_json: bool, quiet: bool, **arguments: Any) -> None:
    """Solve whatever FILE describes."""
    _solve_and_print(partial(symode.solve, _problem(file, span)), as_json, quiet, arguments)


@commands.command()
@click.argument("model", type=click.Path(readable=False))
@set_option("overrides", 'Replace a constant, an initial value or the span: dose=250, "y(0)=1.4", t=0..72.')
@click.option("--doses", metavar="CSV", help="A table in place of the one in 'at t from FILE'.")
@output_options
@bands_option
@click.option("--save", metavar="MODEL", help="Write the prediction, for symode eval and symode.load.")
@json_option
@quiet_option
def predict(model: str, as_json: bool, quiet: bool, **arguments: Any) -> None:
    """Solve a saved fit under other constants, conditions or span, with nothing refitted."""
    _solve_and_print(partial(symode.predict, model), as_json, quiet, arguments)


@commands.command()
@click.argument("model", type=click.Path(readable=False))
@corner_option
@json_option
def show(model: str, corner: str | None, as_json: bool) -> None:
    """Print the summary of a saved solution again."""
    solution = symode.load(model)
    if corner is not None:
        solution.corner(corner)
    _print_report(solution, as_json, quiet=False)


def _solve_and_print(solver: Callable[..., "Solution"], as_json: bool, quiet: bool, arguments: dict[str, Any]) -> None:
    at, points = arguments["at"], arguments["points"]
    prints_table = arguments["out"] is None and (at is not None or points is not None)
    if prints_table and as_json:
        raise ProblemError("--at and --points shape a table, which cannot share the output with --json. Add --out CSV.")
    with ProgressDisplay() as display:
        try:
            solution = solver(progress=None if quiet else display, **arguments)
        except NotConverged as error:
            solution = error.solution

    from symode.results.outputs import reached_times

    table = (
        solution.table(reached_times(solution.curve, at, points), bands=arguments["bands"]) if prints_table else None
    )
    _print_report(solution, as_json, quiet=quiet, table=table)


def _print_report(solution: "Solution", as_json: bool, *, quiet: bool, table: "pd.DataFrame | None" = None) -> None:
    """Print the summary or the JSON, any table, and the remarks. Exit with the status of the solution."""
    from symode.results.summary import remarks, summary

    report = solution.report
    if as_json:
        click.echo(json.dumps(report.to_dict(), indent=2, allow_nan=False))
    elif not quiet:
        status = click.style(report.status, fg="green" if report.converged else "red", bold=True)
        click.echo(summary(solution.curve, report).replace(f"{report.status}:", f"{status}:", 1))
    if table is not None:
        _print_table(table)
    for remark in remarks([] if quiet else report.notes, report.warnings):
        _print_to_stderr(remark)
    if not report.converged:
        if as_json or quiet:
            _print_to_stderr(report.message)
        sys.exit(NOT_CONVERGED)


@commands.command()
@problem_options
@click.option(
    "--emit", "target", type=click.Choice(["torch", "scipy", "latex"]), help="Print the lowered form instead."
)
def check(file: str, span: str | None, overrides: dict[str, str], data: str | None, target: str | None) -> None:
    """Show how FILE was read, and what is wrong with it."""
    from symode.api.task import prepare, stated

    problem, _ = stated(_problem(file, span), overrides, data)
    model = prepare(problem, {}).model
    if model.slides:
        from symode.compiler.export.compiled import model_without_slides

        model = model_without_slides(problem.system)
    if target and not problem.system.has_fixed_span:
        raise ProblemError("--emit needs a span with two fixed and finite ends. Set one with --set.")
    if target:
        from symode.compiler.export.emit import emit

        click.echo(emit(model, target).rstrip("\n"))
        return

    from symode.compiler.export.description import describe

    if model.system.title:
        click.echo(printable(model.system.title))
    for heading, lines in describe(model):
        click.secho(heading, bold=True)
        for line in lines:
            click.echo(printable(f"  {line}"))


@commands.command("eval")
@click.argument("model", type=click.Path(readable=False))
@set_option("chosen", "Choose members of a family: w0=13.5, w0=10,15 or w0=10:20:11.")
@output_options
@bands_option
@click.option("--device", default="cpu", metavar="cpu|cuda", help="Where to evaluate [cpu].")
def evaluate(model: str, chosen: dict[str, str], device: str, at: str | None, points: int | None, **paths: Any) -> None:
    """Evaluate a saved solution. The table is printed unless it goes to a file, or only a plot is asked for."""
    from symode.results.outputs import Outputs, curve_times, named_times, read_values

    outputs = Outputs(**paths)
    outputs.check([Path(model)])
    solution = symode.load(model, device)
    labels = {setting.name for setting in solution.curve.system.settings if setting.labels}
    constants = {
        name: values.split(",") if name in labels else read_values(values, f"the value of '{name}'")
        for name, values in chosen.items()
    }
    times = curve_times(solution.curve, at, points)
    chosen_times = named_times(at) or times
    outputs.write(solution, chosen_times, constants)
    if outputs.out is None and (outputs.plot is None or at is not None or points is not None):
        _print_table(solution.table(chosen_times, constants=constants, bands=outputs.bands))
    if not solution.report.converged:
        _print_to_stderr(solution.report.message)
        sys.exit(NOT_CONVERGED)


@commands.command()
@problem_options
@click.option(
    "--over",
    multiple=True,
    required=True,
    metavar="NAME=VALUES",
    callback=assignments,
    help="A constant and its values: w0=10:20:11 or w0=10,15. Several make a grid.",
)
@output_options
@click.option("--jobs", type=int, metavar="N", help="Local processes [one a core, at most 8].")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler instead.")
@quiet_option
@solve_options
def sweep(file: str, span: str | None, quiet: bool, **arguments: Any) -> None:
    """Solve FILE for a grid of constants, into one table. With --out, an interrupted sweep resumes."""
    try:
        with ProgressDisplay() as display:
            table = symode.sweep(_problem(file, span), progress=None if quiet else display, **arguments)
    except KeyboardInterrupt:
        _print_to_stderr(
            "interrupted. " + ("The same command resumes." if arguments["out"] else "With --out, a sweep can resume.")
        )
        sys.exit(NOT_CONVERGED)
    statuses, resumed = table.attrs["statuses"], table.attrs["resumed"]
    if arguments["out"] is None:
        _print_table(table)
    if not quiet:
        counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
        kept = f" ({resumed} kept from an earlier run)" if resumed else ""
        click.echo(f"{sum(statuses.values())} members{kept}: {counts}", err=arguments["out"] is None)
    if set(statuses) != {"converged"}:
        sys.exit(NOT_CONVERGED)


@commands.command()
@click.argument("file", type=click.Path(readable=False, path_type=Path))
@span_option
@click.option("--out", metavar="TXT", type=Path, help="Write the equation file here, and any data beside it.")
def convert(file: Path, span: str | None, out: Path | None) -> None:
    """Print the SBML model or the PEtab problem in FILE as an equation file."""
    from symode.language.formats import converted
    from symode.results.files import check_writable, replacing

    data_file = out and out.with_name(f"{out.stem}_data.csv")
    problem, texts = converted(file, span, data_file.name if data_file else "")
    if out is None or data_file is None:
        click.echo(texts.equations, nl=False)
        return
    inputs = [file, *problem.files]
    if texts.data and data_file.exists() and data_file.read_bytes() != texts.data.encode():
        raise ProblemError(f"the data would replace '{data_file}'. Move that, or give another --out.")
    check_writable(out, inputs)
    for path, text in ((data_file, texts.data), (out, texts.equations)):
        if text:
            with replacing(path, inputs) as written:
                written.write(text.encode())


@commands.command()
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
def examples(folder: Path | None) -> None:
    """List the bundled equations, or copy them to DIR."""
    from symode.cli.examples import copy_to, titles

    if folder is None:
        listed = titles()
        width = max(map(len, listed))
        click.echo("\n".join(f"{name:{width}}  {title}" for name, title in listed.items()))
    else:
        click.echo(f"Copied {copy_to(folder)} equations to {folder}. Try: symode solve {folder / 'duffing.txt'}")
