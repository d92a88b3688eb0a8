"""Rough modes of a linear eigenvalue problem, from all eigenvalues of its collocation matrices at once.

The collocation equations read (A + mu B) w = 0 for the weights w, where mu is the power of the unknown that enters.
Every eigenvalue of that pencil is computed, so none is skipped, and the mesh is refined until it holds those wanted.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from symode import failures
from symode.compiler.analysis.eigenproblem import Eigenproblem
from symode.compiler.runtime.dynamics import dynamics_of
from symode.failures import Unsolvable
from symode.system.records import Array
from symode.training.arrays import EPS, Indices, Mask, to_numpy
from symode.training.bvp.solver import BoundarySolver
from symode.training.bvp.starts import Candidate
from symode.training.collocation import mesh
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.frozen_modes import jacobians
from symode.training.collocation.linear_systems import factorise
from symode.training.events.mesh_features import mesh_breakpoints
from symode.training.spectra.wells import bottoms, frequencies_of, heights

Complex = NDArray[np.complex128]

# The local accuracy of the modes, and that to which the switches of coefficients are placed.
_ACCURACY = 1e-4
_SWITCH_ACCURACY = 1e-12
_MOST_REFINEMENTS = 100
# An eigenvalue that grows by this factor in so many refinements on end has no limit. Coulomb's only doubles.
_RUNAWAY_FACTOR = 3.0
_RUNAWAY_ROUNDS = 20
# The dense eigenvalue problem has at most this many rows.
_MOST_ROWS = 4000
# A window holds about this many half waves.
_MODES_PER_WINDOW = 3
# A mode reaches a window if it has this share of its size there. Any other window holds so many radians at most.
_REACHED = 1e-2
_RADIANS_PER_WINDOW = 2 * np.pi
# An eigenvalue this many times further from the shift than the nearest is infinite but for rounding.
_INFINITE = 1e11
# A sum below this share of its terms is zero.
_ROUNDING = 16 * EPS
# A mode that is below this share of its size at every node is none of the equations.
_AT_NODES = 0.05
# An imaginary part below this share is rounding, or two real eigenvalues that the mesh does not yet tell apart.
_REAL = 1e-6
# This many times the largest eigenvalue is far out. A rate whose real part is below the second share is an oscillation.
_FAR = 1e6
_UNDAMPED = 0.1
# A mode's sign is that of its first lobe above this share of its size.
_FIRST_LOBE = 0.1
# Of two eigenvalues that are equally near the start, the lower is nearer by this share.
_TIE = 1e-4
# The shift has this factor, so that it is no eigenvalue itself.
_UNROUND = 0.3719


class RoughMode(NamedTuple):
    """A normalised mode, and the distance from its eigenvalue to the nearest other."""

    curve: Candidate
    gap: float


class ModeFinder:
    """Finds the `count` lowest modes of a solver's problem or, if its unknown has a start, those nearest to that."""

    def __init__(self, solver: BoundarySolver, problem: Eigenproblem, count: int) -> None:
        self.solver = solver
        self.scheme = solver.scheme
        self.problem = problem
        self.count = count
        self.unknown = self.scheme.model.system.unknowns[0]
        self._shift = 0.0

    def run(self) -> list[RoughMode]:
        """Return the modes in order, which may be fewer than were asked for. Raises Unsolvable."""
        edges = self.solver.edges
        while len(edges) * _MODES_PER_WINDOW < self.count:
            edges = mesh.refine(edges)
        firsts: list[float] = []
        for _ in range(_MOST_REFINEMENTS):
            if failure := self.solver.budget.spent():
                raise Unsolvable(failure)
            if len(edges) * self.scheme.n_rates > _MOST_ROWS:
                break
            zero = mesh.resample(self.scheme, mesh.shape_from(self.scheme, {}, np.ones(1)), edges)
            coupled = CoupledSystem(self.scheme, zero)
            breakpoints, too_long = mesh_breakpoints(self.scheme, zero, np.ones(1), _SWITCH_ACCURACY)
            finer = np.union1d(mesh.refine(edges, too_long), breakpoints)
            if len(finer) == len(edges):
                values, vectors = self._eigenpairs(coupled)
                # One more than are wanted is resolved, since it could turn out to be lower than the last.
                ranked = self._ranked(coupled, values)[: self.count + 1]
                finer = self._refined_edges(coupled, vectors[:, ranked])
                firsts += values[ranked[:1]].real.tolist()
                if _runs_away(firsts):
                    raise Unsolvable(failures.NO_LOWEST_MODE)
            if len(finer) == len(edges) and len(ranked):
                finer = self._edges_in_empty_wells(coupled, values[ranked], vectors[:, ranked])
            if len(finer) == len(edges):
                return self._modes(coupled, values, vectors, ranked[: self.count])
            edges = finer
        raise Unsolvable(failures.UNRESOLVED)

    def _pencil(self, coupled: CoupledSystem) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Return A and B, without the row of the normalisation."""
        n_rows = coupled.n_weights + 1
        normalisation = n_rows - len(self.scheme.model.conditions) + self.problem.normalisation
        kept = np.delete(np.arange(n_rows), normalisation)

        def matrix(mu: float) -> sparse.csr_array:
            jacobian = coupled.rows(coupled.like, np.array([mu ** (1 / self.problem.power)])).jacobian()
            return jacobian[kept][:, : coupled.n_weights]

        # With mu far from its own scale on either side, neither matrix is lost in the rounding of the other.
        small, large = 2.0**-200, 2.0**200
        a = matrix(small)
        b = (matrix(large) - a) / large
        b.eliminate_zeros()
        return a, b

    def _eigenpairs(self, coupled: CoupledSystem) -> tuple[Complex, Complex]:
        """Return the finite eigenvalues mu (n,) and their weights (weights, n), by shifting and inverting."""
        a, b = self._pencil(coupled)
        scales = coupled.scales(coupled.like, np.ones(1))[: coupled.n_weights]
        rows = np.flatnonzero(np.diff(b.indptr))
        if not len(rows):
            raise Unsolvable(failures.TOO_FEW_MODES.format(found=0, wanted=self.count))
        # The eigenvalues that a window holds go with this ratio. A shift amid them loses neither the low nor the deep.
        self._shift = -_UNROUND * float(np.median((abs(a) @ scales)[rows] / (abs(b) @ scales)[rows]))
        # B is zero in all other rows, so the problem shrinks to the values that it gives in these.
        units = np.zeros((coupled.n_weights, len(rows)))
        sizes = (abs(b) @ scales)[rows]
        units[rows, np.arange(len(rows))] = sizes
        responses = factorise(sparse.csr_array(a + self._shift * b), scales)(units)
        if not np.isfinite(responses).all():
            raise Unsolvable(failures.FREE_MODE)
        inverses, vectors = np.linalg.eig(b[rows] @ responses / sizes[:, None])
        finite = np.abs(inverses) * _INFINITE > np.abs(inverses).max()
        values = (self._shift - 1 / inverses[finite]).astype(complex)
        weights = (responses @ vectors[:, finite]).astype(complex)
        # Beside large coefficients, only its vector shows an eigenvalue to be infinite: B makes zero of it.
        kept = np.abs(b @ weights).max(0) > _ROUNDING * (abs(b) @ np.abs(weights)).max(0)
        kept &= ~self._is_spurious(coupled, weights)
        return values[kept], weights[:, kept]

    def _is_spurious(self, coupled: CoupledSystem, weights: Complex) -> Mask:
        """Mark the modes (weights, n) that vanish at all nodes, but not between the windows.

        On a ring, Gauss's nodes admit such a sawtooth at any mesh. Elsewhere it stands for a layer at an end.
        """
        scheme = self.scheme
        is_ring = any(len({sample.start for sample in each.samples}) > 1 for each in scheme.model.conditions)
        if not is_ring:
            return np.zeros(weights.shape[1], dtype=bool)
        values = scheme.values[scheme.values < scheme.n_states]
        jets = (coupled.nodes.jet_design[:, : coupled.n_weights] @ weights).reshape(-1, scheme.n_jets, weights.shape[1])
        states = weights.reshape(coupled.count, scheme.n_weights, -1)[:, scheme.n_rates :]
        return np.asarray(np.abs(jets[:, values]).max((0, 1)) < _AT_NODES * np.abs(states[:, values]).max((0, 1)))

    def _unknowns(self, values: Complex) -> Array:
        """Return the value of the unknown for each mu; NaN where there is none."""
        power = self.problem.power
        magnitudes = np.abs(values.real) ** (1 / power)
        if power % 2 == 1:
            return np.asarray(np.sign(values.real) * magnitudes)
        is_negative = power % 2 == 0 and self.unknown.first_guess < 0
        return np.where(values.real > 0, -magnitudes if is_negative else magnitudes, np.nan)

    def _ranked(self, coupled: CoupledSystem, values: Complex) -> Indices:
        """Order the eigenvalues within the bounds from the most wanted on."""
        unknowns = self._unknowns(values)
        start = self.unknown.start
        if start is not None:
            keys = np.abs(unknowns - start) * (1 + _TIE * (unknowns > start))
        elif direction := self._direction(coupled, _FAR * np.abs(values).max()):
            # The lowest mode is the one at the end that the spectrum has, whichever sign the unknown was given.
            keys = direction * values.real
        else:
            keys = np.abs(values.real) * (1 + _TIE * (values.real < 0))
        allowed = np.flatnonzero((self.unknown.low <= unknowns) & (unknowns <= self.unknown.high))
        return allowed[np.argsort(keys[allowed], kind="stable")]

    def _direction(self, coupled: CoupledSystem, far: float) -> int:
        """Say whether the spectrum runs off to infinity above (1) or below (-1), or on both or neither side (0).

        It does so on the side where, for a mu that is `far` out, the equations have rapidly oscillating solutions.
        """

        def at(mu: float) -> Array:
            (unknown,) = self._unknowns(np.array([mu], complex))
            if np.isnan(unknown):
                # No real unknown has this power, but the equations are linear in it.
                return at(-mu) + 2 * (at(-mu) - at(-2 * mu))
            return jacobians(self.scheme, to_numpy(coupled.nodes.columns(coupled.like, np.array([unknown]))))

        above, below = (
            np.abs(rates.imag).max(where=np.abs(rates.real) < _UNDAMPED * np.abs(rates), initial=0)
            for rates in map(np.linalg.eigvals, (at(far), at(-far)))
        )
        return int(below < _UNDAMPED * above) - int(above < _UNDAMPED * below)

    def _refined_edges(self, coupled: CoupledSystem, vectors: Complex) -> Array:
        """Halve the windows that do not hold one of these modes."""
        rough = np.zeros(coupled.count, dtype=bool)
        for weights, shares in zip(vectors.T, self._shares(coupled, vectors).T, strict=True):
            piecewise = _curve(coupled, weights, 1.0).piecewise
            ratios = (mesh.local_errors(self.scheme, piecewise) / mesh.output_sizes(self.scheme, piecewise)).max(1)
            worst = ratios > max(_ACCURACY, ratios.max() / 100)
            # An error runs on undamped through long windows in which the mode has died out. Its source comes first.
            at_source = worst & (shares > _ACCURACY)
            rough |= at_source if at_source.any() else worst
        return mesh.refine(coupled.edges, rough)

    def _shares(self, coupled: CoupledSystem, vectors: Complex) -> Array:
        """Return each mode's size at the nodes of each window, as a share of its largest: (windows, modes)."""
        jets = np.abs(coupled.nodes.jet_design[:, : coupled.n_weights] @ vectors)
        jets = jets.reshape(coupled.count, self.scheme.n_nodes, self.scheme.n_jets, vectors.shape[1])
        sizes = jets[:, :, self.scheme.values].max((1, 2))
        return np.asarray(sizes / sizes.max(0))

    def _edges_in_empty_wells(self, coupled: CoupledSystem, values: Complex, vectors: Complex) -> Array:
        """Resolve the oscillations, at these eigenvalues, in the windows that none of their modes reaches.

        A window that is too long for them hides the modes of its own well.
        """
        is_empty = self._shares(coupled, vectors).max(1) < _REACHED
        edges = coupled.edges
        if not is_empty.any():
            return edges
        times = coupled.nodes.times.ravel()
        found = []
        for unknown in np.unique(self._unknowns(values[[values.real.argmin(), values.real.argmax()]])):
            levels = heights(self.scheme, unknown, times)
            found += [(times, frequencies_of(levels)), bottoms(self.scheme, unknown, times, levels)]
        times, frequencies = np.concatenate(found, 1)
        counts = is_empty[np.searchsorted(edges[1:-1], times)]
        # Toward a singular end, the frequency may grow as fast as the windows shrink.
        for side, inner in ((0, times > edges[1]), (-1, times < edges[-2])):
            counts &= inner | (not dynamics_of(self.scheme.model).singular_at(edges[side]))
        while len(edges) * self.scheme.n_rates <= _MOST_ROWS:
            windows = np.searchsorted(edges[1:-1], times)
            too_long = windows[counts & (frequencies * np.diff(edges)[windows] > _RADIANS_PER_WINDOW)]
            finer = mesh.refine(edges, np.isin(np.arange(len(edges) - 1), too_long))
            if len(finer) == len(edges):
                break
            edges = finer
        return edges

    def _modes(self, coupled: CoupledSystem, values: Complex, vectors: Complex, wanted: Indices) -> list[RoughMode]:
        unknowns = self._unknowns(values)
        if (np.abs(values[wanted].imag) > _REAL * (np.abs(values[wanted]) + _REAL * abs(self._shift))).any():
            raise Unsolvable(failures.COMPLEX_MODE)
        if self.unknown.start is not None:
            wanted = wanted[np.argsort(unknowns[wanted])]
        modes = []
        for index in wanted:
            gaps = np.abs(np.delete(unknowns, index) - unknowns[index])
            gap = float(np.fmin.reduce(gaps, initial=np.inf)) if len(gaps) else abs(unknowns[index])
            modes.append(RoughMode(self._normalised(coupled, vectors[:, index], unknowns[index]), gap))
        return modes

    def _normalised(self, coupled: CoupledSystem, weights: Complex, unknown: float) -> Candidate:
        """Scale a mode to meet the normalisation, which goes as some power of its amplitude."""
        unit = _curve(coupled, weights, unknown)
        values = to_numpy(unit.piecewise.jets)[..., self.scheme.values].ravel()
        first_lobe = values[(np.abs(values) > _FIRST_LOBE * np.abs(values).max()).argmax()]
        unknowns = to_numpy(coupled.pack(unit.piecewise, unit.parameters))
        direction = np.append(unknowns[:-1] * np.sign(first_lobe) / np.abs(values).max(), 0.0)

        def scaled(amplitude: float) -> Candidate:
            return Candidate(*coupled.unpack(torch.as_tensor(np.append(amplitude * direction[:-1], unknown))))

        def miss_and_slope(amplitude: float) -> tuple[float, float]:
            rows = coupled.conditions(scaled(amplitude).piecewise, unit.parameters)
            return rows.values[self.problem.normalisation], (rows.jacobian() @ direction)[self.problem.normalisation]

        (target, _), (_, slope), (_, doubled_slope) = map(miss_and_slope, (0.0, 1.0, 2.0))
        degree = 1 + np.log2(doubled_slope / slope)
        power_of_amplitude = -target * degree / slope
        amplitude = np.sign(power_of_amplitude) * np.abs(power_of_amplitude) ** (1 / degree)
        return scaled(amplitude if np.isfinite(amplitude) else 1.0)


def _runs_away(eigenvalues: list[float]) -> bool:
    """Tell whether the first eigenvalue, on ever finer meshes, is set by the shortest window alone."""
    latest = np.array(eigenvalues[-_RUNAWAY_ROUNDS:])
    return len(latest) == _RUNAWAY_ROUNDS and bool((latest[1:] / latest[:-1] > _RUNAWAY_FACTOR).all())


def _curve(coupled: CoupledSystem, weights: Complex, unknown: float) -> Candidate:
    """Make a real curve of an eigenvector, which has an arbitrary phase."""
    real = (weights / weights[np.abs(weights).argmax()]).real
    return Candidate(*coupled.unpack(torch.as_tensor(np.append(real, unknown))))
