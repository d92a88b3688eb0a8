"""Everything that training evaluates, lowered to torch once for each model."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, partial

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from symode.compiler.blocks import Block
from symode.compiler.codegen import lower
from symode.compiler.columns import lag_histories
from symode.compiler.model import Model

# Functions that are flat but for a stretch of order 1 in their argument, which a window could step over.
_LOCALISED = (sp.exp, sp.tanh, sp.sech, sp.cosh, sp.erf, sp.erfc, sp.atan, sp.sinc)
# A power from this exponent on is as localised as they are.
_STEEP_POWER = 16


class Table:
    """Expressions of the columns, (points, columns) to (points, expressions); each is finite or not on its own."""

    def __init__(self, expressions: Sequence[sp.Basic], columns: Sequence[sp.Symbol]) -> None:
        self.count, self._function = len(expressions), lower(expressions, columns, "torch")

    def __call__(self, x: Tensor) -> Tensor:
        values = self._function(*x.unbind(1))
        return torch.stack([torch.as_tensor(v, dtype=x.dtype).expand(len(x)) for v in values], 1)


def _is_root(node: sp.Basic) -> bool:
    return bool(node.is_Pow and node.exp.is_number and node.exp > 0 and node.exp % 1 != 0 and not node.is_number)


def _clamp_roots(node: sp.Basic) -> sp.Basic:
    """Roots of negative numbers as zero: a level that drains to zero dips below it by rounding."""
    arguments = tuple(map(_clamp_roots, node.args))
    if _is_root(node):
        return sp.Pow(sp.Max(arguments[0], 0, evaluate=False), node.exp, evaluate=False)
    if arguments == node.args:
        return node
    return node.func(*arguments, evaluate=False) if isinstance(node, sp.Piecewise) else node.func(*arguments)


def _active(
    node: sp.Basic, where: Callable[[sp.Expr], sp.Expr] = lambda e: e
) -> Iterator[tuple[sp.Expr, Callable[..., sp.Expr]]]:
    """Each subexpression, with a function that makes an expression 1 wherever a Piecewise does not use that one."""
    yield node, where
    if isinstance(node, sp.Piecewise):
        for index, (value, _) in enumerate(node.args):
            yield from _active(value, partial(_in_branch, node, index, where))
    else:
        for argument in node.args:
            yield from _active(argument, where)


def _in_branch(node: sp.Piecewise, index: int, outer: Callable[..., sp.Expr], expression: sp.Expr) -> sp.Expr:
    branches = [(expression if i == index else 1, when) for i, (_, when) in enumerate(node.args)]
    return outer(sp.Piecewise(*branches, evaluate=False))


class Lowered:
    """The blocks of a model. Partial derivatives are by its jets, lags and parameters."""

    def __init__(self, model: Model) -> None:
        system = model.system
        self.model = model
        self.differentiate = len(model.jets) + len(system.lags) + len(system.parameters)
        self.equations = self.block([_clamp_roots(equation) for equation in model.equations])

        fixed = {parameter.symbol for parameter in system.parameters} | {switch.mode for switch in model.switches}
        everything = [pair for equation in model.equations for pair in _active(equation)]

        def shapes(node: sp.Expr) -> bool:
            return bool((node.is_Pow or isinstance(node, _LOCALISED)) and node.free_symbols - fixed)

        nodes = [pair for pair in everything if shapes(pair[0])]
        # What must not turn negative, since the equations take its root.
        self.radicands = list(dict.fromkeys(where(node.base) for node, where in nodes if _is_root(node)))
        # A history enters the equations for one delay, and its pulses with it.
        for lag, history in zip(system.lags, lag_histories(system), strict=True):
            earlier = system.time - lag.delay
            early = sp.Piecewise((history.xreplace({system.time: earlier}), earlier < system.span[0]), (1, True))
            past = list(_active(early)) if history.has(system.time) else []
            everything, nodes = everything + past, nodes + [pair for pair in past if shapes(pair[0])]
        # Each function that may hide a pulse, with its argument and, for a power, the exponent's size. A power is
        # taken with its product, whose other factors may cancel its pole, as in x/(exp(x) - 1).
        self.pulses: list[tuple[sp.Expr, sp.Expr, float]] = []
        products = {factor: node for node, _ in everything if node.is_Mul for factor in node.args}
        for node, where in nodes:
            if not node.is_Pow:
                self.pulses.append((where(node), where(node.args[0]), 0.0))
            elif not node.exp.is_number:
                self.pulses.append((where(node), where(node.exp * sp.log(node.base)), 0.0))
            elif node.exp < 0 or node.exp >= _STEEP_POWER:
                self.pulses.append((where(products.get(node, node)), where(node.base), abs(float(node.exp))))
        self.pulses = list(dict.fromkeys(self.pulses))
        self.pulse_powers = np.array([power for _, _, power in self.pulses])

        # What marks a discontinuity by changing sign: the switches' arguments, then the crossings of `when` events.
        self.crossing_indices = [index for index, event in enumerate(system.events) if event.crossing is not None]
        self.crossing_events = [system.events[index] for index in self.crossing_indices]
        self.guards = [switch.argument for switch in model.switches] + [e.crossing for e in self.crossing_events]

    def block(self, expressions: Sequence[sp.Expr]) -> Block:
        return Block(expressions, self.model.columns, self.differentiate)

    def table(self, expressions: Sequence[sp.Basic]) -> Table:
        return Table(expressions, self.model.columns)

    @cached_property
    def conserved(self) -> Block:
        """A DAE's constraints, then the invariants that are functions of the state."""
        unsteady = {*self.model.highest, *(lag.symbol for lag in self.model.system.lags)}
        known = set(self.model.columns) - unsteady
        invariants = [i.expression for i in self.model.system.invariants if i.expression.free_symbols <= known]
        return self.block([*self.model.constraints, *invariants])

    @cached_property
    def radicand_table(self) -> Table:
        return self.table(self.radicands)

    @cached_property
    def pulse_tables(self) -> tuple[Table, Table]:
        """The functions, and their arguments."""
        return self.table([pulse[0] for pulse in self.pulses]), self.table([pulse[1] for pulse in self.pulses])

    @cached_property
    def guard_table(self) -> Table:
        return self.table(self.guards)

    @cached_property
    def guard_block(self) -> Block:
        return self.block(self.guards)

    @cached_property
    def jumps(self) -> list[Block]:
        """For each event, the whole state just after it."""
        events, states = self.model.system.events, self.model.states
        return [self.block([event.changes.get(state, state) for state in states]) for event in events]

    @cached_property
    def provisos(self) -> Table:
        """For each `when` event, 1 where its further conditions hold."""
        return self.table([event.provided for event in self.crossing_events])


@lru_cache(maxsize=8)
def lowered(model: Model, device: torch.device) -> Lowered:
    with device:
        return Lowered(model)
