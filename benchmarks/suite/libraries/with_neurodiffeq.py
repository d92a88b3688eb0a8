"""neurodiffeq: three sine layers of 32, trained by Adam and then L-BFGS."""

import numpy as np
import torch
from neurodiffeq import diff
from neurodiffeq.conditions import IVP
from neurodiffeq.generators import Generator1D
from neurodiffeq.networks import FCNN, SinActv
from neurodiffeq.solvers import Solver1D

from suite.libraries.common import ADAM_RATE, ADAM_STEPS, LAYERS, STEPS_PER_CHECK, Monitor, Scaled


class Centred(FCNN):
    def __init__(self, scaled: Scaled) -> None:
        super().__init__(hidden_units=LAYERS, actv=SinActv)
        self.scaled = scaled

    def forward(self, s):
        return super().forward(self.scaled.centred(s))


def train(scaled: Scaled, monitor: Monitor) -> None:
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    order = scaled.problem.order

    def residuals(*arguments):
        *variables, s = arguments
        jets = [variables]
        for _ in range(order):
            jets.append([diff(value, s) for value in jets[-1]])
        return scaled.residuals(torch, s, jets)

    conditions = [IVP(0, *scaled.start)] if order == 2 else [IVP(0, value) for value in scaled.start]
    nets = torch.nn.ModuleList(Centred(scaled) for _ in conditions)
    points = Generator1D(scaled.points, 0, scaled.end, "equally-spaced")
    solver = Solver1D(
        residuals,
        conditions,
        nets=list(nets),
        optimizer=torch.optim.Adam(nets.parameters(), ADAM_RATE),
        train_generator=points,
        valid_generator=points,
        n_batches_valid=0,
    )

    def values():
        found = solver.get_solution(copy=False, best=False)(torch.as_tensor(monitor.times), to_numpy=True)
        return np.atleast_2d(found)

    def done_after(epochs):
        solver.fit(epochs, tqdm_file=None)
        return monitor.done(solver.metrics_history["train_loss"][-1], values)

    done_after(1)
    for _ in range(ADAM_STEPS // STEPS_PER_CHECK):
        done_after(STEPS_PER_CHECK)
        if monitor.ending == "reached":
            return
    solver.optimizer = torch.optim.LBFGS(
        nets.parameters(),
        max_iter=STEPS_PER_CHECK,
        tolerance_grad=0,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
    )
    while not done_after(1):
        pass
