"""A program as torch calls that work in place on the rows of one buffer, for evaluating it again and again.

On a few dozen points, making a tensor costs several times its arithmetic, so a tape makes none. Like operations that
do not depend on each other become one call, so that a thousand similar equations take about as many calls as one.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cache, lru_cache, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import sympy as sp
import torch
from numpy.typing import NDArray
from torch import Tensor

from symode.compiler.codegen.instructions import Call, Constant, Instruction, Operand, Product, Sum, translate
from symode.compiler.codegen.source import constant_code, define
from symode.system.records import Array

# From this many like operations on, gathering their operands costs less than a call for each.
_MIN_BATCH = 5
# The operations' rows lie in this order: results, results that are guarded against NaN, and intermediate values.
_RESULT, _GUARDED, _SCRATCH = range(3)


class _Operation(NamedTuple):
    """One torch call. A slot is a value that will get a row of the buffer."""

    # The length of the longest chain of operations that ends in this one.
    depth: int
    # A statement that sets `out` from `a0`, `a1`, ...
    statement: str
    # The slots of `a0`, `a1`, ...
    operands: list[int]


class _Batch(NamedTuple):
    """Like operations, whose results lie in consecutive rows."""

    function: Callable[..., object]
    first_row: int
    # (operands, operations)
    operand_rows: NDArray[np.int64]


class Tape:
    """The buffer has a row for each column, then one of ones, one for each operation, and one for each other number.

    The expressions' values are in `result_rows`, all among the first `result_height` of its `height` rows. Those
    whose positions are in `guarded` count as zero where they are not finite. Operands are gathered in further rows,
    which bring it to `full_height`.
    """

    def __init__(self, expressions: Sequence[sp.Expr], columns: Sequence[sp.Symbol], guarded: Collection[int]) -> None:
        program = translate(expressions, columns, "torch")
        recorder = _Recorder(len(columns))
        for instruction in program.instructions:
            recorder.record(instruction)
        results = [recorder.slot(result) for result in program.results]
        operations = recorder.operations

        regions = dict.fromkeys(results, _GUARDED)
        regions |= {slot: _RESULT for position, slot in enumerate(results) if position not in guarded}

        def likeness(slot: int) -> tuple[int, int, str]:
            return regions.get(slot, _SCRATCH), operations[slot].depth, operations[slot].statement

        ordered = sorted(operations, key=likeness)
        one, *other_numbers = recorder.numbers.values()
        rows = {slot: row for row, slot in enumerate([*range(len(columns)), one, *ordered, *other_numbers])}
        region_starts = np.searchsorted([regions.get(slot, _SCRATCH) for slot in ordered], [_GUARDED, _SCRATCH])
        guarded_start, scratch_start = (len(columns) + 1 + region_starts).tolist()

        self.result_rows = [rows[slot] for slot in results]
        self.result_height: int = scratch_start
        self.height = len(rows)
        self._column_count = len(columns)
        self._guarded_rows = slice(guarded_start, scratch_start)
        self._other_numbers = np.array(list(recorder.numbers), float)[1:, None]

        groups: list[list[int]] = []
        for _, group in groupby(ordered, likeness):
            alike = list(group)
            groups += [alike] if len(alike) >= _MIN_BATCH else [[slot] for slot in alike]
        self._batches = []
        for slots in sorted(groups, key=lambda slots: operations[slots[0]].depth):
            first = operations[slots[0]]
            operand_rows = np.array([[rows[operand] for operand in operations[s].operands] for s in slots], np.int64)
            function = _function(first.statement, len(first.operands))
            self._batches.append(_Batch(function, rows[slots[0]], operand_rows.T))
        gathered = (batch.operand_rows.size for batch in self._batches if batch.operand_rows.shape[1] > 1)
        self.full_height: int = self.height + max(gathered, default=0)

    def bind(self, points: int) -> tuple[Array, list[Callable[[], object]], Tensor]:
        """Make a buffer for this many points.

        Return its columns (points, columns) to fill, the calls to make, and its results (points, result_height).
        """
        buffer = torch.from_numpy(np.empty((self.full_height, points)))
        self.write_numbers(buffer)
        return buffer.numpy()[: self._column_count].T, self.calls_on(buffer), buffer[: self.result_height].T

    def write_numbers(self, buffer: Tensor) -> None:
        """Fill the rows of the numbers in a `buffer` (full_height, points)."""
        buffer[self._column_count] = 1.0
        buffer[self.height - len(self._other_numbers) : self.height].copy_(torch.from_numpy(self._other_numbers))

    def calls_on(self, buffer: Tensor) -> list[Callable[[], object]]:
        """Return the calls that compute the results in a `buffer` (full_height, points), on any device."""
        row_tensor = cache(buffer.__getitem__)
        calls: list[Callable[[], object]] = []
        for function, first_row, operand_rows in self._batches:
            count = operand_rows.shape[1]
            if count == 1:
                tensors = [row_tensor(row) for row in (first_row, *operand_rows[:, 0].tolist())]
            else:
                gathered = buffer[self.height : self.height + operand_rows.size]
                calls.append(gathering(buffer[: self.height], operand_rows.ravel(), gathered))
                operands = gathered.view(*operand_rows.shape, buffer.shape[1]).unbind()
                tensors = [buffer[first_row : first_row + count], *operands]
            calls.append(partial(function, *tensors))
        if len(guarded := buffer[self._guarded_rows]):
            calls.append(partial(guarded.nan_to_num_, 0.0, 0.0, 0.0))
        return calls


def gathering(source: Tensor, rows: NDArray[np.int64], out: Tensor) -> Callable[[], object]:
    """Return a call that copies these `rows` of `source` to `out`. On the CPU, NumPy's is the quicker."""
    if source.is_cpu:
        return partial(source.numpy().take, rows, 0, out.numpy(), "clip")
    return partial(torch.index_select, source, 0, torch.from_numpy(rows).to(source.device), out=out)


