"""Statements and options that are sound alone, and that no trainer takes together."""

import sympy as sp

from symode.errors import ProblemError
from symode.options import Options
from symode.problem.system import System
from symode.results.arguments import within

_MOST_VARIED = 4
_SWEEP = "or solve the members one by one with `symode sweep`"


def refuse_unsupported(system: System, options: Options) -> None:
    if options.deep and options.samples is not None:
        within(options.samples, system.span, f"the option 'samples': {system.time}")
        if system.parameters or system.unknown_terms:
            raise ProblemError(
                "the option 'samples' needs a value for every constant: it cannot go with fit: or vary:."
            )
    if system.varied:
        _refuse_family(system)


def _refuse_family(system: System) -> None:
    varied = system.varied
    if len(varied) > _MOST_VARIED:
        message = f"a family can vary at most {_MOST_VARIED} constants. Give this one a value, {_SWEEP}."
        raise ProblemError(message, varied[_MOST_VARIED].place)
    if places := [p.place for p in system.unknowns + system.settings] + [term.place for term in system.unknown_terms]:
        if system.experiments:
            raise ProblemError(
                "a family (vary:) cannot be fitted to data. Where the data hold several values of a constant, "
                f"write: data: FILE by {varied[0].name}",
                varied[0].place,
            )
        raise ProblemError(f"a family cannot have unknowns. Remove this line, {_SWEEP}.", places[0])
    for event in system.events:
        for symbol in sp.Tuple(event.at or 0, event.every or 0).free_symbols:
            raise ProblemError(
                f"the time of this event depends on '{symbol}', which is varied, and a family cannot follow a jump "
                f"that moves. Give '{symbol}' a value, {_SWEEP}.",
                event.place,
            )
