import numpy as np
import pytest
import torch
from scipy import special

import symode
from symode.compiler.pipeline import analyse
from symode.compiler.runtime.start import initial_jets
from symode.networks.basis import SLOPES, Basis
from symode.training.collocation.banded import block_jacobian
from symode.training.collocation.scheme import scheme_for
from symode.training.events import chebyshev
from symode.training.ivp.controller import Accuracy
from symode.training.ivp.marching import March
from symode.training.outcome import Budget

QUARTIC = "y'' = -y^3; y(0) = 1, y'(0) = 0; t in [0, {end}]"
PERIOD = 4 * special.ellipk(0.5)


def march_on_fixed_windows(text, edges):
    model, none = analyse(symode.parse(text).system), np.zeros(0)
    scheme = scheme_for(model, 12, True)
    march = March(scheme, none, initial_jets(model, none), (0.0, edges[-1]), Accuracy(1e-4, 1e-3))
    march.length = np.inf
    for edge in edges:
        march.breakpoints.add(edge)
    with torch.inference_mode():
        for _ in march.windows(Budget()):
            march.length = np.inf
    assert march.edges == list(edges)
    return scheme.network([march.piecewise()])


def test_the_energy_lowers_drift_and_error_over_a_thousand_periods_on_the_same_windows():
    edges = np.linspace(0, round(1000 * PERIOD), 4501)
    times = torch.linspace(0, edges[-1], 20_001, dtype=torch.float64)
    drifts, errors = [], []
    for invariant in ("", "; energy: y'^2/2 + y^4/4"):
        network = march_on_fixed_windows(QUARTIC.format(end=edges[-1]) + invariant, edges)
        y, v = (network.derivative(times, order)[:, 0].numpy() for order in (0, 1))
        drifts.append(np.abs(v**2 / 2 + y**4 / 4 - 0.25).max())
        errors.append(np.abs(y - special.ellipj(times.numpy(), 0.5)[1]).max())
    print(drifts, errors)
    assert drifts[1] < drifts[0] / 3
    assert errors[1] < errors[0] / 30


@pytest.mark.parametrize("closed", [True, False])
@pytest.mark.parametrize("size", SLOPES)
def test_the_basis_integrates_a_smooth_function(size, closed):
    basis = Basis(size, closed)
    nodes = torch.as_tensor(basis.nodes)
    rise = basis.integral @ torch.cos(nodes / 4)
    torch.testing.assert_close(rise, 4 * (torch.sin(nodes / 4) + np.sin(0.25)), atol=1e-11, rtol=0)


def test_derivatives_of_any_order_and_of_algebraic_variables():
    solution = symode.solve(
        symode.parse("x'' = -x; 0 = z - x^2; x(-1) = sin(-1), x'(-1) = cos(1); t in [-4, 4]"), tol=1e-10
    )
    times = np.linspace(-4, 4, 41)
    for order in range(4):
        truth = (
            np.sin(times + order * np.pi / 2),
            (order == 0) / 2 - 2**order * np.cos(2 * times + order * np.pi / 2) / 2,
        )
        assert solution(times, derivative=order) == pytest.approx(np.array(truth), abs=10.0 ** (2 * order - 9))


def test_many_times_in_any_order_give_the_values_of_few():
    solution = symode.solve(symode.parse(QUARTIC.format(end=20)), reference=False)
    times = np.random.default_rng(0).uniform(0, 20, 50_000)
    assert solution(times)[0, :50] == pytest.approx(solution(times[:50])[0], abs=1e-8)
    assert solution(times)[0] == pytest.approx(special.ellipj(times, 0.5)[1], abs=1e-6)


def test_at_an_edge_the_later_window_counts_however_the_times_come():
    solution = symode.solve(symode.parse("y' = 0; y(0) = 0; t in [0, 1]; at t = 0.5: y = 1"), reference=False)
    times = np.arange(8193) / 8192
    for chosen in (times, times[::-1], times[4094:4099]):
        assert solution(chosen)[0] == pytest.approx(1.0 * (chosen >= 0.5), abs=1e-12)


