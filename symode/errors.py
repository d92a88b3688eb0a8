"""The ways in which a solve can fail, and where in the user's text."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

# A longer line is shown as an excerpt around the caret.
_EXCERPT = 100


@dataclass(frozen=True)
class Place:
    """A position in an equation file, or an argument of `Problem` (then `line` is None)."""

    source: str
    line: int | None = None
    text: str = ""
    column: int | None = None

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.source, f"line {self.line}" if self.line else ""]))

    def excerpt(self) -> str:
        """Return the offending text, indented, over a caret."""
        first = max(0, (self.column or 0) - _EXCERPT // 2) if len(self.text) > _EXCERPT else 0
        shown = "".join(c if c.isprintable() else " " for c in self.text[first : first + _EXCERPT])
        caret = "" if self.column is None else "\n  " + " " * (self.column - first) + "^"
        return f"\n  {shown.rstrip()}{caret}" if shown.strip() else ""


class ProblemError(ValueError):
    """Bad input. The text names the cause, the place and the likely fix."""

    def __init__(self, message: str, place: Place | None = None) -> None:
        self.message = message
        self.place = place
        where = f"{place}: " if place and str(place) else ""
        super().__init__(where + message + (place.excerpt() if place else ""))


class NotConverged(RuntimeError):
    """The tolerance was missed. `solution` is the best solution so far.

    A `Layer` has no solution to give. Its `members` maps the index of each member that failed to the code of its cause.
    """

    def __init__(self, message: str, solution: Any = None) -> None:
        super().__init__(message)
        self.solution = solution
        self.members: dict[tuple[int, ...], str] = {}


def refuse_gradient(value: object, what: str, place: Place | None = None) -> None:
    """Raise ProblemError for a tensor that needs a gradient, which turning it into numbers would silently lose."""
    if getattr(value, "requires_grad", False):
        raise ProblemError(
            f"{what} is a tensor that requires a gradient, and none would reach it. Use symode.Layer to differentiate "
            "a solve, or a solution's .module to differentiate that; for the numbers alone, pass tensor.detach().",
            place,
        )


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return ` Did you mean ...?` with the closest known name, or nothing."""
    by_lower = {other.lower(): other for other in known if other != name}
    close = difflib.get_close_matches(name.lower()[:40], by_lower, n=1, cutoff=0.6)
    return f" Did you mean '{by_lower[close[0]]}'?" if close else ""


def listing(names: Iterable[str], most: int = 8) -> str:
    """Join names for a message, cut short if there are many."""
    shown = list(names)
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")
