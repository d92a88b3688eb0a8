"""Bounds the work that libSBML would do on a model, before it is asked to. A short file can stand for a huge one."""

from collections import Counter
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from symode.errors import Place, ProblemError
from symode.system import limits

# Species, reactions and other parts of a model, with its submodels written out.
_FLATTENED = 20_000
# Pairs of function definitions, and of rules and initial assignments, of which one depends on the other.
_FUNCTION_DEPENDENCIES = 1_000
_RULE_DEPENDENCIES = 30_000

# The size of a formula with its functions written out: how often it holds each name, and under "" its other nodes.
Size = Counter[str]


def subtrees(root: Any) -> Iterator[Any]:
    """Yield a `libsbml.ASTNode` and all nodes below it."""
    stack = [] if root is None else [root]
    while stack:
        node = stack.pop()
        yield node
        stack += map(node.getChild, range(node.getNumChildren()))


def check_submodels(document: Any, source: str) -> None:
    """Refuse a model that is too large once its submodels are written out."""
    models = {model.getId(): model for model in document.getPlugin("comp").getListOfModelDefinitions()}
    models[document.getModel().getId()] = document.getModel()
    uses = {
        name: [submodel.getModelRef() for submodel in model.getPlugin("comp").getListOfSubmodels()]
        for name, model in models.items()
    }
    sizes: dict[str, int] = {}
    for name in _in_order(uses, "submodel", source):
        sizes[name] = 1 + models[name].getListOfAllElements().getSize() + sum(sizes.get(n, 0) for n in uses[name])
        if uses[name] and sizes[name] > _FLATTENED:
            message = f"with its submodels written out, the model is past the limit of {_FLATTENED:,} parts."
            raise ProblemError(message, Place(source))


def check_formulas(model: Any, source: str) -> None:
    """Refuse formulas that depend on one another too much, or are too large once their functions are written out."""
    functions = {function.getId(): function for function in model.getListOfFunctionDefinitions()}
    calls = {name: _names_in(function.getBody(), True) for name, function in functions.items()}
    _check_dependencies(calls, "function", _FUNCTION_DEPENDENCIES, source)
    formulas = {rule.getVariable(): rule.getMath() for rule in model.getListOfRules() if rule.isAssignment()}
    formulas |= {each.getSymbol(): each.getMath() for each in model.getListOfInitialAssignments()}
    uses = {name: _names_in(formula, False) for name, formula in formulas.items()}
    _check_dependencies(uses, "symbol", _RULE_DEPENDENCIES, source)
    if not functions:
        return

    bodies: dict[str, tuple[list[str], Size]] = {}
    for name in _in_order(calls, "function", source):
        function = functions[name]
        arguments = [function.getArgument(index).getName() for index in range(function.getNumArguments())]
        bodies[name] = arguments, _size_of(function.getBody(), bodies, source)
    elements = (element for element in model.getListOfAllElements() if hasattr(element, "getMath"))
    if sum(_size_of(element.getMath(), bodies, source).total() for element in elements) > limits.TOTAL_SIZE:
        message = f"with its functions written out, the model is past the limit of {limits.TOTAL_SIZE:,} operations."
        raise ProblemError(message, Place(source))


def _names_in(formula: Any, of_functions: bool) -> list[str]:
    return [node.getName() for node in subtrees(formula) if (node.isUserFunction() if of_functions else node.isName())]


def _check_dependencies(uses: Mapping[str, list[str]], what: str, limit: int, source: str) -> None:
    """Count the pairs of which one depends on the other, however indirectly. Validation lists them all, slowly."""
    reached: dict[str, set[str]] = {}
    pairs = 0
    for name in _in_order(uses, what, source):
        reached[name] = {other for used in set(uses[name]) if used in uses for other in (used, *reached[used])}
        pairs += len(reached[name])
        if pairs > limit:
            raise ProblemError(f"the {what}s depend on one another in over {limit:,} ways, the limit.", Place(source))


def _size_of(formula: Any, bodies: Mapping[str, tuple[list[str], Size]], source: str) -> Size:
    """Measure a formula, given the arguments and the size of each function that it may call."""
    stack: list[Size] = [Size()]
    for node in reversed(list(subtrees(formula))):
        operands = [stack.pop() for _ in range(node.getNumChildren())][::-1]
        size = Size([node.getName() if node.isName() else ""])
        copies = [1] * len(operands)
        if node.isUserFunction() and node.getName() in bodies:
            arguments, body = bodies[node.getName()]
            size[""] += body[""]
            copies = [body[argument] for argument in arguments]
        for operand, count in zip(operands, copies, strict=False):
            size.update({name: held * count for name, held in operand.items()})
        if size.total() > limits.SIZE:
            message = f"with its functions written out, a formula is past the limit of {limits.SIZE:,} operations."
            raise ProblemError(message, Place(source))
        stack.append(size)
    return stack[-1]


def _in_order(uses: Mapping[str, list[str]], what: str, source: str) -> Iterator[str]:
    """Yield each name after those that it uses."""
    try:
        order = list(TopologicalSorter(uses).static_order())
    except CycleError as error:
        raise ProblemError(f"the {what} '{error.args[1][0]}' is defined by itself.", Place(source)) from None
    return (name for name in order if name in uses)
