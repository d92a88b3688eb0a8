"""The residual of any torch module, with its time derivatives by automatic differentiation."""

from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from symode.compiler.model import Model
from symode.compiler.runtime.columns import along_curve
from symode.errors import ProblemError


def residual(model: Model, net: Any, times: Any) -> Tensor:
    """The user's equations on `net` at times (n,) or (n, 1), as (n, equations) in the type of the net's weights."""
    held = chain(net.parameters(), net.buffers()) if isinstance(net, torch.nn.Module) else ()
    like = next(
        (tensor for tensor in chain(held, [times]) if torch.is_tensor(tensor) and tensor.is_floating_point()), None
    )
    times = (
        torch.as_tensor(times, dtype=torch.float64)
        if like is None
        else torch.as_tensor(times, dtype=like.dtype, device=like.device)
    )
    if times.ndim > 2 or times.shape[1:].numel() != 1:
        raise ProblemError(f"times must have the shape (n,) or (n, 1), not {tuple(times.shape)}.")
    times = times.reshape(-1)
    count = len(model.system.variables)
    present = _Jets(net, times, count)

    def curve(at: Tensor, order: int) -> Tensor:
        return (present if at is times else _Jets(net, at, count))[order]

    return along_curve(model, curve, [equation.expression for equation in model.system.equations], times, np.empty(0))


class _Jets:
    """A net's derivatives (n, variables) at fixed times, each computed once."""

    def __init__(self, net: Any, times: Tensor, count: int) -> None:
        with torch.enable_grad():
            self.times = (times if times.requires_grad else times.detach().requires_grad_())[:, None]
            values = net(self.times)
            if values.shape != (len(times), count):
                raise ProblemError(
                    f"the module must map times {tuple(self.times.shape)} to {(len(times), count)}, a column for each "
                    f"variable, but gave {tuple(values.shape)}."
                )
        self.derivatives = [values]

    def __getitem__(self, order: int) -> Tensor:
        with torch.enable_grad():
            while len(self.derivatives) <= order:
                self.derivatives.append(torch.cat([self._rate(column) for column in self.derivatives[-1].T], 1))
        return self.derivatives[order]  # type: ignore[no-any-return]

    def _rate(self, values: Tensor) -> Tensor:
        if not values.requires_grad:
            return torch.zeros_like(self.times)
        return torch.autograd.grad(values.sum(), self.times, create_graph=True, materialize_grads=True)[0]