@pytest.mark.parametrize("equations", ["y'' = -y", "y'' = -z; 0 = z - y"])
@pytest.mark.parametrize(("start", "tol"), [(100_000, 3e-12), (1_700_000_000, 1e-10)])
def test_a_span_far_from_zero_keeps_a_tolerance_finer_than_its_times(equations, start, tol):
    text = f"{equations}; y({start}) = 0; y'({start}) = 1; t in [{start}, {start + 40}]"
    solution, times = symode.solve(symode.parse(text), tol=tol, reference=False), np.linspace(start, start + 40, 2001)
    assert np.abs(solution(times) - np.sin(times - start)).max() <= solution.report.error_estimate


def test_the_estimate_covers_the_phase_that_rounding_loses_over_many_periods():
    solution = symode.solve(symode.parse("y'' = -y; y(0) = 0; y'(0) = 1; t in [0, 600]"), tol=1e-12, reference=False)
    times = np.linspace(0, 600, 20_001)
    assert np.abs(solution(times)[0] - np.sin(times)).max() <= solution.report.error_estimate / 1.5


def test_a_march_ends_soon_after_its_error_runs_away():
    lines = [f"4*u{i}' + u{(i + 1) % 13}' + u{(i - 1) % 13}' = 300*(u{i} - t) + 6; u{i}(0) = 0" for i in range(13)]
    with pytest.raises(symode.NotConverged, match="sensitive") as failure:
        symode.solve(symode.parse("\n".join([*lines, "t in [0, 3]"])), tol=1e-7, reference=False)
    assert failure.value.solution.span[1] < 2


CELLS = 48
LINKS = {
    "ring": [(i, (i + 1) % CELLS) for i in range(CELLS)],
    "grid": [(i, i + step) for i in range(CELLS) for step in (1, 6) if i + step < CELLS and (step == 6 or i % 6 < 5)],
    "star": [(0, i) for i in range(1, CELLS)],
}


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("shape", LINKS)
def test_a_large_system_in_any_numbering_follows_its_eigenvectors(shape, order):
    rng, matrix = np.random.default_rng(0), -np.eye(CELLS)
    for pair in rng.permutation(CELLS)[np.array(LINKS[shape])]:
        matrix[np.ix_(pair, pair)] += [[-1, 1], [1, -1]]
    start, primes = rng.uniform(1, 2, CELLS), "'" * order
    sums = [" + ".join(f"({row[j]})*u{j}" for j in np.flatnonzero(row)) for row in matrix]
    lines = [f"u{i}{primes} = {sums[i]}; u{i}(0) = {start[i]}" + f"; u{i}'(0) = 0" * (order - 1) for i in range(CELLS)]
    solution = symode.solve(symode.parse("\n".join([*lines, "t in [0, 2]"])), tol=1e-9, reference=False)
    assert block_jacobian(scheme_for(solution.curve.model, 12, True)).banded == (shape != "star")
    rates, vectors = np.linalg.eigh(matrix)
    truth = vectors @ ((np.exp(2 * rates) if order == 1 else np.cos(2 * np.sqrt(-rates))) * (start @ vectors))
    assert solution(2.0) == pytest.approx(truth[[int(name[1:]) for name in solution.variables]], abs=2e-9)


def test_series_find_a_zero_next_to_the_one_at_their_start():
    terms = chebyshev.through((chebyshev.POSITIONS + 1) * np.sin(chebyshev.POSITIONS + 1 - 1e-6))
    assert chebyshev.zeros(chebyshev.secant(terms)) + 1 == pytest.approx([1e-6], rel=1e-4)
    assert chebyshev.value(chebyshev.derivative(terms), 0.0) == pytest.approx(np.sin(1 - 1e-6) + np.cos(1 - 1e-6))
