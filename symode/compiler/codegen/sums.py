"""Weighted sums of terms, evaluated in torch: the engine of a `Block`.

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
_MAX_DENSE_ENTRIES = 30_000
# A tape takes as many points at once as fill a buffer of this many numbers, but no fewer than the minimum.
_BUFFER_NUMBERS = 2**17
_MIN_BUFFER_POINTS = 48
_KEPT_BUFFERS = 8

X = TypeVar("X", Tensor, Array)
# A sum, as its terms with their numeric coefficients.
Terms = list[tuple[sp.Expr, float]]


class _CoefficientMatrix:
    """Maps the values of the terms, (points, terms), to the sums, (points, sums)."""

    def __init__(self, entries: Array, term_count: int, sum_count: int, device: torch.device) -> None:
        """`entries` is (3, entries): the term, the sum and the coefficient."""
        self.sum_count = sum_count
        self.dense: Tensor | None = None
        # These tensors outlive the trainer's inference mode, and may later meet autograd.
        with torch.inference_mode(False):
            self.terms, self.sums = torch.tensor(entries[:2], dtype=torch.int64, device=device)
            self.coefficients = torch.tensor(entries[2], device=device)
            if term_count * sum_count <= _MAX_DENSE_ENTRIES:
                zeros = self.coefficients.new_zeros(term_count, sum_count)
                self.dense = zeros.index_put((self.terms, self.sums), self.coefficients, accumulate=True)

    def __call__(self, terms: Tensor) -> Tensor:
        if self.dense is not None:
            return torch.mm(terms, self.dense)
        parts = terms.T.index_select(0, self.terms) * self.coefficients[:, None]
        return parts.new_zeros(self.sum_count, len(terms)).index_add_(0, self.sums, parts).T.contiguous()

    def bound(self, terms: Tensor, out: Tensor) -> Callable[[], object]:
        """Return a call that sets `out` from whatever `terms` then holds."""
        if self.dense is not None:
            return partial(torch.mm, terms, self.dense, out=out)
        return lambda: out.copy_(self(terms))


class Sums:
    """Maps (points, columns) to (points, width). Output i is the sum `sums[i]`, or zero where none is given.

    Terms outside `unguarded` count as zero where they are not finite, like the slope of sqrt(y) at 0.
    """

    def __init__(
        self, sums: dict[int, Terms], width: int, columns: Sequence[sp.Symbol], unguarded: set[sp.Expr]
    ) -> None:
        entries = [(term, output, coefficient) for output, terms in sums.items() for term, coefficient in terms]
        self._columns = columns
        self._width = width
        self._terms = list(dict.fromkeys(term for term, _, _ in entries if term is not sp.S.One))
        self._guarded = {i for i, term in enumerate(self._terms) if term not in unguarded and not _is_monomial(term)}
        # The constant term comes last.
        position = {term: i for i, term in enumerate([*self._terms, sp.S.One])}
        self._entries = np.array([(position[term], *rest) for term, *rest in entries], float).reshape(-1, 3).T
        self._matrix_on = lru_cache(partial(_CoefficientMatrix, self._entries, len(position), width))
        self._bound = lru_cache(_KEPT_BUFFERS)(self._bind)

    def __call__(self, x: X) -> X:
        if isinstance(x, np.ndarray):
            return self._bound(len(x), threading.get_ident(), torch.is_inference_mode_enabled())(x)
        terms: list[Tensor] = self._generated(*x.unbind(1))
        for i in self._guarded:
            terms[i] = terms[i].nan_to_num(0.0, 0.0, 0.0)
        return self._matrix_on(x.device)(torch.stack([*terms, x.new_ones(len(x))], 1))

    @cached_property
    def taped(self) -> tuple[Tape, _CoefficientMatrix]:
        """The tape of the terms, and the coefficients by the rows of its buffer."""
        tape = Tape(self._terms, self._columns, self._guarded)
        row_of_ones = len(self._columns)
        entries = self._entries.copy()
        entries[0] = np.array([*tape.result_rows, row_of_ones])[entries[0].astype(int)]
        return tape, _CoefficientMatrix(entries, tape.result_height, self._width, torch.device("cpu"))

    @cached_property
    def _generated(self) -> Callable[..., list[Tensor]]:
        return lower(self._terms, self._columns, "torch")

    def _bind(self, points: int, thread: int, inference: bool) -> Callable[[Array], Array]:
        """Return a function for exactly this many points, with a buffer of its own.

        `thread` and `inference` only key the cache: a buffer serves one thread, in the mode in which it was made.
        """
        tape, matrix = self.taped
        most = max(_MIN_BUFFER_POINTS, _BUFFER_NUMBERS // tape.height)
        if points > most:
            return lambda x: np.concatenate([self(x[first : first + most]) for first in range(0, points, most)])
        columns, calls, results = tape.bind(points)
        sums = np.empty((points, self._width))
        calls.append(matrix.bound(results, torch.from_numpy(sums)))

        def evaluate(x: Array) -> Array:
            columns[...] = x
            for call in calls:
                call()
            return sums.copy()

        return evaluate


def _is_monomial(term: sp.Expr) -> bool:
    """Say whether a term is a product of columns, sines and cosines, and so finite wherever the columns are."""
    for factor in sp.Mul.make_args(term):
        base, exponent = factor.as_base_exp()
        if not (base.is_Symbol or isinstance(base, sp.sin | sp.cos)) or not (exponent.is_Integer and exponent > 0):
            return False
    return True
