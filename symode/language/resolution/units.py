"""Refuses a value such as `0.5 m`, which may be half a metre or half the mass."""

from symode.errors import ProblemError
from symode.language.resolution.roles import Roles
from symode.language.syntax.expressions import (
    Call,
    ImplicitProduct,
    Inverse,
    Name,
    Negative,
    Node,
    Power,
    Product,
    Substitution,
    name_of,
    spelling_of,
    walk,
)
from symode.language.syntax.statements import Draft, Unknown

_UNITS = {
    *("m", "km", "cm", "mm", "um", "μm", "nm", "ft", "AU", "L", "l", "mL", "ml", "dL", "μL"),
    *("s", "sec", "ms", "us", "μs", "ns", "min", "h", "hr", "hour", "hours", "d", "day", "days", "yr", "year", "years"),
    *("g", "kg", "mg", "ug", "μg", "ng", "lb", "mol", "mmol", "M", "mM", "uM", "μM", "nM"),
    *("N", "kN", "J", "kJ", "eV", "W", "kW", "Pa", "kPa", "MPa", "GPa", "bar", "atm", "K", "Hz", "kHz", "rad", "deg"),
    *("V", "mV", "kV", "A", "mA", "C", "F", "uF", "μF", "nF", "pF", "H", "mH", "T", "ohm", "Ω"),
}


def refuse_units(draft: Draft, roles: Roles) -> None:
    """Check the values of constants and conditions, and the starts of unknowns. In an equation, `2 m` is a product."""
    for definition in roles.definitions.values():
        if isinstance(definition.left, Name):
            _refuse_unit(definition.right)
    for relation in roles.relations:
        is_at_point = isinstance(relation.left, Call | Substitution) and not roles.subject(relation.left)
        if is_at_point or relation.kind in ("condition", "override"):
            _refuse_unit(relation.right)
    for unknown in draft.of(Unknown):
        if unknown.start:
            _refuse_unit(unknown.start)


def _refuse_unit(value: Node) -> None:
    """Refuse `0.5 m`, `-2*1e3 m^2` and `9.81 m/s^2`, but not `2m`, `2 m*g` or `2 m/k`."""
    factors = value.operands if isinstance(value, Product) else (value,)
    named = [factor for factor in factors if any(map(name_of, walk(factor)))]
    if not named or not all(isinstance(factor, Inverse) for factor in named[1:]):
        return
    if not all(spelling_of(node) in _UNITS for node in walk(*named) if name_of(node)):
        return
    first = named[0].operand if isinstance(named[0], Negative) else named[0]
    match first:
        case ImplicitProduct(number, Name() as unit, True) | ImplicitProduct(number, Power(Name() as unit), True):
            raise ProblemError(
                f"'{number.text} {unit.name}' can be read two ways. If {unit.name} is a unit, leave it out or put it "
                f"after a #: nothing is converted. For the product, write {number.text}*{unit.name}.",
                unit.place,
            )
