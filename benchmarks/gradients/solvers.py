"""Each solver as a function from a tolerance and the inputs to the gradient of the sum of the variables' squares.

The gradient has a row for each member, by the logarithm of each input; or one row, by the neural term's weights.
"""

from collections.abc import Callable

import numpy as np
import torch

import symode
from gradients.problems import Problem, network

Solver = Callable[[float, np.ndarray], np.ndarray]
# Diffrax needs a limit on its steps. With this many checkpoints, its backward pass seldom has to repeat one.
MOST_STEPS = 2048
CHECKPOINTS = 512


def _through_torch(problem: Problem, net: torch.nn.Module, solve: Callable) -> Solver:
    def gradient(tol: float, values: np.ndarray) -> np.ndarray:
        inputs = torch.tensor(values, requires_grad=not problem.neural)
        loss = solve(inputs, tol).square().sum()
        if problem.neural:
            return torch.cat([part.flatten() for part in torch.autograd.grad(loss, [*net.parameters()])]).numpy()[None]
        return torch.autograd.grad(loss, inputs)[0].numpy() * values

    return gradient


def _start(problem: Problem, inputs: torch.Tensor) -> torch.Tensor:
    return torch.stack([state + inputs.new_zeros(len(inputs)) for state in problem.start(*inputs.T)], 1)


def with_symode(problem: Problem, warm: bool = False) -> Solver:
    """Unless it is `warm`, a call knows nothing of the last one's windows."""
    net = network()
    constants = "".join(f"; {name} = {value}" for name, value in problem.inputs.items())
    stated = symode.parse(f"{problem.text}{constants}; t in [0, {problem.end}]")
    layer = symode.Layer(stated, list(problem.inputs), {"f": net} if problem.neural else None)
    times = torch.tensor(problem.times)

    def solve(inputs: torch.Tensor, tol: float) -> torch.Tensor:
        layer.tol = tol
        if not warm:
            layer._last = None
        return layer(times, inputs)

    return _through_torch(problem, net, solve)


def with_torchdiffeq(problem: Problem, method: str) -> Solver:
    """Backpropagates through the steps, which is quicker and more accurate than its adjoint."""
    from torchdiffeq import odeint

    net = network()
    times = torch.tensor(problem.times)
    # The interpolant of dopri8 is of low order, so its steps end at the times.
    options = {"step_t": times[1:]} if method == "dopri8" else {}

    def solve(inputs: torch.Tensor, tol: float) -> torch.Tensor:
        constants = inputs.T.contiguous().unbind()

        def rates(_, states):
            return torch.stack(problem.rates(torch, net, *states, *constants))

        start = _start(problem, inputs).T.contiguous()
        return odeint(rates, start, times, rtol=tol, atol=tol, method=method, options=options)[:, : problem.variables]

    return _through_torch(problem, net, solve)


def with_torchode(problem: Problem) -> Solver:
    """Tsit5, with no gradient through the choice of steps."""
    import torchode

    net = network()
    times = torch.tensor(problem.times)

    def solve(inputs: torch.Tensor, tol: float) -> torch.Tensor:
        constants = inputs.T.contiguous().unbind()
        term = torchode.ODETerm(lambda _, y: torch.stack(problem.rates(torch, net, *y.unbind(1), *constants), 1))
        controller = torchode.IntegralController(atol=tol, rtol=tol, term=term)
        solver = torchode.AutoDiffAdjoint(torchode.Tsit5(term), controller, backprop_through_step_size_control=False)
        stated = torchode.InitialValueProblem(_start(problem, inputs), t_eval=times.repeat(len(inputs), 1))
        return solver.solve(stated).ys[..., : problem.variables]

    return _through_torch(problem, net, solve)


def with_diffrax(problem: Problem, method: str) -> Solver:
    """Compiled, and mapped over the members. The tolerance is an argument, so one compilation serves all."""
    import diffrax
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    weights = [jnp.array(weight.detach().numpy()) for weight in network().parameters()]

    def member(inputs, weights, tol):
        def net(x):
            for matrix, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
                x = jnp.tanh(matrix @ x + bias)
            return weights[-2] @ x + weights[-1]

        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, _: jnp.stack(problem.rates(jnp, net, *y, *inputs))),
            getattr(diffrax, method)(),
            0.0,
            float(problem.end),
            None,
            jnp.array(problem.start(*inputs), float),
            saveat=diffrax.SaveAt(ts=jnp.array(problem.times)),
            stepsize_controller=diffrax.PIDController(rtol=tol, atol=tol * jnp.array(problem.sizes or 1.0)),
            adjoint=diffrax.RecursiveCheckpointAdjoint(checkpoints=CHECKPOINTS),
            max_steps=MOST_STEPS,
            throw=False,
        )
        return jnp.sum(solution.ys[:, : problem.variables] ** 2)

    def loss(inputs, weights, tol):
        if len(inputs) == 1:
            return member(inputs[0], weights, tol)
        return jnp.sum(jax.vmap(member, (0, None, None))(inputs, weights, tol))

    compiled = jax.jit(jax.grad(loss, int(problem.neural)))

    def gradient(tol: float, values: np.ndarray) -> np.ndarray:
        found = compiled(values, weights, np.float64(tol))
        return np.concatenate([np.ravel(part) for part in found])[None] if problem.neural else np.array(found) * values

    return gradient
