"""A model in explicit form, highest derivatives = rates(states, parameters, time), lowered for batches."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial

import numpy as np
import sympy as sp
import torch
from scipy import sparse
from torch import Tensor

from symode.compiler.analysis.probes import generic_parameters, stated_value
from symode.compiler.analysis.singular_times import singular_times
from symode.compiler.codegen.tape import Tape, gathering
from symode.compiler.model import Model
from symode.compiler.runtime.dynamics import dynamics_of
from symode.compiler.runtime.evaluator import Evaluator
from symode.system.calculus import cancellations, gradients
from symode.system.records import Array
from symode.training.arrays import Indices
from symode.training.batch.workspace import Calls, Workspace

# Above this many states, a window of one member is work enough for each call.
_MOST_STATES = 128
# A mass matrix up to this size is inverted symbolically.
_MOST_COUPLED = 6
# A sum over up to this many entries times rows is quicker with a dense matrix.
_DENSE_SUM = 400
# A call for each entry costs less than gathering them, up to this many entries or from this many points on.
_FEW_ENTRIES = 6
_MANY_POINTS = 1000

# From the states (states, nodes, windows) to the values of expressions, (expressions, nodes, windows).
Formulas = Callable[[Array], Array]


class Program:
    """Expressions of the states and the known columns, on a tape. It must be used in torch's inference mode.

    Attributes:
        height: The rows of a buffer (height, nodes, windows). The first are the `states`, and then the `known` columns.
    """

    def __init__(self, model: Model, expressions: Sequence[sp.Expr]) -> None:
        columns = [*model.states, *model.columns[model.layout.known]]
        self._tape = Tape(expressions, columns, ())
        self._result_rows = np.array(self._tape.result_rows, np.int64)
        self.height = self._tape.full_height
        self.states = slice(len(model.states))
        self.known = slice(len(model.states), len(columns))
        self._workspace = Workspace(self.height, lambda buffer: (buffer.numpy(), self._calls(buffer)), self.prepare)

    def __call__(self, states: Array, known: Array) -> Array:
        """Evaluate the expressions once, (expressions, nodes, windows)."""
        return self.at(known, states.shape[1])(states)

    def at(self, known: Array, nodes: int) -> Formulas:
        """Fix the `known` columns (known, nodes or 1, windows). The result serves until the program is used again."""
        buffer, calls = self._workspace.at((nodes, known.shape[2]))
        buffer[self.known] = known
        states_there = buffer[self.states]

        def formulas(states: Array) -> Array:
            states_there[...] = states
            for call in calls:
                call()
            return buffer.take(self._result_rows, 0)

        return formulas

    def prepare(self, buffer: Tensor) -> None:
        """Write the constant rows of a buffer."""
        self._tape.write_numbers(buffer.flatten(1))

    def calls_on(self, buffer: Tensor, out: Tensor) -> Calls:
        """Return the calls that set `out` (expressions, nodes, windows) from the columns of a buffer."""
        return [*self._calls(buffer), gathering(buffer, self._result_rows, out)]

    def _calls(self, buffer: Tensor) -> Calls:
        return self._tape.calls_on(buffer.flatten(1))


class SparseProduct:
    """Multiplies by a sparse matrix at each point: every entry, times its source, is added to its target."""

    def __init__(self, sources: Indices, targets: Indices, count: int) -> None:
        entries = len(targets)
        self._sources = sources
        self._targets = targets
        self._count = count
        sums = sparse.csr_array((np.ones(entries), (targets, np.arange(entries))), (count, entries))
        self._sums = sums.toarray() if count * entries <= _DENSE_SUM else sums

    def __call__(self, entries: Array, factors: Array) -> Array:
        """From `entries` and `factors` (sources, nodes, windows) to (targets, nodes, windows)."""
        return self.summed(entries * factors.take(self._sources, 0))

    def summed(self, terms: Array) -> Array:
        """Add the terms (entries, ...) of each target, as (targets, ...)."""
        others = terms.shape[1:]
        sums: Array = self._sums @ terms.reshape(len(terms), math.prod(others))
        return sums.reshape(self._count, *others)

    def calls_on(self, entries: Tensor, factors: Tensor, products: Tensor, out: Tensor) -> Calls:
        """Return the calls that write the product to `out`. They may overwrite `products`, shaped as `entries`."""
        if len(entries) > _FEW_ENTRIES and math.prod(out.shape[1:]) < _MANY_POINTS:
            targets = torch.from_numpy(self._targets).to(out.device)
            gather = gathering(factors, self._sources, products)
            return [gather, partial(products.mul_, entries), out.zero_, partial(out.index_add_, 0, targets, products)]
        calls: Calls = []
        unreached = dict(enumerate(out.unbind()))
        for entry, source, target in zip(entries.unbind(), self._sources.tolist(), self._targets.tolist(), strict=True):
            if target in unreached:
                calls.append(partial(torch.mul, entry, factors[source], out=unreached.pop(target)))
            else:
                calls.append(partial(out[target].addcmul_, entry, factors[source]))
        return calls + [row.zero_ for row in unreached.values()]


class Partials:
    """The derivatives of the rates by some columns, as a sparse matrix at each point.

    Attributes:
        rows, columns: (entries,) The rate and the column of each entry that is not zero throughout.
        times: Turns changes in the columns into those in the rates.
        transposed_times: Turns multipliers of the rates into those of the columns.
    """

    def __init__(self, model: Model, rates: Sequence[sp.Expr], symbols: Sequence[sp.Symbol]) -> None:
        position = {symbol: column for column, symbol in enumerate(symbols)}
        gradient = gradients(symbols)
        entries = {
            (row, position[symbol]): derivative
            for row, rate in enumerate(rates)
            for symbol, derivative in gradient(rate).items()
        }
        self.rows, self.columns = np.array(list(entries), np.int64).reshape(-1, 2).T.copy()
        self._program = Program(model, list(entries.values()))
        self.times = SparseProduct(self.columns, self.rows, len(rates))
        self.transposed_times = SparseProduct(self.rows, self.columns, len(symbols))

    def entries(self, states: Array, known: Array) -> Array:
        """Evaluate the entries, (entries, nodes, windows). Zero times infinity counts as zero, as in x^n log(x)."""
        entries = self._program(states, known)
        np.copyto(entries, 0.0, where=np.isnan(entries))
        return entries


class Equations:
    """The `rates`, which are the highest derivatives, and the `start`, which gives the states from the parameters."""

    def __init__(self, model: Model, rates: Sequence[sp.Expr], start: Sequence[sp.Expr]) -> None:
        self.model = model
        self.rates = rates
        self._parameters = model.columns[model.layout.parameters]
        self.start = Evaluator(start, self._parameters, len(self._parameters))
        self.program = Program(model, rates)
        self.is_autonomous = not (model.system.inputs or sp.Tuple(*rates).has(model.system.time))

    @cached_property
    def by_states(self) -> Partials:
        return Partials(self.model, self.rates, self.model.states)

    @cached_property
    def by_parameters(self) -> Partials:
        return Partials(self.model, self.rates, self._parameters)

    @cached_property
    def powers(self) -> Program | None:
        """The bases of the powers whose exponents are no numbers, and may be roots or poles; then the exponents."""
        powers = [power for power in sp.Tuple(*self.rates).atoms(sp.Pow) if not power.exp.is_number]
        return Program(self.model, [power.args[side] for side in (0, 1) for power in powers]) if powers else None

    @cached_property
    def cancellation(self) -> Program | None:
        """For each rate with cancellation inside a term, what that loses; and then the size of each one's terms."""
        lost = cancellations()
        terms = [sp.Add.make_args(rate) for rate in self.rates]
        losses = {own: loss for own in terms if (loss := sp.Add(*map(lost, own))) != 0}
        sizes = [sp.Add(*(sp.Abs(term, evaluate=False) for term in own)) for own in losses]
        return Program(self.model, [*losses.values(), *sizes]) if losses else None

    @cached_property
    def start_slopes(self) -> Evaluator:
        """The entries of the Jacobian of `start`, in the order of its `pattern`."""
        return Evaluator(list(self.start.partials.values()), self._parameters)


