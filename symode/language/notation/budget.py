"""Keeps the writing out of ranges, sums and matrices within the limits."""

from symode.errors import Place, ProblemError
from symode.system import limits


def check_entries(count: int, what: str, place: Place) -> None:
    """Refuse a range or a matrix that is too large, before it is formed."""
    if count > limits.ENTRIES:
        shown = f"{count:,}" if count < 10**15 else "over 10^15"
        raise ProblemError(f"this {what} has {shown} entries, which is past the limit of {limits.ENTRIES:,}.", place)


class Budget:
    """Counts terms against the limit on the whole problem."""

    def __init__(self) -> None:
        self.spent = 0

    def spend(self, terms: int, place: Place) -> None:
        self.spent += terms
        if self.spent > limits.WRITTEN_OUT:
            self.foresee(0, place)

    def foresee(self, terms: int, place: Place) -> None:
        """Refuse now if this many more terms would not fit."""
        if self.spent + terms > limits.WRITTEN_OUT:
            raise ProblemError(
                f"with its ranges, sums and matrices written out, this is past the limit of {limits.WRITTEN_OUT:,} "
                "terms.",
                place,
            )
