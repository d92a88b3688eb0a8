"""The files that a figure can be written to."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from symode.errors import ProblemError
from symode.results.files import FilePath, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMATS = ("png", "svg", "pdf")
_DPI = 130


def plot_format(path: FilePath) -> str:
    """Read the format off a file's name. Raises ProblemError if it is none that can be written."""
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in _FORMATS:
        raise ProblemError(f"cannot tell the format of the plot '{path}': end its name in .png, .svg or .pdf.")
    return suffix


def write_figure(figure: "Figure", path: FilePath, inputs: Iterable[Path]) -> None:
    """Write a figure to `path`, which must not be one of the `inputs`."""
    chosen = plot_format(path)
    with replacing(path, inputs) as file:
        figure.savefig(file, format=chosen, dpi=_DPI)
