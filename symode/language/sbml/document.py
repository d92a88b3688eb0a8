"""From a file to one flat, valid SBML model without function definitions, or to the reason why not."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.parsers import expat

import libsbml

from symode.data.tables import read_text
from symode.errors import Place, ProblemError
from symode.language.sbml.sizes import check_formulas, check_submodels

_CHARACTERS = 30_000_000
_ELEMENTS = 500_000
# XML elements inside one another, and the operands of one operator. libSBML recurses through both.
_DEPTH = 200
_OPERANDS = 2_000
# These hold drawings, groupings and core mathematics. Any other package may change what the model means.
_HARMLESS_PACKAGES = ("comp", "groups", "l3v2extendedmath", "layout", "render")
_PACKAGE_PREFIX = "http://www.sbml.org/sbml/level3/"
# Faults in units, annotations and style leave the equations as they are.
_UNCHECKED = (
    libsbml.LIBSBML_CAT_UNITS_CONSISTENCY,
    libsbml.LIBSBML_CAT_SBO_CONSISTENCY,
    libsbml.LIBSBML_CAT_MODELING_PRACTICE,
)
# libSBML's codes for faults in annotations (104..) and in notes (108..).
_COSMETIC = (104, 108)


def place_of(element: Any, source: str) -> Place:
    """Return where an element stands in the file, shown by its kind and id."""
    return Place(source, element.getLine() or None, f"{element.getElementName()} {element.getId()}")


def load(path: Path) -> Any:
    """Return the `libsbml.SBMLDocument` of a file. No other file or address is opened."""
    source = str(path)
    text = read_text(path, "SBML file", _CHARACTERS)
    _screen(text, source)
    document = libsbml.readSBMLFromString(text.lstrip())
    _refuse_errors(document, source)
    if document.getModel() is None:
        raise ProblemError("this SBML file holds no model.", Place(source))
    if document.getLevel() < 2:
        raise ProblemError("SBML Level 1 is not supported. Convert the model to Level 2 or 3.", Place(source))
    if document.isPackageEnabled("comp"):
        check_submodels(document, source)
        _convert(document, "flatten comp", source)
    check_formulas(document.getModel(), source)
    for category in _UNCHECKED:
        document.setConsistencyChecks(category, False)
    document.checkConsistency()
    _refuse_errors(document, source)
    return document


def with_functions_written_out(formula: Any, model: Any) -> Any:
    """Return a copy of a formula with the bodies of the model's function definitions in place of their calls."""
    copy = formula.deepCopy()
    if model.getNumFunctionDefinitions():
        libsbml.SBMLTransforms.replaceFD(copy, model.getListOfFunctionDefinitions())
    return copy


def _screen(text: str, source: str) -> None:
    """Refuse what would make libSBML fetch something, run long or overflow its stack, and unsupported packages."""
    parser = expat.ParserCreate(namespace_separator=" ")
    # For each open element, the number of its children so far. libSBML nests a sum as deep as it has terms.
    children = [0]
    elements = 0

    def refuse(message: str) -> None:
        raise ProblemError(message, Place(source, parser.CurrentLineNumber))

    def start(name: str, attributes: Mapping[str, str]) -> None:
        nonlocal elements
        elements += 1
        space, _, tag = name.rpartition(" ")
        if elements == 1 and tag != "sbml":
            refuse(f"this is not SBML: its outermost element is <{tag:.40}>.")
        if space.endswith("MathML"):
            children[-1] += 1
        children.append(0)
        if elements > _ELEMENTS:
            refuse(f"the model is past the limit of {_ELEMENTS:,} elements.")
        if len(children) > _DEPTH or children[-2] > _OPERANDS:
            refuse(f"this is past the limit of {_DEPTH} levels, or of {_OPERANDS:,} operands.")
        if tag == "externalModelDefinition":
            refuse("this model includes another file, which is never read. Flatten it to one file.")
        for used in (name, *attributes):
            if elements > 1 and used.startswith(_PACKAGE_PREFIX):
                package = used.removeprefix(_PACKAGE_PREFIX).split("/")[1]
                if package.split(" ")[0] not in ("core", *_HARMLESS_PACKAGES):
                    refuse(f"the SBML package '{package:.40}' is not supported.")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: children.pop()
    parser.StartDoctypeDeclHandler = lambda *_: refuse("a DOCTYPE, which can name other files, has no place in SBML.")
    try:
        parser.Parse(text.lstrip(), True)
    except expat.ExpatError as error:
        message = f"this is not well-formed XML: {expat.ErrorString(error.code)}."
        raise ProblemError(message, Place(source, error.lineno)) from None


def _refuse_errors(document: Any, source: str) -> None:
    for error in map(document.getError, range(document.getNumErrors())):
        if (error.isError() or error.isFatal()) and not _is_cosmetic(error):
            detail = " ".join(error.getMessage().strip().rpartition("\n")[2].split())
            message = f"this is not valid SBML. {error.getShortMessage().rstrip('.')}. {detail:.400}"
            raise ProblemError(message, Place(source, error.getLine() or None))


def _is_cosmetic(error: Any) -> bool:
    is_of_units = "unit" in error.getShortMessage().lower()
    return is_of_units or error.getErrorId() // 100 in _COSMETIC or error.getPackage() in ("layout", "render")


def _convert(document: Any, conversion: str, source: str) -> None:
    properties = libsbml.ConversionProperties()
    properties.addOption(conversion, True)
    properties.addOption("performValidation", False)
    if document.convert(properties) != libsbml.LIBSBML_OPERATION_SUCCESS:
        _refuse_errors(document, source)
        raise ProblemError("the submodels of this model cannot be flattened.", Place(source))
