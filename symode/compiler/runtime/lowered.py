"""Everything that training evaluates, lowered to torch once for each model."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
import sympy as sp
import torch
from torch import Tensor

from symode.compiler.analysis import hazards
from symode.compiler.codegen.blocks import Block
from symode.compiler.codegen.source import lower
from symode.compiler.model import Model, Switch
from symode.compiler.passes.switches import smooth, without_modes
from symode.compiler.runtime.columns import lag_histories
from symode.errors import Place
from symode.system.records import Statement


class Table:
    """Expressions of the columns, (points, columns) to (points, expressions); each is finite or not on its own."""

    def __init__(self, expressions: Sequence[sp.Basic], columns: Sequence[sp.Symbol]) -> None:
        self.count, self._function = len(expressions), lower(expressions, columns, "torch")

    def __call__(self, x: Tensor) -> Tensor:
        values = self._function(*x.unbind(1))
        return torch.stack([torch.as_tensor(v, dtype=x.dtype).expand(len(x)) for v in values], 1)


class Lowered:
    """The blocks of a model. Partial derivatives are by its jets, lags and parameters."""

    def __init__(self, model: Model) -> None:
        system = model.system
        self.model = model
        self.differentiate = len(model.jets) + len(system.lags) + len(system.parameters)
        self.equations = self.block([hazards.clamp_roots(equation) for equation in model.equations])
        samples = {sample.symbol: sample for condition in model.conditions for sample in condition.samples}
        # Those at points come first.
        self.samples = sorted(samples.values(), key=lambda sample: sample.end is not None)
        self.integrands = [sample.expression for sample in self.samples if sample.end is not None]

        # What marks a discontinuity by changing sign: the switches' arguments, then the crossings of `when` events.
        self.crossing_indices = [index for index, event in enumerate(system.events) if event.crossing is not None]
        self.crossing_events = [system.events[index] for index in self.crossing_indices]
        self.guards = [switch.argument for switch in model.switches] + [e.crossing for e in self.crossing_events]

        fixed = {parameter.symbol for parameter in system.parameters} | {switch.mode for switch in model.switches}
        # A history enters the equations for one delay, and its pulses with it.
        histories = [
            history.xreplace({system.time: sp.Min(system.time - lag.delay, system.span[0])})
            for lag, history in zip(system.lags, lag_histories(system), strict=True)
        ]
        self.radicands = hazards.radicands(model.equations, fixed)
        self.pulses = hazards.pulses([*model.equations, *self.guards, *self.integrands, *histories], fixed)
        self.pulse_powers = np.array([pulse.power for pulse in self.pulses])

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
    def conditions(self) -> Block:
        """The model's conditions, with the samples and then the parameters as their columns."""
        columns = [s.symbol for s in self.samples] + [parameter.symbol for parameter in self.model.system.parameters]
        return Block([condition.expression for condition in self.model.conditions], columns, len(columns))

    @cached_property
    def integrand_blocks(self) -> list[Block]:
        return [self.block([integrand]) for integrand in self.integrands]

    @cached_property
    def constraints(self) -> Block:
        return self.block(self.model.constraints)

    @cached_property
    def mesh_switches(self) -> tuple[tuple[Switch, ...], Table]:
        """The switches of the equations and of the integrands, and their arguments free of modes."""
        switches = smooth([Statement(e, Place("")) for e in self.integrands], self.model.switches)[1]
        return switches, self.table(without_modes([switch.argument for switch in switches], switches))

    @cached_property
    def radicand_table(self) -> Table:
        return self.table(self.radicands)

    @cached_property
    def pulse_tables(self) -> tuple[Table, Table]:
        """The functions, and their arguments."""
        return self.table([pulse.function for pulse in self.pulses]), self.table(
            [pulse.argument for pulse in self.pulses]
        )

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
    def event_conditions(self) -> Table:
        """For each `when` event, 1 where its further conditions hold."""
        return self.table([event.provided for event in self.crossing_events])


lowered = lru_cache(maxsize=8)(Lowered)
