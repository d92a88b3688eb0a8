"""A piecewise solution: the jets at the nodes of consecutive windows, and the discontinuities between windows."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from symode.system.records import Array
from symode.training.arrays import Indices, to_numpy

# A window shorter than this share of its time keeps its exact length, and only its edges are rounded.
BRIEF = 1e-10


class Junction(NamedTuple):
    """A discontinuity at the start of a window: the guard whose crossing sets its time, and the events that fire."""

    guard: int | None = None
    # Their indices in `system.events`, in the order in which they act.
    events: tuple[int, ...] = ()
    # An error of its time that the guard's linearisation does not show, as at a degenerate zero.
    time_error: float = 0.0


@dataclass(frozen=True, eq=False)
class PiecewiseSolution:
    """Windows in the order of marching, which may be backward in time. One of zero length holds an instant."""

    # (windows + 1,)
    edges: Array
    # (windows, 1, 1): half of each signed length, which is dt/ds.
    half_widths: Tensor
    # (windows, states): the state at each window's start.
    states: Tensor
    # (windows, nodes, jets)
    jets: Tensor
    # (windows, switches); None where each point's modes follow from its own values.
    modes: Array | None = None
    # By the window that each one starts.
    junctions: dict[int, Junction] = field(default_factory=dict)

    def arrays(self) -> tuple[Array, Array, Array]:
        """Return the states, the jets and the half-widths, as `Scheme.interpolate` takes them."""
        return to_numpy(self.states), to_numpy(self.jets), to_numpy(self.half_widths)

    def part(self, first: int, stop: int | None = None) -> "PiecewiseSolution":
        """Return the windows from `first` up to `stop`."""
        own = slice(first, stop)
        count = len(self.states[own])
        return PiecewiseSolution(
            self.edges[first : first + count + 1],
            self.half_widths[own],
            self.states[own],
            self.jets[own],
            None if self.modes is None else self.modes[own],
            {window - first: junction for window, junction in self.junctions.items() if first < window < first + count},
        )


def half_widths_of(edges: Array) -> Tensor:
    """Return `PiecewiseSolution.half_widths` for these edges."""
    return torch.from_numpy((edges[1:] - edges[:-1]).reshape(-1, 1, 1) / 2)


def half_widths_of_parts(piecewise: PiecewiseSolution, counts: Indices | int, edges: Array) -> Tensor:
    """Return the half-widths once each window is cut into `counts` (windows,) equal parts, which have these `edges`.

    On a front below the resolution of time, the edges are only rounded, and the widths are the true ones.
    """
    half_widths = half_widths_of(edges)
    whole = to_numpy(piecewise.half_widths).ravel()
    brief = (np.abs(whole) < BRIEF * np.abs(piecewise.edges[1:])).repeat(counts)
    if brief.any():
        to_numpy(half_widths)[brief, 0, 0] = (whole / counts).repeat(counts)[brief]
    return half_widths
