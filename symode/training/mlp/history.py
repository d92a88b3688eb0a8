"""The record of a run's loss terms, thinned as it grows."""

from collections.abc import Callable

from torch import Tensor

from symode.training.mlp.loss import Evaluation

Watch = Callable[[Callable[[Tensor], Tensor]], float]

# Enough for a plot. On reaching this many entries, every other one is dropped.
_ENTRIES = 500


class History:
    """An entry every `stride` steps. `watch` gives the distance from the reference, which is only written down."""

    def __init__(self, watch: Watch | None, stride: int) -> None:
        self.watch, self.stride = watch, stride
        self.entries: list[dict[str, float]] = []

    def due(self, step: int) -> bool:
        return not self.entries or step >= self.entries[-1]["step"] + self.stride

    def record(self, step: int, evaluation: Evaluation) -> None:
        if self.entries and self.entries[-1]["step"] == step:
            self.entries.pop()
        if len(self.entries) == _ENTRIES:
            self.entries, self.stride = self.entries[::2], 2 * self.stride
        entry = {"step": step, **evaluation.loss.breakdown(evaluation)}
        if self.watch:
            network = evaluation.loss.network
            entry["mse"] = self.watch(lambda times: network.at(times, 0)(evaluation.weights).jets[0])
        self.entries.append(entry)

    def columns(self) -> dict[str, list[float]]:
        """The entries by name, as equally long lists."""
        names = dict.fromkeys(name for entry in self.entries for name in entry)
        return {name: [entry.get(name, float("nan")) for entry in self.entries] for name in names}
