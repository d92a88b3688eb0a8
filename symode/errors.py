"""The ways in which a solve can fail, and where in the user's text."""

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
        """The offending text, indented, over a caret."""
        first = max(0, (self.column or 0) - _EXCERPT // 2) if len(self.text) > _EXCERPT else 0
        shown = "".join(c if c.isprintable() else " " for c in self.text[first : first + _EXCERPT])
        caret = "" if self.column is None else "\n  " + " " * (self.column - first) + "^"
        return f"\n  {shown.rstrip()}{caret}" if shown.strip() else ""


class ProblemError(ValueError):
    """Bad input. The text names the cause, the place and the likely fix."""

    def __init__(self, message: str, place: Place | None = None) -> None:
        self.message, self.place = message, place
        where = f"{place}: " if place and str(place) else ""
        super().__init__(where + message + (place.excerpt() if place else ""))


class NotConverged(RuntimeError):
    """The tolerance was missed. `solution` is the best solution so far."""

    def __init__(self, message: str, solution: Any = None) -> None:
        super().__init__(message)
        self.solution = solution
