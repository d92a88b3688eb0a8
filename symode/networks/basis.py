"""The fixed hidden layer that all windows share, and the modes in which its output weights are trained.

On a window mapped to s in [-1, 1], an output is a weighted sum of neurons tanh(slope (s - centre)), of s, and of 1.
The weights are a linear function of the output's value at s = -1 and its rates d/ds at the collocation nodes, and
those are what training solves for: the value holds exactly, and each Gauss-Newton system is square.
"""

import math
from functools import cache, cached_property, lru_cache

import numpy as np
import torch
from numpy.polynomial import Polynomial, legendre
from numpy.typing import NDArray
from torch import Tensor

# Slope by number of nodes. Flatter neurons fit smooth curves better but are closer to dependent; each of these leaves
# the weakest mode at least 1e-14 of the strongest, which is as weak as double precision can tell from nothing.
SLOPES = {8: 0.08, 12: 0.3, 16: 0.6, 20: 0.95, 24: 1.3, 28: 2.0}
# Centres reach this many neuron widths beyond the window. With centres only inside it, smooth curves need huge
# weights and cancellation stops the error near 1e-9.
_OVERHANG = 3.0
_SPARE_NEURONS = 8
# Windows are looked at in the same places again and again, so the matrices for up to this many are kept.
_MAX_CACHED_POSITIONS = 64


@cache
def tanh_derivative(order: int) -> tuple[float, ...]:
    """Return the coefficients, highest first, of the polynomial in tanh that is this derivative of tanh."""
    polynomial = Polynomial([0, 1])
    for _ in range(order):
        polynomial = polynomial.deriv() * Polynomial([1, 0, -1])
    return tuple(map(float, polynomial.coef[::-1]))


