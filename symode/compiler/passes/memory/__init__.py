"""The rewrite pass for integral terms and Caputo derivatives: each becomes a sum of hidden variables.

| file            | job                                                                                        |
|-----------------|--------------------------------------------------------------------------------------------|
| `separation`    | splits an integrand into products: of the present, of the time since, and of the past      |
| `modes`         | reads a kernel of the time since as damped oscillations, which obey differential equations |
| `power_law`     | approximates a power of the time since by decaying exponentials                            |
| `prony`         | fits damped oscillations to any other kernel of the time since                             |
| `interpolation` | separates what is left, by Chebyshev interpolation in the present time                     |
| `expansion`     | chooses among these                                                                        |
| `states`        | adds the variables, with their equations and conditions                                    |

`history` and `singular_start` see to what lies before the span, and at its start.

The cost is linear in the span. `symode.api.kernel_error` counts the approximations in the estimate.
"""

from symode.system.records import System


def memory_as_states(system: System) -> System:
    """Replace each memory term by a sum of hidden variables."""
    if not system.memories:
        return system
    from symode.compiler.passes.memory.singular_start import started_at_zero
    from symode.compiler.passes.memory.states import StateBuilder

    return StateBuilder(started_at_zero(system)).rewritten()
