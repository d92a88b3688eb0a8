"""The schedule for boundary problems."""

from symode.training.bvp.schedule import solve_boundary
from symode.training.bvp.solver import Boundary
from symode.training.bvp.starts import Candidate

__all__ = ["Boundary", "Candidate", "solve_boundary"]
