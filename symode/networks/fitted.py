"""The result of a fit: a chain of windows for each experiment, and the uncertainty of the unknowns behind them."""

from collections.abc import Mapping, Sequence
from typing import Self, cast

import torch
from torch import Tensor

from symode.networks.network import Network
from symode.networks.windows import Windows


class Fitted(Network):
    """`settings` (experiments, constants) tell the experiments apart; `root` @ `root`.T is the unknowns' covariance."""

    settings: Tensor
    root: Tensor

    def __init__(self, chains: Sequence[Windows], settings: Tensor, root: Tensor) -> None:
        super().__init__()
        self.chains = torch.nn.ModuleList(chains)
        with torch.inference_mode(False):
            self.register_buffer("settings", settings.clone())
            self.register_buffer("root", root.clone())

    def chain(self, constants: Tensor | None) -> Windows:
        """`constants` are the settings of one of the experiments, and are needed where there are several."""
        matches = [0] if constants is None else (self.settings == constants).all(-1).nonzero()[:, 0].tolist()
        if not matches or (constants is None and len(self.chains) > 1):
            raise ValueError(f"the constants must be those of one experiment: {self.settings.tolist()}")
        return cast(Windows, self.chains[matches[0]])

    def derivative(self, times: Tensor, order: int = 0, constants: Tensor | None = None) -> Tensor:
        return self.chain(constants).derivative(times, order)

    def members(self, times: Tensor, constants: Tensor, order: int = 0) -> Tensor:
        """(n,) times and (members, constants) to (members, n, variables)."""
        return torch.stack([self.derivative(times, order, row) for row in constants])

    def sample_times(self) -> Tensor:
        times: Tensor = torch.unique(torch.cat([cast(Windows, chain).sample_times() for chain in self.chains]))
        return times

    def tensors(self) -> dict[str, Tensor]:
        own = {f"{k}.{n}": t for k, chain in enumerate(self.chains) for n, t in cast(Windows, chain).tensors().items()}
        return {"settings": self.settings, "root": self.root, **own}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        settings, root = tensors["settings"].double(), tensors["root"].double()
        if not (settings.dim() == root.dim() == 2 and len(settings)):
            raise ValueError("the fit's tensors do not fit together")
        chains = [
            Windows.from_tensors({n.removeprefix(f"{k}."): t for n, t in tensors.items() if n.startswith(f"{k}.")})
            for k in range(len(settings))
        ]
        return cls(chains, settings, root)
