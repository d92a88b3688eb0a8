"""The record of a run's loss terms, thinned as it grows."""

from collections.abc import Callable

from torch import Tensor

from symode.training.mlp.loss import Evaluation

# Maps a curve, from times (n,) to values (n, variables), to its mean squared difference from the reference solve.
Monitor = Callable[[Callable[[Tensor], Tensor]], float]

# Enough for a plot. On reaching this many entries, every other one is dropped.
_MAX_ENTRIES = 500


class History:
    """An entry every `stride` steps, with the loss terms and what the `monitor` says."""

    def __init__(self, monitor: Monitor | None, stride: int) -> None:
        self._monitor = monitor
        self._stride = stride
        self._entries: list[dict[str, float]] = []

    def is_due(self, step: int) -> bool:
        return not self._entries or step >= self._entries[-1]["step"] + self._stride

    def record(self, step: int, evaluation: Evaluation) -> None:
        """Add an entry, in place of any for the same step."""
        if self._entries and self._entries[-1]["step"] == step:
            self._entries.pop()
        if len(self._entries) == _MAX_ENTRIES:
            self._entries = self._entries[::2]
            self._stride *= 2
        entry = {"step": step, **evaluation.loss.breakdown(evaluation)}
        if self._monitor:
            network = evaluation.loss.network
            entry["mse"] = self._monitor(lambda times: network.at(times, 0)(evaluation.weights).jets[0])
        self._entries.append(entry)

    def columns(self) -> dict[str, list[float]]:
        """Return the entries by name, as equally long lists."""
        names = dict.fromkeys(name for entry in self._entries for name in entry)
        return {name: [entry.get(name, float("nan")) for entry in self._entries] for name in names}