def batch_equations(model: Model) -> Equations | None:
    """Put a model in explicit form. Return None unless it is smooth, and marches on from a stated initial state."""
    return None if model.switches or model.system.events else explicit_equations(model)


@lru_cache(maxsize=8)
def explicit_equations(model: Model) -> Equations | None:
    """Do as `batch_equations`, for a caller that sees to the switches and the events."""
    system = model.system
    is_ordinary = not (model.constraints or system.lags)
    determined = model.origin == system.span[0] and not (model.surplus or system.unknown_terms)
    if not (is_ordinary and determined and all(model.orders) and len(model.states) <= _MOST_STATES):
        return None
    stated = dict(filter(None, map(stated_value, model.conditions)))
    if stated.keys() != set(model.states) or len(model.conditions) != len(stated):
        return None
    rates = _explicit_rates(model)
    if rates is None or dynamics_of(model).singular_at(system.span[0]):
        return None
    if singular_times(model, generic_parameters(system)):
        return None
    return Equations(model, rates, [stated[state] for state in model.states])


def _explicit_rates(model: Model) -> list[sp.Expr] | None:
    """Solve the equations for the highest derivatives, if they are linear in them and few are coupled."""
    dynamics = dynamics_of(model)
    if dynamics.explicit is not None:
        return list(dynamics.explicit.expressions)
    count = len(model.highest)
    if not dynamics.linear or count > _MOST_COUPLED:
        return None

    # Elimination works on placeholders, which SymPy cannot spend time on. A pivot that vanishes fails its member.
    gradient = gradients(model.highest)
    at_rest = dict.fromkeys(model.highest, sp.S.Zero)
    meanings = {}
    augmented = sp.zeros(count, count + 1)
    for row, equation in enumerate(model.equations):
        entries = {model.highest.index(symbol): mass for symbol, mass in gradient(equation).items()}
        for column, entry in (entries | {count: -equation.xreplace(at_rest)}).items():
            augmented[row, column] = sp.Dummy(real=True)
            meanings[augmented[row, column]] = entry
    return [rate.xreplace(meanings) for rate in augmented[:, :count].LUsolve(augmented[:, count])]
