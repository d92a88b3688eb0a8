"""From a system to a model, in four stages.

1. `smooth` takes the discontinuities out of the equations, as switches.
2. `reduce_index` differentiates equations until they determine every highest derivative.
3. `sort_conditions` finds the conditions that determine the solution, and the origin if they hold at one time.
4. `check_invariants` refuses an invariant that the equations do not conserve.
"""

import numpy as np

from symode.compiler.conditions import sort_conditions
from symode.compiler.invariants import check_invariants
from symode.compiler.model import Model
from symode.compiler.reduction import reduce_index
from symode.compiler.switches import smooth
from symode.errors import ProblemError
from symode.problem.system import System, jet


def analyse(system: System) -> Model:
    """The model of a system. Raises ProblemError where the system does not state a problem that can be solved."""
    if system.unknown_terms and not system.experiments:
        term = system.unknown_terms[0]
        raise ProblemError(
            f"the unknown '{term.function}' can only be found from data. Add data: FILE.csv.", term.place
        )
    # Probing at random points may overflow or leave a function's domain; such points are passed over.
    with np.errstate(all="ignore"):
        equations, switches = smooth(system.equations)
        model = sort_conditions(reduce_index(system, equations, switches))
        _check_direction(model)
        _check_jumps(model)
        check_invariants(model)
    return model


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


def _check_jumps(model: Model) -> None:
    system = model.system
    free = {jet(name, k) for name, order in zip(system.variables, system.orders, strict=True) for k in range(order)}
    for event in system.events:
        for symbol in event.changes:
            if symbol not in free:
                algebraic = str(symbol) in system.variables
                what = f"the algebraic variable '{symbol}'" if algebraic else f"{symbol}"
                raise ProblemError(
                    f"an event cannot change {what}, which the equations determine at every instant. "
                    "Change a value that an initial condition could give.",
                    event.place,
                )
