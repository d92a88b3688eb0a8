"""Reads `y(...)` as the value of `y` at another time, unless it may as well be a product."""

from collections.abc import Collection

import sympy as sp

from symode.errors import ProblemError
from symode.language.resolution.quantities import Quantities
from symode.language.resolution.roles import Roles
from symode.language.syntax.expressions import Call, Name


class OtherTimes:
    """The calls of variables, and of the `settable` constants, in one problem."""

    def __init__(self, roles: Roles, quantities: Quantities, settable: Collection[sp.Symbol]) -> None:
        self._roles = roles
        self._quantities = quantities
        self._settable = settable
        # A delay that looks like a product, and whether there is another that does not.
        self._doubtful: Call | None = None
        self._has_plain_delay = False

    def at(self, node: Call, value: sp.Expr, time: sp.Expr) -> sp.Expr | None:
        """Return `value`, for which the called name stands, at a `time`; None if the call cannot mean that."""
        quantities = self._quantities
        if quantities.is_point(time):
            held = value.free_symbols.intersection(self._settable)
            value = value.xreplace({symbol: quantities.point(symbol, time) for symbol in held})
        elif time != quantities.time and self._roles.has_history and quantities.is_lagged_time(time):
            self._refuse_products(node, time)
        return quantities.at(value, time, node.place, self._roles.has_history)

    def _refuse_products(self, node: Call, time: sp.Expr) -> None:
        """Refuse the outer bracket of N(1 - N(t - 1)). Alone, such a bracket is a delay, since there is a history."""
        quantities = self._quantities
        rates = (term / quantities.time for term in sp.Add.make_args(time))
        runs_with_time = any(quantities.is_fixed(rate) and not rate.is_negative for rate in rates)
        is_named = isinstance(node.arguments[0], Name) and node.arguments[0].name in self._roles.definitions
        if runs_with_time or is_named or not (time.is_Add or quantities.states(time)):
            self._has_plain_delay = True
        else:
            self._doubtful = self._doubtful or node
        if self._doubtful and self._has_plain_delay:
            name = self._doubtful.name
            raise ProblemError(
                f"this bracket after '{name}' can be read two ways. To multiply, write {name}*(...). For a delay, give "
                f"the earlier time a name, as in 'earlier = ...', and write {name}(earlier).",
                self._doubtful.place,
            )
