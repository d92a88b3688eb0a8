"""Integral terms and Caputo derivatives: beside DeepXDE and pycaputo, and over ever longer spans."""

import itertools
import math

import numpy as np
from scipy.special import erfcx
from sympy.core.cache import clear_cache

import symode
from suite.clock import apart, timed
from suite.tables import duration, figure, table

PACKAGES = ("deepxde", "pycaputo")
VOLTERRA = "y' + y = integrate(exp(s - t)*y(s), (s, 0, t)); y(0) = 1; t in [0, 5]"
RELAXATION = "caputo(y, 0.5) = -y; y(0) = 1; t in [0, 10]"
TARGET = 1e-8
FORCED = {
    "`caputo(y, 0.5) = sin(t) - y`": "caputo(y, 0.5) = sin(t) - y",
    "`y' = sin(t) - y - ∫ y(s)/(1 + (t - s)^2)`": "y' = sin(t) - y - integrate(y(s)/(1 + (t - s)^2), (s, 0, t))",
}
SPANS = (10, 100, 1000)
# pycaputo's methods of the highest order, and the powers by which its steps are graded toward the start.
METHODS = ("Trapezoidal", "ExplicitTrapezoidal", "PECE", "ModifiedPECE")
GRADINGS = (2.0, 2.5, 3.0)
GRADING_STEP = 0.25
TRIAL_STEPS = 2000


def volterra_truth(t):
    return np.exp(-t) * np.cosh(t)


def relaxation_truth(t):
    return erfcx(np.sqrt(t))


def by_symode(text, truth=None, **options):
    """Return the least seconds from the text to a solution, with SymPy's cache cleared each time; and the error."""

    def run():
        return symode.solve(symode.parse(text), **options)

    seconds = math.inf
    for _ in range(3):
        clear_cache()
        taken, solution = timed(run)
        seconds = min(seconds, taken)
        if taken > 1:
            break
    times = solution.span[1] * np.append(np.linspace(0, 1, 1001), np.logspace(-20, -3, 69))
    return seconds, truth and float(np.abs(solution(times)[0] - truth(times)).max())


def by_deepxde(precision):
    """Train with the settings of the example in DeepXDE's manual, on torch. Return the seconds and the error."""
    import os

    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde as dde
    import torch

    dde.config.set_default_float(precision)
    dde.config.set_random_seed(0)

    def residual(t, y, quadrature):
        integral = torch.as_tensor(quadrature, dtype=y.dtype) @ y
        return (dde.grad.jacobian(y, t) + y)[: len(integral)] - integral

    def train():
        span = dde.geometry.TimeDomain(0, 5)
        start = dde.icbc.IC(span, volterra_truth, lambda _, is_initial: is_initial)
        settings = {"num_domain": 10, "num_boundary": 2, "train_distribution": "uniform"}
        data = dde.data.IDE(span, residual, start, 20, kernel=lambda t, s: np.exp(s - t), **settings)
        model = dde.Model(data, dde.nn.FNN([1, 20, 20, 20, 1], "tanh", "Glorot uniform"))
        model.compile("L-BFGS", verbose=0)
        model.train(verbose=0)
        return model

    # The first optimiser imports much of torch, which is no part of training.
    torch.optim.LBFGS([torch.zeros(1, requires_grad=True)])
    seconds, model = timed(train)
    times = np.linspace(0, 5, 1001)[:, None]
    return seconds, float(np.abs(model.predict(times) - volterra_truth(times)).max())


def by_pycaputo(method, grading, steps):
    """Return the seconds and the error at its own times. The implicit step is solved in closed form."""
    from pycaputo.controller import make_graded_controller
    from pycaputo.derivatives import CaputoDerivative
    from pycaputo.events import StepCompleted
    from pycaputo.fode import caputo
    from pycaputo.stepping import evolve

    class Trapezoidal(caputo.Trapezoidal):
        def solve(self, t, y0, c, r):
            return r / (1 + c)

    def run():
        control = make_graded_controller(0.0, 10.0, steps, r=grading)
        problem = {"ds": (CaputoDerivative(0.5),), "control": control, "source": lambda t, y: -y, "y0": (np.ones(1),)}
        if method == "Trapezoidal":
            stepper = Trapezoidal(**problem, source_jac=None)
        else:
            stepper = getattr(caputo, method)(**problem, **({"corrector_iterations": 2} if "PECE" in method else {}))
        events = evolve(stepper, dtinit=control.timesteps[0])
        return np.array([(event.t, event.y[0]) for event in events if isinstance(event, StepCompleted)])

    seconds, rows = timed(run)
    return seconds, float(np.abs(rows[:, 1] - relaxation_truth(rows[:, 0])).max())


def pycaputo_rows(cap):
    """Choose the best method on a few steps, and double those until it meets the target or takes too long.

    Rounding spoils the weights of very short steps, so the grading is lowered for as long as that helps.
    """
    errors = {pair: by_pycaputo(*pair, TRIAL_STEPS)[1] for pair in itertools.product(METHODS, GRADINGS)}
    method, grading = min(errors, key=errors.get)
    steps = TRIAL_STEPS
    while True:
        seconds, error = by_pycaputo(method, grading, steps)
        while (lower := by_pycaputo(method, grading - GRADING_STEP, steps))[1] < error:
            grading -= GRADING_STEP
            seconds, error = lower
        yield f"pycaputo, `{method}`, {steps:,} steps graded by the power {grading:g}", seconds, error
        if error <= TARGET or 5 * seconds > cap:
            return
        steps *= 2


def measure(settings):
    def row(problem, solver, seconds, error):
        return {"name": f"{problem}, {solver}", "cells": [problem, solver, seconds, error]}

    by_symode(VOLTERRA)
    yield row("Volterra", "symode, defaults", *by_symode(VOLTERRA, volterra_truth))
    yield row("Volterra", "symode, no reference", *by_symode(VOLTERRA, volterra_truth, reference=False))
    for precision in ("float32", "float64"):
        yield row("Volterra", f"DeepXDE, {precision}", *apart("suite.memory.by_deepxde", precision)())
    yield row("Caputo", "symode, defaults", *by_symode(RELAXATION, relaxation_truth))
    for tol in (1e-6, 1e-8):
        found = by_symode(RELAXATION, relaxation_truth, tol=tol, reference=False)
        yield row("Caputo", f"symode, no reference, `tol` {tol:g}", *found)
    for found in pycaputo_rows(settings.cap):
        yield row("Caputo", *found)
    for name, equation in FORCED.items():
        seconds = [by_symode(f"{equation}; y(0) = 1; t in [0, {end}]", reference=False)[0] for end in SPANS]
        yield {"name": name, "spans": seconds}


def render(rows):
    cells = [row["cells"] for row in rows if "cells" in row]
    rivals = [(problem, solver, duration(seconds), f"{error:.0e}") for problem, solver, seconds, error in cells]
    spans = [
        (row["name"], *map(duration, row["spans"]), figure(max(np.divide(row["spans"][1:], row["spans"][:-1]))))
        for row in rows
        if "spans" in row
    ]
    headings = ("no reference", *(f"to t = {end:,}" for end in SPANS), "largest ratio")
    return f"{table(('problem', 'solver', 'time', 'error'), rivals)}\n\n{table(headings, spans)}"
