"""jinns: two tanh layers of 24, trained by SSBroyden."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import jinns
import numpy as np
import optax
from jax.experimental import io_callback
from jinns.solver import GetJinnsVariableName
from jinns.validation._validation import AbstractValidationModule

from suite.libraries.common import Monitor, Scaled

WIDTH = 24
MOST_STEPS = 200_000
STEPS_PER_CHECK = 50


class Equation(jinns.loss.ODE):
    scaled: Scaled = eqx.field(static=True, kw_only=True)

    def equation(self, t, u, params):
        jets = [lambda s: u(s, params)]
        for _ in range(self.scaled.problem.order):
            jets.append(lambda s, f=jets[-1]: jax.jvp(f, (s,), (jnp.ones_like(s),))[1])
        return jnp.stack(self.scaled.residuals(jnp, t[0], [list(f(t)) for f in jets]))


class Check(AbstractValidationModule):
    """jinns' hook into its compiled loop."""

    done: Callable = eqx.field(static=True)
    call_every: int = eqx.field(kw_only=True, default=STEPS_PER_CHECK)

    def __call__(self, params):
        return self, self.done(params), jnp.array(0.0), False


def callback_value(params, loss, batch):
    """jinns knows an optimiser's callbacks by the start of their names."""
    return loss.evaluate(params, batch)[0]


def callback_gradient(params, loss, batch):
    return jax.grad(callback_value)(params, loss, batch)


def restarting_broyden() -> optax.GradientTransformationExtraArgs:
    """Return SSBroyden, restarted where rounding makes its inverse Hessian NaN, which would end the training."""
    broyden = jinns.optimizers.scale_by_SSBroyden_family()

    def update(*arguments, **extras):
        step, state = broyden.update(*arguments, **extras)
        # A NaN comes from a scalar factor, and so fills the whole matrix.
        inverse = jax.lax.cond(jnp.isfinite(state.hk[0, 0]), lambda: state.hk, lambda: jnp.eye(len(state.hk)))
        return step, state._replace(hk=inverse)

    return optax.GradientTransformationExtraArgs(broyden.init, update)


def train(scaled: Scaled, monitor: Monitor) -> None:
    jax.config.update("jax_enable_x64", True)
    key = jax.random.PRNGKey(0)
    linear = eqx.nn.Linear
    tanh = (jnp.tanh,)
    layers = ((linear, 1, WIDTH), tanh, (linear, WIDTH, WIDTH), tanh, (linear, WIDTH, scaled.problem.variables))
    u, weights = jinns.nn.PINN_MLP.create(
        key=key,
        eq_type="ODE",
        eqx_list=layers,
        input_transform=lambda s, _: scaled.centred(s),
        output_transform=lambda s, outputs, _: jnp.stack(scaled.constrained(jnp, s[0], list(outputs.ravel()))),
    )
    params = jinns.parameters.Params(nn_params=weights, eq_params={})
    data = jinns.data.DataGeneratorODE(key=key, nt=scaled.points, tmin=0, tmax=scaled.end, method="grid")
    weighting = jinns.loss.LossWeightsODE(dyn_loss=1.0)
    loss = jinns.loss.LossODE(u=u, dynamic_loss=Equation(scaled=scaled), loss_weights=weighting, params=params)
    batch = data.get_batch()[1]

    def host(value, values):
        return np.bool_(monitor.done(float(np.asarray(value)), lambda: np.asarray(values).T))

    def done(params):
        values = jax.vmap(u, (0, None))(monitor.times[:, None], params)
        return io_callback(host, jax.ShapeDtypeStruct((), bool), callback_value(params, loss, batch), values)

    variables = {"value": "train_loss_value", "grad_pt": "grads", "loss": "loss", "batch": "batch"}
    extras = {name: GetJinnsVariableName(variable) for name, variable in variables.items()}
    jinns.solve(
        n_iter=MOST_STEPS,
        init_params=params,
        data=data,
        loss=loss,
        optimizer=restarting_broyden(),
        validation=Check(done),
        verbose=False,
        extra_optax_args_and_kwargs=extras | {"value_fn": callback_value, "grad_fn": callback_gradient},
    )
