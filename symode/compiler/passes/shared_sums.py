"""Makes an algebraic variable of each long sum that many equations share, which keeps the Jacobian sparse."""

from dataclasses import replace

from symode.compiler.passes.editing import add_variables
from symode.system.records import System, jet


def sums_as_variables(system: System) -> System:
    """Add each of `system.shared_sums` with its equation. Results do not show them."""
    if not system.shared_sums:
        return system
    equations = [replace(each, expression=jet(each.name) - each.expression, name="") for each in system.shared_sums]
    return add_variables(system, {each.name: 0 for each in system.shared_sums}, equations)
