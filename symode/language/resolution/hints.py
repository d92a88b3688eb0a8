"""The likely fix for a name that is not defined, judged from the name and the text around it."""

import re

from symode.errors import Place, suggestion
from symode.language.resolution.roles import Roles
from symode.system import functions

_STEP_NAMES = ("u", "H", "step", "unitstep", "UnitStep", "theta", "θ")
_IMPULSE_NAMES = ("delta", "δ", "dirac", "impulse")
# Longer names are not searched for a forgotten `*`.
_LONGEST_FACTOR = 40


def undefined_hint(name: str, place: Place, roles: Roles) -> str:
    column = place.column or 0
    before = place.text[:column]
    after = place.text[column + len(name) :].lstrip()
    give = f"Give it a value, as in '{name} = 1'"
    if name.endswith("]"):
        stem = name.partition("[")[0]
        return f"{give}, or keep the index within the range for which {stem} has equations or values."
    if differential := quotient_hint(roles, name):
        return differential
    if name in ("e", "E"):
        return f"{give}; Euler's number is exp(1)."
    known = [*roles.declared, *sorted(roles.differentiated)]
    if after.startswith("("):
        return _function_hint(name, known, roles.time)
    if re.search(r"=\s*-?[0-9.]+([eE][-+]?[0-9]+)?\s+$", before):
        return f"{give}; if it is a unit, leave it out or put it after a #."
    if name.lower() == "pi":
        known.append("pi")
    hint = _product_hint(name, {*known, "pi", "π", "e"}) or suggestion(name, known).strip() or f"{give}."
    if name in ("t", "x", "time"):
        return f"{hint} The independent variable is '{roles.time}', as the span says."
    if name in ("I", "i", "j"):
        return f"{hint} For the imaginary unit, write 1j."
    return hint


def quotient_hint(roles: Roles, name: str) -> str:
    """Explain the `dy` of a dy/dt that is a quotient, because the file defines a step dt; else return nothing."""
    step = roles.definitions.get("d" + roles.time)
    if step is None or not name.startswith("d") or len(name) == 1:
        return ""
    where = f" on line {step.place.line}" if step.place.line else ""
    return (
        f"{name}/d{roles.time} is a quotient, because d{roles.time} is defined{where}. Remove that: no step size is "
        f"needed. Or write {name[1:]}'."
    )


def _function_hint(name: str, known: list[str], time: str) -> str:
    define = f"Define it, as in '{name}({time}) = sin({time})'"
    if name in _STEP_NAMES:
        return f"{define}; the unit step is Heaviside({time} - 1)."
    if name in _IMPULSE_NAMES:
        return f"{define}, or state an impulse as an event: at {time} = 1: y' = y' + 1"
    if name in functions.CONSTANT_ONLY:
        return f"{define}; SymPy's function of this name can be used with constant arguments only."
    # Any short name is close to that of some function.
    candidates = [*known, *functions.NAMES] if len(name) > 2 else known
    return suggestion(name, candidates).strip() or f"{define}."


def _product_hint(name: str, known: set[str]) -> str:
    """Suggest `k*y` for `ky`, if both parts are known names."""
    cuts = (cut for cut in range(1, min(len(name), _LONGEST_FACTOR)) if name[:cut] in known and name[cut:] in known)
    return next((f"Did you mean '{name[:cut]}*{name[cut:]}'?" for cut in cuts), "")
