"""A table split into a header and columns of cells, none of them interpreted yet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from symode.errors import Place
from symode.system.records import Array

# The cells of one column: text or, from a numeric array, the numbers themselves with NaN for no observation.
Cells = list[str] | Array


@dataclass(frozen=True, eq=False)
class Sheet:
    """One column of cells for each name in `header`, all of the same length."""

    header: Sequence[str]
    columns: Sequence[Cells]
    header_place: Place
    # Gives the place of a row from its index in the columns.
    row_place: Callable[[int], Place]
    # What stood between the cells, if the table was text.
    separator: str = ""
    # The lines below the header that start with `#` and were left out, each split into cells.
    comments: Sequence[tuple[Place, Sequence[str]]] = ()
