"""The sweeps of Picard's iteration, as torch calls in place on one buffer, on any device.

Arrays are copied to the buffer before the sweeps and back after them. In between, only the size of a change comes back.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from symode.system.records import Array
from symode.training.arrays import to_numpy
from symode.training.batch.kernel import BatchKernel
from symode.training.batch.workspace import Calls, Workspace


class Sweep(NamedTuple):
    """The `calls` of one sweep, and the parts of its buffer. Each has the windows on its last axis."""

    calls: Calls
    # What is given before the first sweep, and what is wanted after the last.
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    # (rows, nodes, windows): what the sweeps improve, and room for a copy.
    iterate: Tensor
    spare: Tensor

    def load(self, *arrays: Array) -> None:
        """Set the `inputs`."""
        for tensor, array in zip(self.inputs, arrays, strict=True):
            tensor.copy_(torch.from_numpy(array))

    def store(self, *arrays: Array) -> None:
        """Copy the `outputs` to the arrays."""
        for tensor, array in zip(self.outputs, arrays, strict=True):
            torch.from_numpy(array).copy_(tensor)

    def repeat(self, count: int) -> tuple[Array, Array]:
        """Sweep `count` times. Return the largest change (rows, windows) that the last made, and the largest size."""
        for call in (count - 1) * self.calls:
            call()
        self.spare.copy_(self.iterate)
        for call in self.calls:
            call()
        changes = self.spare.sub_(self.iterate).abs_().amax(1)
        sizes = torch.abs(self.iterate, out=self.spare).amax(1)
        return to_numpy(changes), to_numpy(sizes)


@lru_cache(maxsize=16)
def forward_sweeps(kernel: BatchKernel) -> Workspace[Sweep]:
    """Return the sweeps that evaluate the rates, and integrate them.

    Their inputs are the states, the known columns, the first states and the half-widths. They give states and rates.
    """
    program = kernel.equations.program
    n_states = kernel.scheme.n_states
    heights = [program.height, kernel.scheme.n_variables, n_states, n_states, n_states, 1]

    def bind(buffer: Tensor) -> Sweep:
        columns, rates, rises, spare, first, half_widths = buffer.split_with_sizes(heights)
        states = columns[program.states]
        integral = torch.from_numpy(kernel.integral).to(buffer)
        calls = program.calls_on(columns, rates)
        for level, above in kernel.levels:
            derivatives = _jets(states, rates, above)
            calls += _product(integral, derivatives, half_widths[0, 0], first[level, :1], states[level], rises)
        inputs = states, columns[program.known], first[:, 0], half_widths[0, 0]
        return Sweep(calls, inputs, (states, rates), states, spare)

    return Workspace(sum(heights), bind, lambda buffer: program.prepare(buffer[: program.height]))


@lru_cache(maxsize=16)
def transposed_sweeps(kernel: BatchKernel) -> Workspace[Sweep]:
    """Return the sweeps that pass the multipliers back through the rates' slopes, and then through the integrals.

    Their inputs are the multipliers, the slopes, the right side and the half-widths. They give the multipliers.
    """
    by_states = kernel.equations.by_states
    n_states = kernel.scheme.n_states
    n_variables = kernel.scheme.n_variables
    n_entries = len(by_states.rows)
    heights = [n_variables, n_entries, n_variables, 1, n_states, n_states, n_variables, n_entries]

    def bind(buffer: Tensor) -> Sweep:
        multipliers, slopes, right, half_widths, of_states, passed, spare, products = buffer.split_with_sizes(heights)
        integral = torch.from_numpy(kernel.integral.T.copy()).to(buffer)
        calls = by_states.transposed_times.calls_on(slopes, multipliers, products, of_states)
        for level, above in reversed(kernel.levels):
            direct = _jets(of_states, right, above)
            out = _jets(of_states, multipliers, above)
            calls += _product(integral, of_states[level], half_widths[0, 0], direct, out, passed)
        return Sweep(calls, (multipliers, slopes, right, half_widths[0, 0]), (multipliers,), multipliers, spare)

    return Workspace(sum(heights), bind)


def _jets(states: Tensor, rates: Tensor, rows: slice) -> Tensor:
    """Return rows of the jets, which are all states or all rates."""
    count = len(states)
    return states[rows] if rows.start < count else rates[rows.start - count : rows.stop - count : rows.step]


def _product(matrix: Tensor, rows: Tensor, scales: Tensor, offsets: Tensor, out: Tensor, scratch: Tensor) -> Calls:
    """Return the calls for out = offsets + scales * (matrix @ rows), where `rows` is (rows, nodes, windows)."""
    products = scratch[: len(rows)]
    return [
        partial(torch.bmm, matrix.expand(len(rows), -1, -1), rows, out=products),
        partial(torch.addcmul, offsets, products, scales, out=out),
    ]
