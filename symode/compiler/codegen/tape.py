"""Expressions as torch calls that work in place on the rows of one buffer, for evaluating them again and again.

On a few dozen points, making a tensor costs several times its arithmetic, so a tape makes none. Like operations that
do not depend on each other become one call, so that a thousand similar equations take about as many calls as one.
"""

import re
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import sympy as sp
import torch
from sympy.logic.boolalg import BooleanFunction
from torch import Tensor

from symode.compiler.codegen.source import Writer, executed
from symode.system.records import Array

_ARITHMETIC = {"+": "xp.add({0}, {1})", "-": "xp.sub({0}, {1})", "*": "xp.mul({0}, {1})", "/": "xp.div({0}, {1})"}
_NAME, _ONE_CALL = re.compile(r"[xv]\d+"), re.compile(r"(xp|special)\.\w+\([^()]*\)")
# From this many like operations on, gathering their operands costs less than a call for each.
_TOGETHER = 5
# The parts of the buffer, in order.
_RESULTS, _GUARDED, _SCRATCH = range(3)


class _Step(NamedTuple):
    depth: int
    # A statement that sets `out` from the operands `a0`, `a1`, ...
    code: str
    operands: list[str]


class _Recorder(Writer):
    """Cuts the expressions into single operations. A number in a sum or product gets a row, so that like ones match."""

    def __init__(self, arguments: Sequence[sp.Symbol]) -> None:
        super().__init__(arguments, "torch")
        self.steps: dict[str, _Step] = {}
        self.numbers = {"1.0": None}

    def apply(self, template: str, *operands: str) -> str:
        rows, written = list[str](), []
        for operand in operands:
            name, truth, _ = operand.partition(".bool()")
            if _NAME.fullmatch(name) or template in _ARITHMETIC.values():
                operand = f"a{len(rows)}{truth}"
                rows.append(name)
            written.append(operand)
        self.numbers |= dict.fromkeys(row for row in rows if not _NAME.fullmatch(row))
        code = template.format(*written)
        direct = _ONE_CALL.fullmatch(template) and "bool" not in code
        code = f"{code[:-1]}, out=out)" if direct else f"out.copy_({code})"
        depth = 1 + max((self.steps[row].depth for row in rows if row in self.steps), default=0)
        self.steps[name := f"v{len(self.steps)}"] = _Step(depth, code, rows)
        return name

    def operand(self, node: sp.Basic) -> str:
        # Rows hold floats.
        return super().operand(node) + ".bool()" * (node.is_Relational or isinstance(node, BooleanFunction))

    def total(self, added: list[str], subtracted: list[str]) -> str:
        if subtracted:
            return self.apply(_ARITHMETIC["-"], self.total(added or ["0.0"], []), self.total(subtracted, []))
        # Added in pairs, a long sum has like operations of its own.
        if not (half := len(added) // 2):
            return added[0]
        return self.apply(_ARITHMETIC["+"], self.total(added[:half], []), self.total(added[half:], []))

    def product(self, above: list[str], below: list[str]) -> str:
        result = above[0]
        for operator, factors in (("*", above[1:]), ("/", below)):
            for factor in factors:
                result = self.apply(_ARITHMETIC[operator], result, factor)
        return result


@lru_cache(maxsize=1024)
def _function(code: str, count: int) -> Callable[..., object]:
    return executed(f"def f(out, {', '.join(f'a{i}' for i in range(count))}): {code}", "torch")


class Tape:
    """The buffer has a row for each column, one of ones, and one for each operation.

    The expressions' values are in `rows`, all among the first `shown`. Those that are `guarded` count as zero where
    they are not finite.
    """

    def __init__(self, expressions: Sequence[sp.Expr], columns: Sequence[sp.Symbol], guarded: Collection[int]) -> None:
        recorder = _Recorder(columns)
        results, steps = [recorder.value(expression) for expression in expressions], recorder.steps
        parts = dict.fromkeys(results, _GUARDED) | {r: _RESULTS for i, r in enumerate(results) if i not in guarded}

        def kind(name: str) -> tuple[int, int, str]:
            return parts.get(name, _SCRATCH), steps[name].depth, steps[name].code

        one, *numbers = recorder.numbers
        ordered, first = sorted(steps, key=kind), len(columns) + 1
        row = {name: i for i, name in enumerate([*(f"x{j}" for j in range(len(columns))), one, *ordered, *numbers])}
        self.rows, self.height, self._columns = [row[name] for name in results], len(row), len(columns)
        ends = first + np.searchsorted([kind(name)[0] for name in ordered], [_GUARDED, _SCRATCH])
        self._guarded, self.shown = slice(*ends.tolist()), int(ends[1])
        self._numbers = (
            [row[n] for n in (one, *numbers)],
            [[float(re.sub(r"[()]|xp\.", "", n))] for n in (one, *numbers)],
        )

        groups = [list(names) for _, names in groupby(ordered, kind)]
        groups = [part for g in groups for part in ([g] if len(g) >= _TOGETHER else ([name] for name in g))]
        # For each call: its function, its first row, and the rows of its operands as (operands, operations).
        self._calls = [
            (
                _function(steps[names[0]].code, len(steps[names[0]].operands)),
                row[names[0]],
                np.array([[row[operand] for operand in steps[name].operands] for name in names], np.int64).T,
            )
            for names in sorted(groups, key=lambda names: steps[names[0]].depth)
        ]

    def bind(self, points: int) -> tuple[Array, list[Callable[[], object]], Tensor]:
        """A new buffer: its columns (points, columns) to fill, the calls to make, and its results (points, shown)."""
        buffer = np.empty((self.height, points))
        buffer[self._numbers[0]] = self._numbers[1]
        calls: list[Callable[[], object]] = []
        for function, first, operands in self._calls:
            count = operands.shape[1]
            if count == 1:
                rows = [buffer[i] for i in (first, *operands[:, 0].tolist())]
            else:
                gathered = np.empty((*operands.shape, points))
                calls.append(partial(buffer.take, operands, 0, gathered, "clip"))
                rows = [buffer[first : first + count], *gathered]
            calls.append(partial(function, *map(torch.from_numpy, rows)))
        if len(guarded := buffer[self._guarded]):
            calls.append(partial(torch.from_numpy(guarded).nan_to_num_, 0.0, 0.0, 0.0))
        return buffer[: self._columns].T, calls, torch.from_numpy(buffer[: self.shown].T)
