"""Blocks of many like expressions. A template is differentiated and lowered once; its copies are further points."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy as sp
import torch

from symode.compiler.codegen.blocks import Block
from symode.compiler.codegen.copies import copies_of
from symode.compiler.codegen.sums import X
from symode.system.templates import Templated, templated


def block_of(expressions: Sequence[sp.Expr], columns: Sequence[sp.Symbol], differentiate: int) -> Block:
    """Return the block of these expressions, by their templates if they have any."""
    found = templated(expressions)
    return RepeatedBlock(found, columns, differentiate) if found.templates else Block(found, columns, differentiate)


class RepeatedBlock(Block):
    """Gathers the arguments of each template's copies, evaluates its block on them, and sorts the results by row."""

    def __init__(self, expressions: Templated, columns: Sequence[sp.Symbol], differentiate: int) -> None:
        self.count = len(expressions)
        self.differentiate = differentiate
        parts, self._coefficients = copies_of(expressions, columns, differentiate)
        self._blocks = [Block(part.expressions, part.slots, part.differentiate) for part in parts]
        self._sources = [part.sources for part in parts]
        self._row_order = np.argsort(np.concatenate([part.rows.ravel() for part in parts]))

        patterns = [
            [part.rows[:, block.pattern[0]].ravel(), part.sources[:, block.pattern[1]].ravel()]
            for part, block in zip(parts, self._blocks, strict=True)
        ]
        pattern = np.concatenate(patterns, axis=1, dtype=np.int64)
        self._entry_order = np.argsort(pattern[0], kind="stable")
        self.pattern = pattern[:, self._entry_order]
        self.is_linear = all(block.is_linear for block in self._blocks)

    def __call__(self, x: X) -> X:
        values: X = self._evaluate(x, lambda block, points: [block(points)])[0][:, self._row_order]
        return values

    def with_magnitudes(self, x: X) -> tuple[X, X]:
        values, magnitudes = self._evaluate(x, Block.with_magnitudes)
        return values[:, self._row_order], magnitudes[:, self._row_order]

    def linearise_sparse(self, x: X) -> tuple[X, X]:
        values, entries = self._evaluate(x, Block.linearise_sparse)
        return values[:, self._row_order], entries[:, self._entry_order]

    def table(self, x: X) -> X:
        values, entries = self.linearise_sparse(x)
        shape = len(x), self.count, 1 + self.differentiate
        table: Any = np.zeros(shape) if isinstance(x, np.ndarray) else x.new_zeros(shape)
        table[..., 0] = values
        table[:, self.pattern[0], 1 + self.pattern[1]] = entries
        return table  # type: ignore[no-any-return]

    def prepare(self, dense: bool) -> None:
        for block in self._blocks:
            block.prepare(dense=False)

    def _evaluate(self, x: Any, method: Callable[[Block, Any], Sequence[Any]]) -> list[Any]:
        """Apply a method of `Block` to all copies. Each of its results becomes (points, its outputs for all copies)."""
        xp: Any = np if isinstance(x, np.ndarray) else torch
        if self._coefficients.size:
            coefficients = xp.asarray(self._coefficients, dtype=x.dtype, device=x.device)
            x = xp.concatenate([x, xp.broadcast_to(coefficients, (len(x), len(coefficients)))], axis=1)
        results = []
        for block, sources in zip(self._blocks, self._sources, strict=True):
            copies, slots = sources.shape
            outputs = method(block, x[:, sources].reshape(len(x) * copies, slots))
            results.append([output.reshape(len(x), copies * output.shape[1]) for output in outputs])
        return [xp.concatenate(parts, axis=1) for parts in zip(*results, strict=True)]
