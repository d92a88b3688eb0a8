"""The result of a fit: a chain of windows for each experiment, and the uncertainty of the unknowns behind them."""

from collections.abc import Mapping, Sequence
from typing import Self, cast

import torch
from torch import Tensor

from symode.networks.network import Network, hold
from symode.networks.windows import Windows


class Fitted(Network):
    """`settings` (experiments, constants) tell the experiments apart; `root` @ `root`.T is the unknowns' covariance.

    Where experiments differ in more than their settings, `own_parameters` (experiments, the other parameters) has the
    values of each, and `slots` (experiments, the model's unknowns) its rows of `root`. `draws` (draws, quantities) are
    from the posterior, if that was sampled.
    """

    settings: Tensor
    root: Tensor
    own_parameters: Tensor | None
    slots: Tensor | None
    draws: Tensor | None

    def __init__(
        self,
        chains: Sequence[Windows],
        settings: Tensor,
        root: Tensor,
        own_parameters: Tensor | None = None,
        slots: Tensor | None = None,
        draws: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.chains = torch.nn.ModuleList(chains)
        hold(self, settings=settings, root=root)
        self.register_buffer("own_parameters", own_parameters)
        self.register_buffer("slots", slots)
        self.register_buffer("draws", draws)

    @property
    def _windows(self) -> list[Windows]:
        return cast(list[Windows], list(self.chains))

    def position(self, constants: Tensor | None) -> int:
        """Find the experiment whose settings are `constants`, which are needed where there are several."""
        matches = [0] if constants is None else (self.settings == constants).all(-1).nonzero()[:, 0].tolist()
        if not matches or (constants is None and len(self.chains) > 1):
            raise ValueError(f"the constants must be those of one experiment: {self.settings.tolist()}")
        return matches[0]

    def chain(self, constants: Tensor | None) -> Windows:
        return cast(Windows, self.chains[self.position(constants)])

    def derivative(self, times: Tensor, order: int = 0, constants: Tensor | None = None) -> Tensor:
        return self.chain(constants).derivative(times, order)

    def sample_times(self) -> Tensor:
        times: Tensor = torch.unique(torch.cat([chain.sample_times() for chain in self._windows]))
        return times

    def tensors(self) -> dict[str, Tensor]:
        own = {f"{k}.{n}": t for k, chain in enumerate(self._windows) for n, t in chain.tensors().items()}
        return dict(self.named_buffers(recurse=False)) | own

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        settings, root = tensors["settings"].double(), tensors["root"].double()
        if not (settings.dim() == root.dim() == 2 and len(settings)):
            raise ValueError("the fit's tensors do not fit together")
        chains = [
            Windows.from_tensors({n.removeprefix(f"{k}."): t for n, t in tensors.items() if n.startswith(f"{k}.")})
            for k in range(len(settings))
        ]
        own_parameters = tensors.get("own_parameters")
        slots = tensors.get("slots")
        if slots is not None and not (len(slots) == len(settings) and ((slots >= 0) & (slots < len(root))).all()):
            raise ValueError("the fit's tensors do not fit together")
        return cls(chains, settings, root, own_parameters, slots, tensors.get("draws"))
