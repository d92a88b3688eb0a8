"""The compiler's stages, from a stated problem to the model that training and the reference solve start from.

1. Rewrite (`passes.registry`)
   In: a `System` as the user stated it.
   Out: a `System` that the core can take, with a `SourceMap` back to the user's variables and time.
2. Smooth (`passes.switches`)
   In: the equations and the events' guards, with their jumps and kinks.
   Out: smooth equations of modes, and the `Switch` that sets each mode.
3. Reduce the index (`passes.reduction`)
   In: the system and its smooth equations.
   Out: a `Model` whose equations determine each variable's highest derivative, with its constraints and `Layout`.
4. Sort the conditions (`analysis.conditions`)
   In: that model.
   Out: the model with the conditions that determine the solution, the surplus ones, and the origin if there is one.
5. Find invariants (`analysis.conservation_laws`), if the problem asks for that
   Out: the model with further invariants.

Checks between the stages refuse what cannot be solved. Code is generated later, and only for what is used:
`runtime.lowered` has the model's torch residuals, `runtime.dynamics` its NumPy functions, and `export` its scripts.
"""

import numpy as np
import sympy as sp

from symode.compiler.analysis.conditions import sort_conditions
from symode.compiler.analysis.conservation_laws import with_found_invariants
from symode.compiler.analysis.invariants import check_invariants
from symode.compiler.model import Model
from symode.compiler.passes.delays import varying_lags
from symode.compiler.passes.reduction import reduce_index
from symode.compiler.passes.registry import rewrite
from symode.compiler.passes.switches import smooth
from symode.errors import ProblemError
from symode.system.function_table import Varying, record_of
from symode.system.records import Statement, System
from symode.system.templates import templated


def analyse(system: System) -> Model:
    """Run the stages. Raises ProblemError where the system does not state a problem that can be solved."""
    # Probing at random points may overflow or leave a function's domain; such points are passed over.
    with np.errstate(all="ignore"):
        rewritten = rewrite(system)
        _check_functions(rewritten)
        equations, switches = smooth(rewritten.equations)
        guards = [Statement(guard, event.place) for event in rewritten.events for guard in event.guards]
        delays = [Statement(lag.delay, lag.place) for lag in varying_lags(rewritten)]
        _, switches = smooth([*guards, *delays], switches)
        reduced = reduce_index(rewritten, equations, switches)
        model = sort_conditions(reduced)
        _check_direction(model)
        check_invariants(model)
    return with_found_invariants(model)


def _check_functions(system: System) -> None:
    """Refuse a variable inside a function that torch lacks, since that function carries no gradient."""
    given = {system.time, *(p.symbol for p in system.parameters), *(measured.symbol for measured in system.inputs)}
    expressions = templated([equation.expression for equation in system.equations])
    for row in expressions.rows_that_may(lambda expression: expression.has(sp.Function)):
        equation = system.equations[row]
        for call in equation.expression.atoms(sp.Function):
            function = record_of(call.func)
            if function and function.varying is Varying.TIME and not call.free_symbols <= given:
                raise ProblemError(
                    f"in an equation, {function.name} can depend on {system.time} and constants only. "
                    "State its differential equation instead.",
                    equation.place,
                )


def _check_direction(model: Model) -> None:
    """Refuse events and delays unless they run forward in time from a known state."""
    system = model.system
    if model.origin == system.span[0]:
        return
    for kind, found in (("an event", system.events), ("a delay", system.lags)):
        if found:
            data = " An unknown then has to be found from data." if system.unknowns and not system.experiments else ""
            raise ProblemError(
                f"{kind} needs all conditions at the start of the span, {system.time} = {system.span[0]:g}.{data}",
                found[0].place,
            )
