"""From a problem, its inputs and its modules to the model of a `Layer`. All that can refuse them happens here."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import sympy as sp
import torch

from symode.api.refusals import APPROXIMATED_KERNEL
from symode.compiler.analysis.eigenproblem import eigenproblem_of
from symode.compiler.analysis.periodicity import clock_of
from symode.compiler.model import Model
from symode.compiler.passes.delays import varying_lags
from symode.compiler.pipeline import analyse
from symode.compiler.runtime.modules import ModuleTerm, double_copy, with_modules
from symode.compiler.source_map import source_map_of
from symode.errors import ProblemError, listing, suggestion
from symode.language.inputs import ScalarInput, in_users_words, unbounded, with_inputs
from symode.language.problem import Problem
from symode.system.records import System


def layer_model(
    problem: Problem, inputs: Sequence[ScalarInput], modules: Mapping[str, torch.nn.Module]
) -> tuple[Model, dict[str, ModuleTerm]]:
    """Analyse the problem with the `inputs` as its varied constants. Returns the model and its terms, by name.

    The imaginary parts of the complex inputs come after all real parts.
    """
    keys = [each.key for each in inputs]
    complex_keys = [each.key for each in inputs if each.is_complex]
    names = [str(key) for key in keys]
    for name in names:
        if names.count(name) > 1:
            raise ProblemError(f"the input {name:.40} is listed twice.")
        if name == str(problem.resolved.time):
            raise ProblemError(f"the span of {name} cannot be an input. Set it with problem.override.")
    if not problem.resolved.has_fixed_span:
        raise ProblemError("a layer cannot differentiate a problem with a free end or an infinite span.")
    system = with_inputs(problem, keys, complex_keys).resolved
    if len(system.varied) > len(keys) + len(complex_keys):
        varied = system.varied[0]
        raise ProblemError(f"'{varied.name}' has no value. List it among the inputs, or override it.", varied.place)
    if system.unknowns and (problem.resolved.experiments or len(system.conditions) <= sum(system.orders)):
        unknown = system.unknowns[0]
        message = f"a layer fits nothing, so '{unknown.name}' needs a value. List it among the inputs, or override it."
        raise ProblemError(message, unknown.place)

    _refuse_spectrum(problem.resolved)

    terms = _terms(system, modules)
    typical = [problem.resolved.constants.get(name) for name in names] + [None] * len(complex_keys)
    # A layer gives the variables alone.
    system = replace(system, varied=unbounded(system.varied, typical), outputs=(), values=(), plots=(), exact=())
    try:
        model = analyse(with_modules(system, terms))
    except ProblemError as error:
        raise in_users_words(error, [*keys, *complex_keys]) from None
    _refuse_undifferentiable(model, terms)
    return model, terms


def _refuse_spectrum(system: System) -> None:
    """Refuse what asks for the lowest modes, since a layer only follows the mode that its start leads to."""
    for unknown in system.unknowns:
        if "modes" in system.options:
            raise ProblemError("a layer follows one mode. Remove 'set: modes', and give a start.", unknown.place)
        is_bare = unknown.start is None and not (system.guesses or system.varied or system.unknown_terms)
        if is_bare and eigenproblem_of(analyse(system)):
            message = f"a layer does not look for the lowest mode. Give a start, as in 'fit: {unknown.name} = 1'."
            raise ProblemError(message, unknown.place)


def _terms(system: System, modules: Mapping[str, torch.nn.Module]) -> dict[str, ModuleTerm]:
    unknown_terms = {str(term.function): term for term in system.unknown_terms}
    for name in modules.keys() - unknown_terms.keys():
        hint = suggestion(name, unknown_terms) or f" Its unknown functions are: {listing(unknown_terms) or 'none'}."
        raise ProblemError(f"'{name:.40}' is not declared as in 'fit: f(x, y)' in this problem.{hint}")
    terms = {}
    for name, unknown in unknown_terms.items():
        if name not in modules:
            raise ProblemError(f"the unknown function '{name}' needs a module: terms={{'{name}': net}}.", unknown.place)
        terms[name] = ModuleTerm(name, len(unknown.arguments))
        terms[name].use(double_copy(modules[name]))
        terms[name].check()
    return terms


def _refuse_undifferentiable(model: Model, terms: Mapping[str, ModuleTerm]) -> None:
    system = model.system
    if lags := varying_lags(system):
        raise ProblemError("a delay that depends on time or on the state cannot go in a layer.", lags[0].place)
    if system.kernels.error:
        raise ProblemError(f"{APPROXIMATED_KERNEL} cannot go in a layer.", system.memories[0].place)
    source_map = source_map_of(system)
    if source_map.truncation is not None:
        raise ProblemError("a layer cannot differentiate a problem on an infinite span. End the span at a number.")
    for unknown in system.unknowns:
        if unknown.symbol in sp.Tuple(source_map.solved_time, *source_map.values).free_symbols or clock_of(model):
            raise ProblemError("a layer cannot differentiate a cycle, or a problem with a free end.", unknown.place)
        if unknown.start is None and not system.guesses:
            message = f"in a layer, the eigenvalue '{unknown.name}' needs a start or a guess to choose its mode."
            raise ProblemError(message, unknown.place)
    if model.constraints and model.switches:
        message = "a layer cannot differentiate a switch in a system whose constraints had to be differentiated."
        raise ProblemError(message, model.switches[0].place)

    events = [part for event in system.events for part in (event.trigger, *event.changes.values()) if part is not None]
    samples = [sample.expression for condition in system.conditions for sample in condition.samples]
    places = {
        "an event": events,
        "a condition": [*(condition.expression for condition in system.conditions), *samples],
        "a history": [history.expression for history in system.histories],
        "a delay": [lag.delay for lag in system.lags],
        "the argument of a switch": [switch.argument for switch in model.switches],
        "a constraint that has to be differentiated": list(model.constraints),
    }
    for name, term in terms.items():
        for place, expressions in places.items():
            if term.occurs_in(expressions):
                raise ProblemError(f"a layer cannot differentiate the module for '{name}' in {place}.")
