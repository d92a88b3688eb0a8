"""Training the deep network: against closed forms, and its loss and Adam step against plain torch."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import ellipj

import symode
from symode.compiler.pipeline import analyse
from symode.options import resolve_options
from symode.training.mlp.loss import Loss, Weighting
from symode.training.mlp.setup import Setup

EQUATIONS = Path(__file__).parent.parent / "equations"
HARMONIC = "y'' + 25*y = 0; y(0) = 1, y'(0) = 0; t in [0, 1]; energy: y'^2/2 + 25*y^2/2"
DECAY = "y' = -y; y(0) = 1; t in [0, 1]"
PERIODIC = "y'' - y = -2*cos(t); y(0) = y(2*pi); integrate(y*cos(t), (t, 0, 2*pi)) + y(0) = pi + 1; t in [0, 2*pi]"


def solve(text, **options):
    return symode.solve(symode.parse(text), **{"network": "mlp", "reference": False, **options})


def best_effort(text, **options):
    with pytest.raises(symode.NotConverged) as raised:
        solve(text, **options)
    return raised.value.solution


def error(solution, exact):
    t = np.linspace(*solution.span, 777)
    truth = np.atleast_2d(exact(t))
    return (np.abs(solution(t) - truth).max(1) / np.abs(truth).max(1)).max()


def quartic(t):
    """y'' = -100 y^3 from y = 0, y' = 20."""
    amplitude = 8**0.25
    sn, _, dn, _ = ellipj(10 * amplitude * t, 0.5)
    return amplitude * sn / dn / np.sqrt(2)


CLOSED_FORMS = {
    "no rate at the origin": ("y'' = -100*y^3; y(0) = 0, y'(0) = 20; t in [0, 1]", quartic),
    "forced from rest": ("y' = 30*cos(30*t); y(0) = 0; t in [0, 1]", lambda t: np.sin(30 * t)),
    "unlike sizes": (
        "x' = 1e-8*v; v' = -1e8*x; x(2000) = 1e-3, v(2000) = 0; t in [2000, 2012]",
        lambda t: [1e-3 * np.cos(t - 2000), -1e5 * np.sin(t - 2000)],
    ),
    "origin inside": ("y'' = -y; y(3) = 0, y'(3) = 1; t in [0, 10]", lambda t: np.sin(t - 3)),
    "origin at the end": ("y' = y*(1 - y); y(4) = 1/2; t in [0, 4]", lambda t: 1 / (1 + np.exp(4 - t))),
    "third order": ("y''' = -y'; y(0) = 1, y'(0) = 0, y''(0) = -1; t in [0, 9]", np.cos),
    "singular end": ("y'' + 2/t*y' + y = 0; y(0) = 1, y'(0) = 0; t in [0, 6]", lambda t: np.sinc(t / np.pi)),
    "algebraic variable": (
        "y' = z; 0 = z^3 + y^3; y(0) = 1; t in [0, 2]; guess: z = -1",
        lambda t: [np.exp(-t), -np.exp(-t)],
    ),
    "boundary": ("y'' = 6*y^2; y(0) = 1, y(1) = 1/4; t in [0, 1]", lambda t: 1 / (1 + t) ** 2),
    "large boundary value": ("y'' = -y; y(0) = 0, y(1) = 1e6; t in [0, 1]", lambda t: 1e6 * np.sin(t) / np.sin(1)),
    "periodic and integral": (PERIODIC, np.cos),
}


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_defaults_against_closed_forms(name):
    text, exact = CLOSED_FORMS[name]
    solution = solve(text)
    assert error(solution, exact) <= min(1e-4, 2 * solution.report.error_estimate + 1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_duffing_to_a_millionth(seed):
    solution = symode.solve(EQUATIONS / "duffing.txt", network="mlp", tol=1e-6, seed=seed, reference=False)
    rate = 12 * np.sqrt(1.8**2 - 1)
    assert error(solution, lambda t: 1.8 * ellipj(rate * t, 1.8**2 / (2 * (1.8**2 - 1)))[1]) <= 1e-6


def test_relaxation_oscillation_without_data():
    solution = symode.solve(EQUATIONS / "van_der_pol_5.txt", network="mlp", overrides={"t": "0..0.7"})
    assert solution.report.reference["error"] <= 1e-4


def test_the_guess_picks_the_branch():
    # Bratu's upper solution at lambda = 1 is 2 ln cosh(theta / 4) at the middle, where theta = sqrt(2) cosh(theta / 4).
    solution = solve("y'' + exp(y) = 0; y(0) = 0, y(1) = 0; x in [0, 1]; guess: y = 4*sin(pi*x)")
    assert solution(0.5)[0] == pytest.approx(2 * np.log(np.cosh(10.938702772 / 4)), rel=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"activation": "sin"},
        {"activation": "sigmoid"},
        {"depth": 1},
        {"depth": 2, "width": 6, "collocation": 100},
        {"w_f": 1e-2, "collocation": 30},
        {"optimizer": "lbfgs", "depth": 2, "width": 12, "tol": 1e-2},
        {"optimizer": "adam", "depth": 2, "width": 12, "tol": 2e-2, "conditions": "exact", "lr": 3e-3},
    ],
    ids=str,
)
def test_other_networks_and_optimizers(options):
    assert error(solve(HARMONIC, **options), lambda t: np.cos(5 * t)) <= options.get("tol", 1e-4)


