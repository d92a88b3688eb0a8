"""A model in explicit form, highest derivatives = rates(states, parameters, time), lowered for batches."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Protocol

import numpy as np
import sympy as sp
from scipy import sparse

from symode.compiler.analysis.probes import stated_value
from symode.compiler.codegen.tape import Tape
from symode.compiler.model import Model
from symode.compiler.runtime.dynamics import dynamics_of
from symode.compiler.runtime.evaluator import Evaluator
from symode.system.calculus import cancellations, gradients
from symode.system.records import Array
from symode.training.arrays import Indices

# Above this many states, a window of one member is work enough for each call.
_MOST_STATES = 128
# A mass matrix up to this size is inverted symbolically.
_MOST_COUPLED = 6
# A sum over up to this many entries times rows is quicker with a dense matrix.
_DENSE_SUM = 400
# From this many points on, a call for each entry costs less than gathering them.
_MANY_POINTS = 2000
_KEPT_BUFFERS = 6
# A column of ones, which gives a constant expression a row of results.
_ONE = sp.Dummy("one")


class Formulas(Protocol):
    """From the states (states, nodes, windows) to the values of expressions, (expressions, nodes, windows)."""

    def __call__(self, states: Array, out: Array | None = None) -> Array: ...


class Program:
    """Expressions of the states and the known columns, on a tape. It must be used in torch's inference mode."""

    def __init__(self, model: Model, expressions: Sequence[sp.Expr]) -> None:
        self._n_states = len(model.states)
        columns = [*model.states, *model.columns[model.layout.known], _ONE]
        rows = [sp.Mul(each, _ONE, evaluate=False) if each.is_number else each for each in expressions]
        self._tape = Tape(rows, columns, ())
        self._result_rows = np.array(self._tape.result_rows, np.intp)
        self._buffers = lru_cache(_KEPT_BUFFERS)(self._new_buffer)

    def at(self, known: Array) -> Formulas:
        """Fix the `known` columns (known, nodes, windows). The result serves until this is called again."""
        columns, calls, results = self._buffers(known.shape[1:], threading.get_ident())
        states_there = columns[: self._n_states]
        columns[self._n_states : -1] = known

        def formulas(states: Array, out: Array | None = None) -> Array:
            states_there[...] = states
            for call in calls:
                call()
            return results.take(self._result_rows, 0, out, "clip")

        return formulas

    def _new_buffer(self, shape: tuple[int, int], thread: int) -> tuple[Array, list[Callable[[], object]], Array]:
        columns, calls, results = self._tape.bind(shape[0] * shape[1])
        columns[:, -1] = 1.0
        return columns.T.reshape(-1, *shape), calls, results.numpy().T.reshape(-1, *shape)


class SparseProduct:
    """Multiplies by a sparse matrix at each point: every entry, times its source, is added to its target."""

    def __init__(self, sources: Indices, targets: Indices, count: int) -> None:
        entries = len(targets)
        self._sources = sources
        self._count = count
        self._pairs = list(zip(sources.tolist(), targets.tolist(), strict=True))
        self._unreached = np.setdiff1d(np.arange(count), targets)
        sums = sparse.csr_array((np.ones(entries), (targets, np.arange(entries))), (count, entries))
        self._sums = sums.toarray() if count * entries <= _DENSE_SUM else sums

    def __call__(self, entries: Array, factors: Array, out: Array | None = None) -> Array:
        """From `entries` and `factors` (sources, nodes, windows) to (targets, nodes, windows)."""
        points = factors[0].size
        out = np.empty((self._count, *factors.shape[1:])) if out is None else out
        if points < _MANY_POINTS:
            products = entries * factors.take(self._sources, 0)
            out[...] = (self._sums @ products.reshape(len(products), points)).reshape(out.shape)
            return out
        out[self._unreached] = 0.0
        begun = set()
        for entry, (source, target) in zip(entries, self._pairs, strict=True):
            if target in begun:
                out[target] += entry * factors[source]
            else:
                np.multiply(entry, factors[source], out[target])
                begun.add(target)
        return out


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
        self.rows, self.columns = np.array(list(entries), np.int64).reshape(-1, 2).T
        self._program = Program(model, list(entries.values()))
        self.times = SparseProduct(self.columns, self.rows, len(rates))
        self.transposed_times = SparseProduct(self.rows, self.columns, len(symbols))

    def entries(self, states: Array, known: Array) -> Array:
        """Evaluate the entries, (entries, nodes, windows). Zero times infinity counts as zero, as in x^n log(x)."""
        entries = self._program.at(known)(states)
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
