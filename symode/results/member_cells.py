"""The empty cells of one member of a family, which differ from member to member."""

import numpy as np

from symode.networks.family import Family
from symode.results.curve import Curve
from symode.results.stated import solved_curve, stated_times
from symode.training.empty_cells import EmptyCells


def member_empty_cells(curve: Curve, tol: float) -> EmptyCells:
    """Return where each output of this member misses `tol`, in the curve's own time. Other curves have no entries."""
    if not isinstance(curve.network, Family) or not len(curve.network.errors):
        return {}
    from symode.training.family.outputs import check_outputs

    solved = solved_curve(curve)
    cells = check_outputs(solved.model, curve.network, solved.parameters, tol).empty_cells()
    if solved is curve:
        return cells
    return {name: list(map(tuple, stated_times(solved, np.array(own)).tolist())) for name, own in cells.items()}
