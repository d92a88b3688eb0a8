"""Sparse polynomial interpolation between members, grown one term and one member at a time.

This is the adaptive scheme of Chkifa, Cohen and Schwab (2014). With Newton polynomials on nested knots, a new term
leaves the earlier ones as they are, and its coefficient, the surplus, is the error that there was at its member.
"""

import torch
from torch import Tensor

from symode.networks.family import Family, growth_features
from symode.training.collocation.global_error import sizes_of
from symode.training.family.axes import Axes
from symode.training.family.members import Member, relative
from symode.training.family.mesh import Mesh

Degrees = tuple[int, ...]


class Interpolant:
    """`surpluses` is (terms, nodes, variables), of members divided by their `scales`."""

    def __init__(self, axes: Axes, growth: Tensor, first: Member, tolerance: float) -> None:
        self.axes, self.growth, self.tolerance = axes, growth, tolerance
        self.mesh = Mesh.around(first).holding(first, tolerance)
        self.surpluses = self.sample([first]) / self.scales(first.constants[None])
        self.terms: set[Degrees] = {(0,) * len(first.constants)}
        self.polynomials = axes.polynomials(torch.tensor(list(self.terms)))
        # Each surplus relative to its own member, and whether the terms one degree higher are all there.
        self.importance = growth.new_ones(1)
        self.expanded = torch.zeros(1, dtype=torch.bool)

    def scales(self, constants: Tensor) -> Tensor:
        """(members, 1, variables)."""
        return torch.exp(growth_features(self.axes.box(constants)) @ self.growth)[:, None]

    def basis(self, constants: Tensor) -> Tensor:
        """(members, terms)."""
        values: Tensor = self.polynomials(self.axes.box(constants))
        return values

    def sample(self, members: list[Member]) -> Tensor:
        """(members, nodes, variables)."""
        return torch.stack([member(self.mesh.nodes) for member in members])

    def __call__(self, constants: Tensor) -> Tensor:
        """(members, nodes, variables)."""
        unscaled: Tensor = torch.tensordot(self.basis(constants), self.surpluses, 1)
        return unscaled * self.scales(constants)

    def hold(self, members: list[Member]) -> None:
        """Split the shared windows until they hold these members too."""
        mesh = self.mesh
        for member in members:
            mesh = mesh.holding(member, self.tolerance)
        if mesh is not self.mesh:
            self.mesh, self.surpluses = mesh, self.mesh.transfer(self.surpluses, mesh)

    def successors(self, chosen: Tensor) -> list[Degrees]:
        """The missing terms one degree above the chosen ones, with all that are missing below them, lowest first."""
        pending = [above for term in self.polynomials.degrees[chosen].tolist() for above in _neighbours(tuple(term), 1)]
        missing: set[Degrees] = set()
        while pending:
            if min(term := pending.pop()) >= 0 and term not in self.terms and term not in missing:
                missing.add(term)
                pending += _neighbours(term, -1)
        return sorted(missing, key=lambda term: (sum(term), term))

    def extend(self, terms: list[Degrees], values: Tensor) -> None:
        """Add terms, each after those below it, with the `values` of their members, as `sample` gives them."""
        known, degrees = len(self.terms), torch.tensor(terms)
        constants = self.axes.nodes(degrees)
        scales = self.scales(constants)
        misses = (values - self(constants)) / scales
        self.terms.update(terms)
        self.polynomials = self.axes.polynomials(torch.cat([self.polynomials.degrees, degrees]))
        basis = self.basis(constants)[:, known:]
        surpluses = torch.linalg.solve_triangular(basis, misses.flatten(1), upper=False).view(misses.shape)
        self.surpluses = torch.cat([self.surpluses, surpluses])
        self.importance = torch.cat([self.importance, relative(surpluses * scales, sizes_of(values))])
        self.expanded = torch.cat([self.expanded, torch.zeros(len(terms), dtype=torch.bool)])

    def family(self, kept: Tensor, mixing: Tensor, modes: Tensor) -> Family:
        """The network whose `kept` surpluses are `mixing` (kept, rank) times `modes` (rank, nodes, variables)."""
        polynomials = self.axes.polynomials(self.polynomials.degrees[kept])
        return Family(self.axes.box, polynomials, mixing, self.growth, self.mesh.network(modes))


def _neighbours(term: Degrees, step: int) -> list[Degrees]:
    return [(*term[:axis], degree + step, *term[axis + 1 :]) for axis, degree in enumerate(term)]
