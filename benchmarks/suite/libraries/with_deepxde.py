"""DeepXDE on torch: three sine layers of 32, trained by Adam and then L-BFGS."""

import os

import torch

from suite.libraries.common import ADAM_RATE, ADAM_STEPS, LAYERS, STEPS_PER_CHECK, Monitor, Scaled

os.environ["DDE_BACKEND"] = "pytorch"
import deepxde as dde


class Check(dde.callbacks.Callback):
    """An epoch is one step of Adam, or `STEPS_PER_CHECK` of L-BFGS."""

    def __init__(self, monitor: Monitor) -> None:
        super().__init__()
        self.monitor = monitor

    def on_epoch_end(self):
        model = self.model
        monitor = self.monitor
        if model.opt_name != "adam" or model.train_state.step % STEPS_PER_CHECK == 1:
            loss = sum(model.train_state.loss_train)
            model.stop_training = monitor.done(loss, lambda: model.predict(monitor.times[:, None]).T)


def train(scaled: Scaled, monitor: Monitor) -> None:
    dde.config.set_default_float("float64")
    dde.config.set_random_seed(0)
    problem = scaled.problem

    def residuals(s, y):
        columns = range(problem.variables)
        jets = [y.split(1, 1), [dde.grad.jacobian(y, s, i=i) for i in columns]]
        return scaled.residuals(torch, s, [*jets, [dde.grad.hessian(y, s)]] if problem.order == 2 else jets)

    net = dde.nn.FNN([1, *LAYERS, problem.variables], "sin", "Glorot uniform")
    net.apply_feature_transform(scaled.centred)
    net.apply_output_transform(lambda s, outputs: torch.cat(scaled.constrained(torch, s, outputs.split(1, 1)), 1))
    span = dde.geometry.TimeDomain(0, scaled.end)
    model = dde.Model(dde.data.PDE(span, residuals, [], scaled.points, 2, "uniform"), net)

    model.compile("adam", lr=ADAM_RATE, verbose=0)
    model.train(iterations=ADAM_STEPS, display_every=STEPS_PER_CHECK, callbacks=[Check(monitor)], verbose=0)
    if monitor.ending == "reached":
        return
    dde.optimizers.set_LBFGS_options(gtol=0, maxiter=10**6)
    dde.optimizers.LBFGS_options.update(iter_per_step=STEPS_PER_CHECK, fun_per_step=2 * STEPS_PER_CHECK)
    model.compile("L-BFGS", verbose=0)
    model.train(callbacks=[Check(monitor)], verbose=0)
