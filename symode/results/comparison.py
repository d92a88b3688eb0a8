"""The difference between a curve and something that claims to be the truth."""

from dataclasses import dataclass

from symode.system.records import Array


@dataclass(frozen=True, eq=False)
class Comparison:
    """`truth` and `errors` are (names, times); `label` says where the truth comes from."""

    label: str
    names: tuple[str, ...]
    times: Array
    truth: Array
    # Each row is relative to its entry in `scales`, (names,).
    errors: Array
    scales: Array

    @property
    def error(self) -> float:
        """The largest of the errors."""
        return float(self.errors.max())