def test_exact_conditions_survive_saving(tmp_path):
    solve(HARMONIC, conditions="exact", save=tmp_path / "model.safetensors")
    loaded = symode.load(tmp_path / "model.safetensors")
    assert (loaded(0.0)[0], loaded(0.0, derivative=1)[0]) == (1.0, 0.0)
    assert error(loaded, lambda t: np.cos(5 * t)) <= 1e-4


def test_the_result_is_differentiable():
    module = solve(HARMONIC).module
    t = torch.tensor([[0.4]], dtype=torch.float64, requires_grad=True)
    by_time, by_weights = torch.autograd.grad(module(t).sum(), [t, *module.parameters()])
    assert by_time.item() == pytest.approx(-5 * np.sin(2.0), rel=1e-2)
    assert by_weights.abs().max() > 0


def test_a_seed_fixes_the_result_and_the_reference_changes_nothing():
    state, t = torch.get_rng_state(), np.linspace(0, 1, 9)
    first = solve(HARMONIC, seed=4)
    watched = solve(HARMONIC, seed=4, reference=True)
    assert np.array_equal(first(t), watched(t))
    assert not np.array_equal(first(t), solve(HARMONIC, seed=5)(t))
    assert "mse" in watched.history and "mse" not in first.history
    assert torch.equal(state, torch.get_rng_state())


def test_noisy_data_spoil_nothing_unless_asked_for():
    data = {"t": [0.2, 0.5, 0.9], "y": [2.0, 2.0, 2.0]}
    assert error(solve(DECAY, data=data), lambda t: np.exp(-t)) <= 1e-4
    fitted = best_effort(DECAY, data=data, w_f=0, steps=100)
    assert fitted([0, 0.2, 0.5, 0.9])[0] == pytest.approx([1, 2, 2, 2], abs=1e-3)
    assert set(fitted.history) == {"step", "data", "total"}


def test_the_recipe_is_the_papers_loss_under_torchs_adam():
    options = {"w_f": 3e-4, "w_e": 2e-4, "collocation": 20, "collocation_span": (0.1, 0.9), "conditions": "values"}
    options |= {"optimizer": "adam", "lr": 1e-3, "steps": 60, "samples": "0,0.3", "width": 8}
    solution = best_effort(HARMONIC, reference=True, **options)

    setup = Setup(analyse(symode.parse(HARMONIC).system), resolve_options({"network": "mlp", **options}))
    net = setup.network(torch.Generator().manual_seed(0))
    optimizer, totals = torch.optim.Adam(net.parameters(), lr=1e-3), []
    t, sampled = (
        torch.linspace(0.1, 0.9, 20, dtype=torch.float64).requires_grad_(),
        torch.tensor([0, 0.3], dtype=torch.float64),
    )
    for _ in range(61):
        y = net(t)[:, 0]
        (v,) = torch.autograd.grad(y.sum(), t, create_graph=True)
        (a,) = torch.autograd.grad(v.sum(), t, create_graph=True)
        loss = (net(sampled)[:, 0] - torch.cos(5 * sampled)).square().mean()
        loss = loss + 3e-4 * (a + 25 * y).square().mean() + 2e-4 * (v**2 / 2 + 12.5 * y**2 - 12.5).square().mean()
        totals.append(loss.item())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    history = solution.history
    assert history["step"].tolist() == [0, 20, 40, 60]
    assert history["total"] == pytest.approx(totals[::20], rel=1e-5)
    assert history["total"] == pytest.approx(history["data"] + 3e-4 * history["equation"] + 2e-4 * history["invariant"])
    assert solution.report.details["collocation"] == pytest.approx(t.tolist())


