"""What the solve of a boundary problem finds out besides its curve."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class BoundaryFindings:
    """The unknowns that the conditions determine, by name. They have no statistical error."""

    unknowns: Mapping[str, float]

    def report_entries(self) -> dict[str, object]:
        exact = {"stderr": None, "ci95": None, "identifiable": True, "at_bound": False}
        parameters = {name: {"value": value, **exact} for name, value in self.unknowns.items()}
        return {"parameters": parameters} if parameters else {}