def fractions(s: Tensor, slope: Tensor | float, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Return gains (neurons,) and fractions (neurons, points), such that each neuron is 1 + gain * fraction.

    tanh(x - c) = 1 - 2 exp(2 c) / (exp(2 c) + exp(2 x)). With one slope for all neurons, each point needs one
    exponential, and an output layer can take the gains into its weights.
    """
    levels = torch.exp(2 * slope * centres)
    return -2 * levels, (levels[:, None] + torch.exp(2 * slope * s)).reciprocal_()


def neurons(s: Tensor, slope: Tensor | float, centres: Tensor, order: int = 0) -> Tensor:
    """Evaluate a derivative by s of the hidden layer: (points,) to (points, neurons)."""
    gains, parts = fractions(s, slope, centres)
    activation = 1 + gains * parts.T
    if order == 0:
        return activation
    # Horner's rule, in which every other coefficient is zero.
    first, *rest = tanh_derivative(order)
    total = first * activation
    for coefficient in rest[:-1]:
        total = (total + coefficient if coefficient else total) * activation
    total = total + rest[-1]
    return total * slope**order


class Basis:
    """The constant matrices of a window with `size` nodes.

    `closed` nodes are Radau's, which include the right end and damp stiff modes when marching; the others are
    Gauss's, which treat both directions alike. Neither includes the left end, where equations may be singular.
    """

    def __init__(self, size: int, closed: bool) -> None:
        self.size = size
        self.closed = closed
        self.slope = SLOPES[size]
        reach = 1 + _OVERHANG / self.slope
        self.centres = torch.linspace(-reach, reach, size + _SPARE_NEURONS, dtype=torch.float64)
        # Gauss's nodes are the roots of the Legendre polynomial P(size), and Radau's those of P(size) - P(size - 1).
        coefficients = np.zeros(size + 1)
        coefficients[-2:] = (-1.0 if closed else 0.0), 1.0
        self.nodes = np.sort(legendre.legroots(coefficients).real)
        if closed:
            self.nodes[-1] = 1.0

        # Modes are orthonormal in their rates, strongest first, after the constant rate that the term in s gives.
        grid = torch.cos(torch.pi * (torch.arange(4 * size, dtype=torch.float64) + 0.5) / (4 * size))
        rates = neurons(grid, self.slope, self.centres, 1)
        self._mean_rates = rates.mean(0)
        _, strengths, directions = torch.linalg.svd((rates - self._mean_rates) / (2 * size) ** 0.5, full_matrices=False)
        self.strengths = strengths[: size - 1]
        self._modes_to_neurons = directions[: size - 1].T / self.strengths
        self._left_values = neurons(grid.new_tensor([-1.0]), self.slope, self.centres)[0]

        nodes = torch.as_tensor(self.nodes)
        # (modes, nodes): from rates at the nodes to the coefficients of the modes.
        self.to_modes: Tensor = torch.linalg.inv(self._modes(nodes, 1))
        # The rows that measure a local error. Two modes, since an even or odd curve has none of every other one.
        self.weakest = self.to_modes[-2:]
        # (nodes, nodes): from rates at the nodes to the rise since s = -1 at the nodes.
        self.integral = self.integrals(nodes)
        self._cached_matrices = lru_cache(16)(lambda key: self._matrices(np.frombuffer(key)))

    def _modes(self, s: Tensor, order: int) -> Tensor:
        """Evaluate the modes' rise since s = -1 (`order` 0) or their rates (`order` 1), as (points, modes)."""
        hidden = neurons(s, self.slope, self.centres, order)
        line = torch.ones_like(s[:, None]) if order else s[:, None] + 1
        centred = hidden - self._mean_rates if order else hidden - line * self._mean_rates - self._left_values
        return torch.cat([line, centred.mm(self._modes_to_neurons)], 1)

    def rates(self, s: Tensor) -> Tensor:
        """Return the matrix (points, nodes) from rates at the nodes to rates at `s`."""
        return self._modes(s, 1) @ self.to_modes

    def integrals(self, s: Tensor) -> Tensor:
        """Return the matrix (points, nodes) from rates at the nodes to the rise between -1 and `s`."""
        return self._modes(s, 0) @ self.to_modes

    def integrals_at_many(self, s: Tensor) -> NDArray[np.float64]:
        """Return `integrals` in a sixth of the time. A neuron's rise since s = -1 is one quotient, see `fractions`."""
        levels, to_modes = self._quotients
        growth = torch.exp(2 * self.slope * s)
        terms = levels + growth
        torch.div(growth - math.exp(-2 * self.slope), terms, out=terms)
        terms[-1] = s + 1
        return np.asarray(terms.numpy().T @ to_modes.numpy() @ self.to_modes.numpy())

    @cached_property
    def _quotients(self) -> tuple[Tensor, Tensor]:
        """The quotients' levels (neurons + 1, 1), and the map from the quotients and from s + 1 to the modes."""
        levels = torch.exp(2 * self.slope * self.centres)
        to_modes = levels.new_zeros(len(levels) + 1, self.size)
        to_modes[:-1, 1:] = (2 * levels / (levels + math.exp(-2 * self.slope)))[:, None] * self._modes_to_neurons
        to_modes[-1, 1:] = -self._mean_rates @ self._modes_to_neurons
        to_modes[-1, 0] = 1.0
        return torch.cat([levels, levels.new_ones(1)])[:, None], to_modes

    def _matrices(self, positions: NDArray[np.float64]) -> tuple[Tensor, Tensor]:
        s = torch.tensor(positions, dtype=torch.float64)
        return self.integrals(s), self.rates(s)

    def matrices(self, positions: NDArray[np.float64]) -> tuple[Tensor, Tensor]:
        """Return `integrals` and `rates` at these positions."""
        if len(positions) > _MAX_CACHED_POSITIONS:
            return self._matrices(positions)
        return self._cached_matrices(positions.astype(float).tobytes())

    @cached_property
    def halves(self) -> tuple[Tensor, Tensor]:
        """`integrals` and `rates` at the nodes of the window's two halves, and then at its middle."""
        return self._matrices(np.concatenate([(self.nodes - 1) / 2, (self.nodes + 1) / 2, [0.0]]))

    @cached_property
    def slides(self) -> NDArray[np.float64]:
        """(2, nodes, nodes): from a curve at the nodes of each half, to its change there as the middle moves in s."""
        vandermonde = legendre.legvander(self.nodes, self.size - 1)
        slopes = vandermonde[:, :-1] @ legendre.legder(np.linalg.inv(vandermonde))
        return np.asarray(np.stack([1 + self.nodes, 1 - self.nodes])[..., None] * slopes)

    def output_weights(self, values: Tensor, rates: Tensor) -> Tensor:
        """Return the weights of the neurons, of s + 1 and of 1, as (..., neurons + 2).

        `values` (...) are at s = -1 and `rates` are (..., nodes). The two products stay apart: only the modes'
        coefficients are small enough to meet the large entries of the map to the neurons.
        """
        modes = rates @ self.to_modes.T
        hidden = modes[..., 1:] @ self._modes_to_neurons.T
        line = modes[..., :1] - hidden @ self._mean_rates[:, None]
        bias = values - hidden @ self._left_values
        return torch.cat([hidden, line, bias[..., None]], -1)


shared_basis = cache(Basis)
