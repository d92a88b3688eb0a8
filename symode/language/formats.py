"""Reads a problem from a file of any format, which its name tells."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from symode.errors import Place, ProblemError
from symode.language import reading
from symode.language.arguments import interval
from symode.language.problem import Problem
from symode.language.writing import Written, written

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


def converted(file: Path, span: Any = None, data_file: str = "") -> tuple[Problem, Written]:
    """Read an SBML model or a PEtab problem, and write it as an equation file that names `data_file`."""
    suffix = file.suffix.lower()
    if suffix not in (*_SBML_SUFFIXES, *_PETAB_SUFFIXES):
        raise ProblemError("only SBML (.xml, .sbml) and PEtab (.yaml, .yml) can be converted.", Place(str(file)))
    if suffix in _PETAB_SUFFIXES and not data_file:
        raise ProblemError("a PEtab problem becomes two files, its equations and its data. Give --out problem.txt")
    if suffix in _SBML_SUFFIXES and span is None:
        problem = read(file, _SOME_SPAN)
        return problem, written(problem.draft, remarks=["The model states no span. Choose one in the last line."])
    problem = read(file, span)
    return problem, written(problem.draft, data_file)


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
