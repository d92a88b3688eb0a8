"""Reads a problem from a file of any format, which its name tells."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from symode.errors import Place, ProblemError
from symode.language import reading
from symode.language.arguments import interval
from symode.language.problem import Problem

_SBML_SUFFIXES = (".xml", ".sbml")
_PETAB_SUFFIXES = (".yaml", ".yml")
_SOME_SPAN = (0, 100)


def read(path: str | os.PathLike[str], span: Any = None) -> Problem:
    """Read the problem in an equation file, an SBML file or PEtab's YAML file. Paths in a file are relative to it.

    `span`, such as `(0, 100)`, takes the place of an equation file's. An SBML model has none, and so needs it.
    """
    file = Path(path)
    if file.suffix.lower() in _SBML_SUFFIXES:
        return _sbml(file, span)
    problem = _petab(file) if file.suffix.lower() in _PETAB_SUFFIXES else reading.read(file)
    return problem if span is None else problem.override({problem.resolved.time.name: span})


def converted(file: Path, span: Any = None) -> str:
    """Return the text of an equation file for an SBML model."""
    from symode.language.writing import equation_file

    if file.suffix.lower() not in _SBML_SUFFIXES:
        raise ProblemError("only an SBML file, whose name ends in .xml or .sbml, can be converted.", Place(str(file)))
    problem = read(file, span or _SOME_SPAN)
    return equation_file(problem.draft, [] if span else ["The model states no span. Choose one in the last line."])


def _sbml(file: Path, span: Any) -> Problem:
    _require("libsbml", "SBML", file)
    if span is None:
        message = "SBML states no span. Give one, with --span 0,100 or symode.read(path, span=(0, 100))."
        raise ProblemError(message, Place(str(file)))
    from symode.language.sbml.statements import read_sbml

    return Problem.from_draft(read_sbml(file, interval(span, Place("span"))))


def _petab(file: Path) -> Problem:
    _require("petab", "PEtab", file)
    from symode.language.petab.statements import read_petab

    return Problem.from_draft(read_petab(file))


def _require(module: str, kind: str, file: Path) -> None:
    if find_spec(module) is None:
        message = f"reading {kind} needs symode's extra 'sbml'. Install that, or: pip install python-libsbml petab"
        raise ProblemError(message, Place(str(file)))
