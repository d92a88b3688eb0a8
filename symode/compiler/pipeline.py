"""From a system to a model, in four stages.

1. `smooth` takes the discontinuities out of the equations, as switches.
2. `reduce_index` differentiates equations until they determine every highest derivative.
3. `sort_conditions` finds the conditions that determine the solution, and the origin if they hold at one time.
4. `check_invariants` refuses an invariant that the equations do not conserve.
"""

import numpy as np
import sympy as sp

from symode.compiler.analysis.conditions import sort_conditions
from symode.compiler.analysis.invariants import check_invariants
from symode.compiler.model import Model
from symode.compiler.passes.reduction import reduce_index
from symode.compiler.passes.switches import smooth
from symode.errors import ProblemError
from symode.system.functions import OF_TIME
from symode.system.records import System


def analyse(system: System) -> Model:
    """The model of a system. Raises ProblemError where the system does not state a problem that can be solved."""
    # Probing at random points may overflow or leave a function's domain; such points are passed over.
    with np.errstate(all="ignore"):
        _check_functions(system)
        equations, switches = smooth(system.equations)
        model = sort_conditions(reduce_index(system, equations, switches))
        _check_direction(model)
        check_invariants(model)
    return model


def _check_functions(system: System) -> None:
    """Functions that torch lacks carry no gradient, so no variable may pass through them."""
    given = {system.time, *(p.symbol for p in system.parameters), *(measured.symbol for measured in system.inputs)}
    for equation in system.equations:
        for call in equation.expression.atoms(sp.Function):
            if (name := type(call).__name__) in OF_TIME and not call.free_symbols <= given:
                raise ProblemError(
                    f"in an equation, {name} can depend on {system.time} and constants only. "
                    "State its differential equation instead.",
                    equation.place,
                )


def _check_direction(model: Model) -> None:
    """Events and delays are defined only forward in time, from a known state."""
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
