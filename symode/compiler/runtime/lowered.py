"""Everything that training evaluates, lowered to torch once for each model."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

import numpy as np
import sympy as sp
from numpy.typing import NDArray
from torch import Tensor

from symode.compiler.analysis import hazards
from symode.compiler.codegen.blocks import Block
from symode.compiler.codegen.repeated import block_of
from symode.compiler.model import Model, Switch
from symode.compiler.passes.delays import varying_delays
from symode.compiler.passes.switches import smooth, without_modes
from symode.compiler.runtime.columns import lag_histories
from symode.compiler.runtime.evaluator import Evaluator
from symode.errors import Place
from symode.system.records import Statement
from symode.system.templates import templated

# Expressions of the columns, from (points, columns) to (points, expressions). Each is finite or not on its own.
Table = Callable[[Tensor], Tensor]


class Lowered:
    """The blocks of a model. Partial derivatives are by its jets, lags and parameters."""

    def __init__(self, model: Model) -> None:
        system = model.system
        self.model = model
        self.differentiate = model.layout.differentiable.stop
        self.equations = self.block(templated(model.equations).mapped(hazards.clamp_roots))
        samples = {sample.symbol: sample for condition in model.conditions for sample in condition.samples}
        # Those at points come first.
        self.samples = sorted(samples.values(), key=lambda sample: sample.end is not None)
        self.integrands = [sample.expression for sample in self.samples if sample.end is not None]

        # The guards mark a discontinuity by changing sign: the switches' arguments, then the triggers' comparisons.
        compared = {guard: Statement(guard, event.place) for event in system.events for guard in event.guards}
        self.guards = [switch.argument for switch in model.switches]
        # The position among the guards of each of `Event.guards`.
        self.guard_positions = {guard: position for position, guard in enumerate(compared, len(self.guards))}
        self.guards += smooth(list(compared.values()), model.switches)[0]

        fixed = {parameter.symbol for parameter in system.parameters} | {switch.mode for switch in model.switches}
        self.varying_delays = varying_delays(model) if system.lags else {}
        # A history enters the equations for one delay, and its pulses with it. Where that varies, it stands in them.
        histories = [
            history.xreplace({system.time: sp.Min(system.time - lag.delay, system.span[0])})
            for position, (lag, history) in enumerate(zip(system.lags, lag_histories(system), strict=True))
            if position not in self.varying_delays
        ]
        equations = hazards.with_hazards(model.equations)
        self.radicands = hazards.radicands(equations, fixed)
        watched = [*equations, *hazards.divided_by_leading(model), *self.guards, *self.integrands, *histories]
        self.pulses = hazards.pulses(watched, fixed)
        self.pulse_powers = np.array([pulse.power for pulse in self.pulses])
        self.pulses_centred = np.array([pulse.kind is hazards.Kind.CENTRE for pulse in self.pulses], bool)

    def block(self, expressions: Sequence[sp.Expr]) -> Block:
        """Lower expressions of the columns together with their partial derivatives."""
        return block_of(expressions, self.model.columns, self.differentiate)

    def table(self, expressions: Sequence[sp.Basic]) -> Table:
        """Lower expressions of the columns for their values alone."""
        return Evaluator(expressions, self.model.columns).at_points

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
        """The integrand of each integral in the conditions."""
        return [self.block([integrand]) for integrand in self.integrands]

    @cached_property
    def constraints(self) -> Block:
        """A DAE's constraints."""
        return self.block(self.model.constraints)

    @cached_property
    def mesh_switches(self) -> tuple[tuple[Switch, ...], Table]:
        """The switches of the equations and of the integrands, and their arguments free of modes."""
        switches = smooth([Statement(e, Place("")) for e in self.integrands], self.model.switches)[1]
        return switches, self.table(without_modes([switch.argument for switch in switches], switches))

    @cached_property
    def root_switches(self) -> list[int]:
        """The switches on a state under a root, which can take that state to their level without crossing it."""
        rooted = sp.Tuple(*self.radicands).free_symbols.intersection(self.model.states)
        return [
            index
            for index, switch in enumerate(self.model.switches)
            if rooted and not switch.staircase and rooted & switch.argument.free_symbols
        ]

    @cached_property
    def radicand_table(self) -> Table:
        """The arguments of the roots in the equations."""
        return self.table(self.radicands)

    @cached_property
    def pulse_tables(self) -> tuple[Table, Table]:
        """The functions that could hide a pulse, and their arguments."""
        return self.table([pulse.function for pulse in self.pulses]), self.pulse_arguments.at_points

    @cached_property
    def pulse_arguments(self) -> Evaluator:
        """Their arguments alone, for screening every window."""
        return Evaluator([pulse.argument for pulse in self.pulses], self.model.columns)

    @cached_property
    def guard_table(self) -> Table:
        """The guards' values."""
        return self.table(self.guards)

    @cached_property
    def guard_block(self) -> Block:
        """The guards, with their partial derivatives."""
        return self.block(self.guards)

    @cached_property
    def delays(self) -> Table:
        """The delay of each lag."""
        return self.table([self.varying_delays.get(i, lag.delay) for i, lag in enumerate(self.model.system.lags)])

    @cached_property
    def delay_blocks(self) -> dict[int, Block]:
        """Each delay that varies, with its partial derivatives, by the position of its lag."""
        return {position: self.block([delay]) for position, delay in self.varying_delays.items()}

    @cached_property
    def jumps(self) -> list[Block]:
        """For each event, the whole state just after it."""
        events = self.model.system.events
        states = self.model.states
        return [self.block([event.changes.get(state, state) for state in states]) for event in events]

    @cached_property
    def guard_uses(self) -> NDArray[np.bool_]:
        """(guards, columns): whether each guard depends on each column."""
        layout = self.model.layout
        uses = np.zeros((len(self.guards), layout.size), bool)
        for row, guard in zip(uses, self.guards, strict=True):
            row[[layout.column[symbol] for symbol in guard.free_symbols]] = True
        return uses

    @cached_property
    def guard_of_state(self) -> NDArray[np.bool_]:
        """(guards,): whether a guard changes within a window only through the states."""
        layout = self.model.layout
        uses = self.guard_uses.copy()
        uses[:, layout.states] = uses[:, layout.parameters] = uses[:, layout.modes] = False
        return np.asarray(~uses.any(1))


lowered = lru_cache(maxsize=8)(Lowered)
