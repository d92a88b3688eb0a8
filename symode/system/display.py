"""A problem as mathematics, for notebooks and papers."""

from collections.abc import Iterator
from itertools import islice

import sympy as sp

from symode.system.calculus import split_jet
from symode.system.records import System, jet

_DIGITS = 6


def latex(system: System, most_rows: int | None = None) -> str:
    """Return one aligned row for each statement; past `most_rows`, dots."""
    remaining = _rows(system)
    rows = list(islice(remaining, most_rows))
    if next(remaining, None):
        rows.append(r"&\vdots")
    span = _interval(*system.span) if system.ends is None else f"[{', '.join(map(_math, system.ends))}]"
    rows.append(rf"{_math(system.time)} &\in {span}")
    return "$$\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}$$"


def _rows(system: System) -> Iterator[str]:
    for shared in system.shared_sums:
        yield f"{_math(jet(shared.name))} &= {_math(shared.expression)}"
    for equation in system.equations:
        yield f"{_math(equation.expression)} &= 0"
    for condition in system.conditions:
        value, unknown = condition.expression.as_independent(*(s.symbol for s in condition.samples), as_Add=True)
        integrals = {
            sample.symbol: sp.Integral(sample.expression, (system.time, _short(sample.start), _short(sample.end)))
            for sample in condition.samples
            if sample.end is not None
        }
        yield f"{_math(unknown.xreplace(integrals))} &= {_math(-value)}"
    for invariant in system.invariants:
        yield rf"{_math(invariant.expression)} &= \text{{const}}"
    for constant in system.settable:
        yield rf"{_math(jet(constant.name))} &= {_math(constant.expression)} \quad \text{{(at first)}}"
    for history in system.histories:
        before = f"{_math(system.time)} < {_math(_short(system.span[0]))}"
        yield rf"{_math(jet(history.name))} &= {_math(history.expression)} \quad ({before})"
    for event in system.events:
        trigger = _math(event.trigger) if event.at is None else f"{_math(system.time)} = {_math(event.at)}"
        if event.every is not None:
            trigger += rf" \text{{ every }} {_math(event.every)}"
        changes = [rf"{_math(target)} \leftarrow {_math(value)}" for target, value in event.changes.items()]
        if event.stop:
            changes.append(r"\text{stop}")
        yield rf"{trigger} &:\ " + (", ".join(changes) or r"\text{record}")
    for parameter in system.unknowns + system.varied:
        role = "unknown" if parameter in system.unknowns else "varied"
        yield rf"{_math(parameter.symbol)} &\in {_interval(parameter.low, parameter.high)} \quad \text{{({role})}}"


def _interval(low: float, high: float) -> str:
    return f"[{_math(_short(low))}, {_math(_short(high))}]"


def _short(value: float) -> sp.Expr:
    """Round a number to the digits that are shown."""
    return sp.Integer(int(value)) if value.is_integer() and abs(value) < 10**_DIGITS else sp.Float(value, _DIGITS)


def _math(expression: sp.Basic) -> str:
    """Return the LaTeX of an expression, with primes for derivatives and with long numbers rounded."""
    names = {}
    for symbol in expression.atoms(sp.Symbol):
        head, bracket, point = symbol.name.strip().partition("(")
        name, order = split_jet(sp.Symbol(head))
        names[symbol] = "{" + sp.latex(sp.Symbol(name)) + "}" + "'" * order + bracket + point
        if order:
            # Braces keep a power of y' from becoming a double superscript.
            names[symbol] = "{" + names[symbol] + "}"
    long = [number for number in expression.atoms(sp.Number) if number.is_Float or len(str(number)) > _DIGITS]
    with sp.evaluate(False):
        shortened = expression.xreplace({number: _short(float(number)) for number in long})
    return str(sp.latex(shortened, symbol_names=names))
