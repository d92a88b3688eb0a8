"""Sparse polynomial interpolation between members, grown one term and one member at a time.

This is the adaptive scheme of Chkifa, Cohen and Schwab (2014). With Newton polynomials on nested knots, a new term
leaves the earlier ones as they are, and its coefficient, the surplus, is the error that there was at its member.
"""

import torch
from torch import Tensor

from symode.networks.family import Family, growth_features
from symode.training.family.axes import Axes
from symode.training.family.members import Member, SharedNorm, relative_error
from symode.training.family.mesh import Mesh

# A term's degree in each constant.
Degrees = tuple[int, ...]


class Interpolant:
    """Members at the nodes of the shared windows, as polynomials in the constants times a factor for their growth.

    Attributes:
        growth: (2 varied, variables) The slopes of the logarithm of that factor.
        tolerance: The relative error to which the shared windows hold each member.
        surpluses: (terms, nodes, variables) The coefficient of each polynomial.
        importance: (terms,) Each surplus relative to its own member.
        expanded: (terms,) Whether the terms one degree above each have all been added.
    """

    def __init__(self, axes: Axes, growth: Tensor, norm: SharedNorm, first: Member, tolerance: float) -> None:
        """Start with one constant term: the member at the first knots."""
        self.axes = axes
        self.growth = growth
        self.norm = norm
        self.tolerance = tolerance
        self.mesh = Mesh.spanning(first).refined_for(first, tolerance)
        self.terms: set[Degrees] = {(0,) * len(first.constants)}
        self.polynomials = axes.polynomials(torch.tensor(list(self.terms)))
        self.surpluses = self.sample([first]) / self.growth_factors(first.constants[None])
        self.importance = growth.new_ones(1)
        self.expanded = torch.zeros(1, dtype=torch.bool)

    def __call__(self, constants: Tensor) -> Tensor:
        """Evaluate at `constants` (members, varied), as (members, nodes, variables)."""
        unscaled: Tensor = torch.tensordot(self.basis(constants), self.surpluses, 1)
        return unscaled * self.growth_factors(constants)

    def growth_factors(self, constants: Tensor) -> Tensor:
        """Return what the polynomials are multiplied by, (members, 1, variables)."""
        return torch.exp(growth_features(self.axes.box(constants)) @ self.growth)[:, None]

    def basis(self, constants: Tensor) -> Tensor:
        """Evaluate every term's polynomial, as (members, terms)."""
        values: Tensor = self.polynomials(self.axes.box(constants))
        return values

    def sample(self, members: list[Member]) -> Tensor:
        """Evaluate trained members at the nodes of the shared windows, as (members, nodes, variables)."""
        return torch.stack([member(self.mesh.nodes) for member in members])

    def refine_mesh_for(self, members: list[Member]) -> None:
        """Split the shared windows until they hold these members too."""
        mesh = self.mesh
        for member in members:
            mesh = mesh.refined_for(member, self.tolerance)
        if mesh is not self.mesh:
            self.surpluses = self.mesh.transfer(self.surpluses, mesh)
            self.mesh = mesh

    def successors(self, chosen: Tensor) -> list[Degrees]:
        """List the missing terms one degree above the `chosen` (terms,), and all missing below those, lowest first."""
        pending = []
        for term in self.polynomials.degrees[chosen].tolist():
            pending += _neighbours(tuple(term), 1)
        missing: set[Degrees] = set()
        while pending:
            term = pending.pop()
            if min(term) >= 0 and term not in self.terms and term not in missing:
                missing.add(term)
                pending += _neighbours(term, -1)
        return sorted(missing, key=lambda term: (sum(term), term))

    def extend(self, terms: list[Degrees], values: Tensor) -> None:
        """Add terms, each after those below it, with the `values` of their members as `sample` gives them."""
        known = len(self.terms)
        degrees = torch.tensor(terms)
        constants = self.axes.nodes(degrees)
        factors = self.growth_factors(constants)
        misses = (values - self(constants)) / factors

        self.terms.update(terms)
        self.polynomials = self.axes.polynomials(torch.cat([self.polynomials.degrees, degrees]))
        basis = self.basis(constants)[:, known:]
        surpluses = torch.linalg.solve_triangular(basis, misses.flatten(1), upper=False).view(misses.shape)
        importance = relative_error(surpluses * factors, self.norm.scales(values))
        self.surpluses = torch.cat([self.surpluses, surpluses])
        self.importance = torch.cat([self.importance, importance])
        self.expanded = torch.cat([self.expanded, torch.zeros(len(terms), dtype=torch.bool)])

    def family(self, kept: Tensor, mixing: Tensor, modes: Tensor) -> Family:
        """Make the network whose `kept` surpluses are `mixing` (kept, rank) times `modes` (rank, nodes, variables)."""
        polynomials = self.axes.polynomials(self.polynomials.degrees[kept])
        return Family(self.axes.box, polynomials, mixing, self.growth, self.mesh.network(modes))


def _neighbours(term: Degrees, step: int) -> list[Degrees]:
    """List the terms whose degree differs by `step` in one constant."""
    return [(*term[:axis], degree + step, *term[axis + 1 :]) for axis, degree in enumerate(term)]
