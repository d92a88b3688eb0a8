"""Turns the argument `plot` of `Problem` into statements."""

from collections.abc import Iterator
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from symode.errors import Place, ProblemError
from symode.language.from_sympy import convert
from symode.language.parsing.plots import parse_plot_text
from symode.language.syntax.statements import Plot


def plots(given: Any) -> Iterator[Plot]:
    """Read a list of panels, or one in its place. A panel is a curve, a list of curves, or the text after `plot:`."""
    panels = [] if given is None else given if isinstance(given, list) else [given]
    for index, panel in enumerate(panels):
        place = Place(f"plot[{index}]")
        for curve in panel if isinstance(panel, list) else [panel]:
            if isinstance(curve, str):
                yield from parse_plot_text(curve, place)
            elif not isinstance(curve, tuple):
                yield plotted(curve, None, place)
            elif len(curve) == 2:
                yield plotted(curve[0], curve[1], place)
            else:
                raise ProblemError("a pair (y, x) draws y against x. For several curves in a panel, use a list.", place)


def plotted(ordinate: Any, abscissa: Any, place: Place) -> Plot:
    """State one curve, from SymPy objects or text. Without an abscissa it is against time."""
    against = None if abscissa is None else convert(abscissa, place)
    return Plot(convert(ordinate, place), against, _label(ordinate), "" if against is None else _label(abscissa), place)


def _label(given: Any) -> str:
    """Write an expression much as a file would: y' for Derivative(y(t), t)."""
    if isinstance(given, sp.Basic):
        calls = {call: call.name for call in given.atoms(AppliedUndef) if all(part.is_Symbol for part in call.args)}
        slopes = {
            each: calls[each.expr] + "'" * each.derivative_count
            for each in given.atoms(sp.Derivative)
            if each.expr in calls
        }
        given = given.xreplace({old: sp.Symbol(name) for old, name in (calls | slopes).items()})
    return " ".join(str(given).split()).replace("**", "^")
