"""The schedule for boundary problems."""

from symode.training.boundary.schedule import Boundary, solve_boundary
from symode.training.boundary.starts import Candidate

__all__ = ["Boundary", "Candidate", "solve_boundary"]