class _Recorder:
    """Cuts instructions into single operations. The columns have the first slots.

    A number in a sum or a product gets a slot too, so that operations which differ only in their numbers are alike.
    """

    def __init__(self, column_count: int) -> None:
        self.operations: dict[int, _Operation] = {}
        self.numbers = {1.0: column_count}
        self._slot_count = column_count + 1
        self._register_slots = list(range(column_count))

    def slot(self, operand: Operand) -> int:
        """Return the slot that holds an operand."""
        if not isinstance(operand, Constant):
            return self._register_slots[operand.number]
        if operand.value not in self.numbers:
            self.numbers[operand.value] = self._new_slot()
        return self.numbers[operand.value]

    def record(self, instruction: Instruction) -> None:
        """Add the operations of the program's next instruction."""
        if isinstance(instruction, Sum):
            result = self._difference(instruction)
        elif isinstance(instruction, Product):
            result = self._product(instruction)
        else:
            result = self._call(instruction)
        self._register_slots.append(result)

    def _difference(self, terms: Sum) -> int:
        added = self._pairwise_sum(terms.added or [Constant(0.0)])
        if not terms.subtracted:
            return added
        return self._operate("xp.sub(a0, a1, out=out)", [added, self._pairwise_sum(terms.subtracted)])

    def _pairwise_sum(self, terms: Sequence[Operand]) -> int:
        """Add in pairs, which gives a long sum like operations of its own."""
        if len(terms) == 1:
            return self.slot(terms[0])
        half = len(terms) // 2
        halves = [self._pairwise_sum(terms[:half]), self._pairwise_sum(terms[half:])]
        return self._operate("xp.add(a0, a1, out=out)", halves)

    def _product(self, product: Product) -> int:
        result = self.slot(product.factors[0])
        for factor in product.factors[1:]:
            result = self._operate("xp.mul(a0, a1, out=out)", [result, self.slot(factor)])
        for divisor in product.divisors:
            result = self._operate("xp.div(a0, a1, out=out)", [result, self.slot(divisor)])
        return result

    def _call(self, call: Call) -> int:
        has_truth_values = any(_is_truth_value(operand) for operand in call.operands)
        fields = []
        slots: list[int] = []
        for operand in call.operands:
            # The numbers that a truth value chooses between get slots, so that all such choices are alike.
            if isinstance(operand, Constant) and (_is_truth_value(operand) or not has_truth_values):
                fields.append(constant_code(operand, "torch"))
            else:
                # Rows hold floats, so a truth value has to be converted back.
                fields.append(f"a{len(slots)}.bool()" if _is_truth_value(operand) else f"a{len(slots)}")
                slots.append(self.slot(operand))
        code = call.template.format(*fields)
        if not has_truth_values and _accepts_out(call.template, len(call.operands)):
            return self._operate(f"{code.removesuffix(')')}, out=out)", slots)
        return self._operate(f"out.copy_({code})", slots)

    def _operate(self, statement: str, operands: list[int]) -> int:
        depths = [self.operations[slot].depth for slot in operands if slot in self.operations]
        result = self._new_slot()
        self.operations[result] = _Operation(1 + max(depths, default=0), statement, operands)
        return result

    def _new_slot(self) -> int:
        self._slot_count += 1
        return self._slot_count - 1


def _is_truth_value(operand: Operand) -> bool:
    return isinstance(operand.value, bool) if isinstance(operand, Constant) else operand.is_boolean


@lru_cache(maxsize=1024)
def _function(statement: str, operand_count: int) -> Callable[..., object]:
    """Compile a statement to a function of `out`, `a0`, `a1`, ..."""
    return define(f"def f(out, {', '.join(f'a{i}' for i in range(operand_count))}): {statement}", "torch")


@lru_cache(maxsize=1024)
def _accepts_out(template: str, operand_count: int) -> bool:
    """Say whether a template is one call, of a function that can write its result to a given tensor."""
    function, _, arguments = template.partition("(")
    if not function.replace(".", "").isidentifier() or "(" in arguments or not arguments.endswith(")"):
        return False
    # The signatures of torch's built-in functions cannot be inspected, so the call is tried.
    code = template.format(*(f"a{i}" for i in range(operand_count)))
    try:
        _function(f"{code.removesuffix(')')}, out=out)", operand_count)(
            *torch.ones(1 + operand_count, 1, dtype=torch.float64, device="cpu")
        )
    except (TypeError, RuntimeError):
        return False
    return True
