"""The collocation kernels on their own: Jacobians against finite differences, and each solve against another."""

import numpy as np
import pytest
import torch

import symode
from symode.compiler.pipeline import analyse
from symode.compiler.runtime.start import initial_jets
from symode.training.collocation.coupled import CoupledSystem
from symode.training.collocation.frozen_modes import exact_rates, rate_bounds
from symode.training.collocation.global_error import DelayEstimator, MarchingEstimator, estimate_coupled
from symode.training.collocation.scheme import scheme_for
from symode.training.collocation.stability import UnresolvedModes
from symode.training.collocation.window import DenseWindow, LargeWindow
from symode.training.ivp.controller import Accuracy
from symode.training.ivp.marching import March
from symode.training.outcome import Budget

NONE = np.zeros(0)
OSCILLATOR = "x'' + (x^2 - 1)*x' + x*z = sin(t); z + z^3 = 2 + x'; x(0) = 1; x'(0) = 0; t in [0, 4]"
CHAIN = "".join(f"u{i}' = sin(u{i - 1}) - u{i}^3; u{i}(0) = {i / 9}\n" for i in range(1, 16))
CHAIN += "u0' = cos(3*t); u0(0) = 1; t in [0, 6]"
BOUNCE = "h'' = -9.8 + 0.1*h'^2; h(0) = 1; h'(0) = 0; when h < 0: h' = -0.8*h'; t in [0, 1]"
DELAY = "y' = -y*sin(y(t - 0.7)) + cos(3*t); history: y = 1 + t; t in [0, 3]"


def scheme_of(text, nodes=12):
    return scheme_for(analyse(symode.parse(text).system), nodes, True)


def marched(scheme, tolerance):
    start = initial_jets(scheme.model, NONE)
    march = March(scheme, NONE, start, scheme.model.system.span, Accuracy(tolerance, 1e-3))
    with torch.inference_mode(), np.errstate(all="ignore"):
        list(march.windows(Budget()))
    assert march.failure is None
    return march.piecewise()


@pytest.mark.parametrize("text", [OSCILLATOR, CHAIN], ids=["oscillator", "chain"])
@pytest.mark.parametrize("kind", [DenseWindow, LargeWindow])
def test_a_windows_solve_inverts_the_finite_differences_of_its_residuals(kind, text):
    scheme = scheme_of(text)
    random = np.random.default_rng(0)
    known = scheme.known(scheme.times(0.0, 0.6, scheme.basis.nodes), NONE, 0.0)
    window = kind(scheme, random.uniform(0.5, 1, scheme.n_states), 0.3, known)
    rates, direction = random.uniform(0.5, 1, (2, scheme.n_rates))

    def at(distance):
        return window.linearise(window.base + window.from_rates(rates + distance * direction))

    slopes = (at(1e-5).residuals - at(-1e-5).residuals) / 2e-5
    assert at(0).solve(slopes) == pytest.approx(direction, abs=1e-7)


@pytest.mark.parametrize("text", [OSCILLATOR, DELAY], ids=["oscillator", "delay"])
def test_the_coupled_jacobian_matches_finite_differences(text):
    scheme = scheme_of(text)
    curve = marched(scheme, 1e-4)
    coupled = CoupledSystem(scheme, curve)
    unknowns = coupled.pack(curve, NONE)
    direction = np.random.default_rng(0).normal(size=len(unknowns))

    def at(distance):
        return coupled.rows(*coupled.unpack(unknowns + distance * torch.from_numpy(direction)))

    slopes = (at(1e-6).values - at(-1e-6).values) / 2e-6
    assert at(0).jacobian() @ direction == pytest.approx(slopes, abs=1e-6)


@pytest.mark.parametrize("text", [OSCILLATOR, CHAIN, BOUNCE], ids=["oscillator", "chain", "bounce"])
def test_the_marching_estimate_is_the_coupled_one_whole_or_in_pieces(text):
    scheme = scheme_of(text, 8)
    curve = marched(scheme, 1e-3)
    coupled = estimate_coupled(scheme, curve, NONE)[0]
    assert coupled.errors.max() > 1e-9
    assert MarchingEstimator(scheme, NONE).feed(curve).errors == pytest.approx(coupled.errors, rel=1e-3, abs=1e-12)

    estimator = MarchingEstimator(scheme, NONE)
    pieces = [estimator.feed(curve.part(0, 2)), estimator.feed(curve.part(1))]
    assert np.vstack([piece.errors for piece in pieces]) == pytest.approx(coupled.errors, rel=1e-3, abs=1e-12)


@pytest.mark.parametrize("event", ["", "; at t = 0.4 every 1.3: y = y + 0.2"])
def test_with_delays_the_estimate_in_pieces_is_that_of_the_whole(event):
    scheme = scheme_of(f"y' = 2*y(t - 2)/(1 + y(t - 2)^10) - y; history: y = 0.5; t in [0, 30]{event}", 8)
    curve = marched(scheme, 1e-3)
    whole = estimate_coupled(scheme, curve, NONE)[0]
    assert whole.errors.max() > 1e-8

    middle = len(curve.states) // 2
    first = curve.edges.searchsorted(curve.edges[middle - 1] - 2) - 2
    assert first > 0
    estimator = DelayEstimator(scheme, NONE, UnresolvedModes(scheme))
    pieces = [estimator.feed(curve.part(0, middle), 0), estimator.feed(curve.part(first), middle - first)]
    assert np.vstack([piece.errors for piece in pieces]) == pytest.approx(whole.errors, rel=1e-3, abs=1e-12)


def test_the_estimate_is_about_three_times_the_true_error_and_its_step_removes_that():
    scheme = scheme_of("y' = y*cos(t); y(0) = 1; t in [0, 20]", 8)
    curve = marched(scheme, 1e-3)
    estimator = MarchingEstimator(scheme, NONE)
    estimate = estimator.feed(curve)
    times = torch.linspace(0, 20, 4000, dtype=torch.float64)

    def error(piecewise):
        return float((scheme.network([piecewise]).derivative(times)[:, 0] - times.sin().exp()).abs().max())

    assert 2 < estimate.errors.max() / error(curve) < 3.5
    assert error(estimator.corrected()) < error(curve) / 50


def test_the_characteristic_roots_cross_the_axis_where_theory_says_and_their_bound_holds():
    # y' = -a y(t - 1) has the roots +-i pi/2 at a = pi/2.
    scheme = scheme_of("y' = -pi/2*y(t - 1); history: y = 1; t in [0, 1]")
    x = np.ones((1, scheme.model.layout.size))
    (roots,) = exact_rates(scheme, x, np.ones(1), np.zeros((1, 1), bool))
    rightmost = roots[roots.real.argmax()]
    assert (rightmost.real, abs(rightmost.imag)) == pytest.approx((0, np.pi / 2), abs=1e-9)
    assert rate_bounds(scheme, x, np.ones(1)).imag >= np.pi / 2 - 1e-9
