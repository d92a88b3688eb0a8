"""Weighted sums of terms, evaluated in torch.

Tensors go through generated code, on their own device. Arrays go through a `Tape`, which is faster for few points.
"""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from typing import TypeVar

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from symode.compiler.codegen.source import lower
from symode.compiler.codegen.tape import Tape
from symode.system.records import Array

# Past this many entries the coefficient matrix is applied in sparse form.
_DENSE_ENTRIES = 30_000
# A tape takes as many points at once as fill a buffer of this many numbers, or the least; a few buffers are kept.
_BUFFER_NUMBERS, _LEAST_POINTS, _BUFFERS = 2**17, 48, 8

X = TypeVar("X", Tensor, Array)
Terms = list[tuple[sp.Expr, float]]


class _Combination:
    """Maps terms (points, count) to sums (points, width). Each entry adds a weight times a term to a sum."""

    def __init__(self, entries: Array, count: int, width: int, device: torch.device) -> None:
        """`entries` is (3, entries): the term, the sum and the weight."""
        # The constants outlive the trainer's inference mode, and may later meet autograd.
        with torch.inference_mode(False):
            self.terms, self.sums = torch.tensor(entries[:2], dtype=torch.int64, device=device)
            self.weights, self.width = torch.tensor(entries[2], device=device), width
            self.matrix: Tensor | None = None
            if count * width <= _DENSE_ENTRIES:
                self.matrix = self.weights.new_zeros(count, width).index_put(
                    (self.terms, self.sums), self.weights, True
                )

    def __call__(self, terms: Tensor, out: Tensor | None = None) -> Tensor:
        if self.matrix is not None:
            return torch.mm(terms, self.matrix, out=out)
        parts = terms.T.index_select(0, self.terms) * self.weights[:, None]
        sums = parts.new_zeros(self.width, len(terms)).index_add_(0, self.sums, parts).T
        return sums.contiguous() if out is None else out.copy_(sums)


class Sums:
    """Maps (points, columns) to (points, width): output i is the sum of `sums[i]`, and zero where none is given.

    Terms outside `exact` count as zero where they are not finite, as the slope of sqrt(y) at 0. If `sized`, the
    outputs are followed by as many more, the sums of their terms' absolute values.
    """

    def __init__(
        self, sums: dict[int, Terms], width: int, columns: Sequence[sp.Symbol], exact: set[sp.Expr], sized: bool = False
    ) -> None:
        entries = [(term, output, weight) for output, terms in sums.items() for term, weight in terms]
        if sized:
            entries += [
                (sp.Abs(t, evaluate=False) if t is not sp.S.One else t, o + width, abs(w)) for t, o, w in entries
            ]
        self.terms = list(dict.fromkeys(term for term, _, _ in entries if term is not sp.S.One))
        position = {term: i for i, term in enumerate([*self.terms, sp.S.One])}
        self.entries = np.array([(position[term], *rest) for term, *rest in entries], float).reshape(-1, 3).T
        self.guarded = (
            set() if sized else {i for i, t in enumerate(self.terms) if t not in exact and not _is_monomial(t)}
        )
        self.columns, self.width = columns, width * (1 + sized)
        self._combination = lru_cache(partial(_Combination, self.entries, len(position), self.width))
        self._bound = lru_cache(_BUFFERS)(self._bind)

    @cached_property
    def _code(self) -> Callable[..., list[Tensor]]:
        return lower(self.terms, self.columns, "torch")

    @cached_property
    def taped(self) -> tuple[Tape, _Combination]:
        tape, entries = Tape(self.terms, self.columns, self.guarded), self.entries.copy()
        entries[0] = np.array([*tape.rows, len(self.columns)])[entries[0].astype(int)]
        return tape, _Combination(entries, tape.shown, self.width, torch.device("cpu"))

    def _bind(self, points: int, thread: int, inference: bool) -> Callable[[Array], Array]:
        """A buffer serves one thread, and can be written only in the mode in which it was made."""
        tape, combination = self.taped
        if points > (most := max(_LEAST_POINTS, _BUFFER_NUMBERS // tape.height)):
            return lambda x: np.concatenate([self(x[first : first + most]) for first in range(0, points, most)])
        columns, calls, results = tape.bind(points)
        sums = np.empty((points, self.width))
        calls.append(partial(combination, results, torch.from_numpy(sums)))

        def evaluate(x: Array) -> Array:
            columns[...] = x
            for call in calls:
                call()
            return sums.copy()

        return evaluate

    def __call__(self, x: X) -> X:
        if isinstance(x, np.ndarray):
            return self._bound(len(x), threading.get_ident(), torch.is_inference_mode_enabled())(x)
        terms: list[Tensor] = self._code(*x.unbind(1))
        for i in self.guarded:
            terms[i] = terms[i].nan_to_num(0.0, 0.0, 0.0)
        return self._combination(x.device)(torch.stack([*terms, x.new_ones(len(x))], 1))


def _is_monomial(term: sp.Expr) -> bool:
    """Whether the term is finite wherever the columns are."""
    powers = (factor.as_base_exp() for factor in sp.Mul.make_args(term))
    return all((b.is_Symbol or isinstance(b, sp.sin | sp.cos)) and e.is_Integer and e > 0 for b, e in powers)