def test_derivatives_of_a_loss_with_joined_conditions():
    setup = Setup(analyse(symode.parse(PERIODIC).system), resolve_options({"network": "mlp", "width": 4}))
    network = setup.network(torch.Generator().manual_seed(0))
    weights, weighting = network.weights.detach(), Weighting((3.0, 1.0, 1.0), scales=setup.scales)
    loss = Loss(setup.terms, network, setup.probes[::100], weighting, weights)
    rows = torch.autograd.functional.jacobian(lambda w: loss(w).residuals, weights)
    torch.testing.assert_close(loss(weights).jacobian(), rows)
    torch.testing.assert_close(loss(weights).gradient(), 2 * loss(weights).residuals @ rows)


@pytest.mark.parametrize("reference", [False, True])
def test_a_wrong_curve_with_a_small_loss_is_not_converged(reference):
    # With y(0) alone, cos(5t) + c sin(5t) has no loss for any c.
    solution = best_effort(
        HARMONIC, w_f=1e-2, conditions="values", collocation=30, steps=150, seed=1, reference=reference
    )
    assert solution.history["total"][-1] < 1e-10
    assert error(solution, lambda t: np.cos(5 * t)) > 0.05
    assert solution.report.error_estimate > 0.05


def test_a_start_with_two_branches_is_not_converged():
    assert "not unique" in best_effort("y'^2 = 1; y(0) = 0; t in [0, 1]", reference=True).report.message


def test_a_blow_up_is_not_converged():
    solution = best_effort("y' = y^2; y(0) = 1; t in [0, 2]", depth=2, width=12, steps=300)
    assert solution.report.trusted is None or solution.report.trusted[1] < 1


@pytest.mark.parametrize("optimizer", ["gauss-newton", "adam", "lbfgs"])
def test_limits_stop_training(optimizer):
    assert "max_seconds" in best_effort(HARMONIC, optimizer=optimizer, max_seconds=1e-9).report.message
    assert best_effort(HARMONIC, optimizer=optimizer, steps=2).report.details["steps"] == 2


def test_a_long_history_is_thinned():
    steps = best_effort(DECAY, optimizer="adam", steps=10_100, depth=1, width=1, tol=1e-9).history["step"]
    assert len(steps) <= 500
    assert (steps[0], steps[-1]) == (0, 10_100)


def test_a_diverging_run_keeps_its_best_weights():
    solution = best_effort("y' = -sqrt(y); y(0) = 1; t in [0, 1]", optimizer="adam", lr=50, steps=200)
    assert np.isfinite(solution([0, 0.5, 1])).all()


def small_module(outputs=1):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Linear(1, 16), torch.nn.SiLU(), torch.nn.Linear(16, outputs))


@pytest.mark.parametrize("options", [{}, {"optimizer": "lbfgs", "tol": 1e-2}], ids=str)
def test_a_copy_of_the_users_module_is_trained(options):
    module = small_module()
    before = [parameter.clone() for parameter in module.parameters()]
    solution = solve("y'' = -y; y(0) = 1, y'(0) = 0; t in [0, 2]", network=module, **options)
    assert error(solution, np.cos) <= options.get("tol", 1e-4)
    assert all(map(torch.equal, before, module.parameters()))


@pytest.mark.parametrize(
    ("text", "options", "said"),
    [
        (DECAY + "\nat t = 0.5: y = 2", {}, "line 2.*an event"),
        ("y' = -y(t - 1); history: y = 1; t in [0, 2]", {}, "a delay"),
        ("y' = -k*y; y(0) = 1; y(1) = 0.5; t in [0, 1]; fit: k = 1", {}, "an unknown"),
        ("y' = -k*y; y(0) = 1; t in [0, 1]; vary: k in [1, 2]", {}, "a family"),
        ("y' = Heaviside(t - 1/2); y(0) = 1; t in [0, 1]", {}, "a jump or a kink"),
        (DECAY, {"collocation_span": "0,2"}, "within the span"),
        (DECAY, {"w_e": 1}, "invariant"),
        (DECAY, {"w_f": 0}, "data alone"),
        (DECAY, {"width": 512, "depth": 32}, "past the limit"),
        (PERIODIC, {"conditions": "exact"}, "boundary problem"),
        (DECAY, {"network": small_module(2)}, "2 output"),
        (DECAY, {"network": torch.nn.Linear(3, 1)}, r"\(n, 1\) times"),
        (DECAY, {"network": torch.nn.Tanh()}, "no trainable"),
    ],
)
def test_refusals(text, options, said):
    with pytest.raises(symode.ProblemError, match=said):
        solve(text, **options)
