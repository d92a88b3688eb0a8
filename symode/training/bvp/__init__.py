"""The schedule for boundary problems."""

from symode.training.bvp.schedule import Boundary, solve_boundary
from symode.training.bvp.starts import Candidate

__all__ = ["Boundary", "Candidate", "solve_boundary"]
