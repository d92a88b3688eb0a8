"""Index reduction: differentiate equations until they determine the highest derivative of every variable.

The offsets are those of Pryce's signature method (BIT 41, 2001), found by Pantelides' augmenting paths. Where the
system Jacobian is singular although its pattern is not, equations are first recombined, as in the linear-combination
method of Tan, Nedialkov and Pryce.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sympy as sp

from symode.compiler.analysis.elimination import RowSpace, augment
from symode.compiler.analysis.probes import concrete, random_points
from symode.compiler.model import Model, Switch
from symode.compiler.runtime.evaluator import Evaluator
from symode.errors import ProblemError
from symode.system.calculus import split_jet, time_derivative
from symode.system.records import System, jet
from symode.system.templates import templated

MAX_INDEX = 3
# Jets are shrunk by these factors in the test for a singular Jacobian: one steep exponential can swamp the rest.
_PROBE_SCALES = (1.0, 1.0, 0.1, 1e-2, 1e-4, 1e-6)


@dataclass(frozen=True)
class _Offsets:
    # How often each equation is differentiated, and the order that each variable then has.
    counts: list[int]
    orders: list[int]
    # Whether some equation holds more than one highest derivative.
    coupled: bool


def reduce_index(system: System, equations: Sequence[sp.Expr], switches: tuple[Switch, ...]) -> Model:
    """Make a model, still without conditions, of the system's smoothed `equations`."""
    equations = list(equations)
    # Each recombination lowers the number of degrees of freedom, which bounds the number of rounds.
    for _ in range(sum(system.orders) + 1):
        offsets = _offsets(system, equations)
        derivatives = [_derivatives(system, i, equations[i], count) for i, count in enumerate(offsets.counts)]
        model = Model(
            system,
            orders=tuple(offsets.orders),
            equations=tuple(each[-1] for each in derivatives),
            constraints=tuple(lower for each in derivatives for lower in each[:-1]),
            switches=switches,
            origin=None,
            conditions=(),
            surplus=(),
            differentiations=tuple(offsets.counts),
        )
        dependence = _dependence(model) if offsets.coupled else None
        if dependence is None:
            return model
        least = min(offsets.counts[i] for i in dependence)
        replaced = max(i for i in dependence if offsets.counts[i] == least)
        leading = {jet(name, d - least) for name, d in zip(system.variables, model.orders, strict=True) if d >= least}
        terms = [weight * derivatives[i][offsets.counts[i] - least] for i, weight in dependence.items()]
        # The leading derivatives cancel, though SymPy may not see it.
        combined = sp.Add(*terms).xreplace(dict.fromkeys(leading, sp.S.Zero))
        if combined.has(sp.nan, sp.zoo) or any(weight.free_symbols & leading for weight in dependence.values()):
            break
        equations[replaced] = combined
    raise ProblemError(
        "this equation is not independent of the others, so they do not determine every variable.",
        system.equations[replaced].place,
    )


def signature(system: System, equations: Sequence[sp.Expr]) -> list[dict[int, int]]:
    """Return for each equation the order to which it holds each of its variables."""
    position = {name: j for j, name in enumerate(system.variables)}
    jets = (map(split_jet, symbols) for symbols in templated(equations).symbols())
    return [dict(sorted((position[name], order) for name, order in row if name in position)) for row in jets]


def match_highest(model: Model) -> dict[int, int]:
    """Match each variable with an equation that can be solved for its highest derivative."""
    held = [[j for j, k in row.items() if k == model.orders[j]] for row in signature(model.system, model.equations)]
    owners: dict[int, int] = {}
    for i in range(len(held)):
        augment(i, held.__getitem__, owners)
    return owners


def _offsets(system: System, equations: Sequence[sp.Expr]) -> _Offsets:
    """Differentiate the equations that compete for too few highest derivatives, until each has its own."""
    sigma = signature(system, equations)
    counts = [0] * len(sigma)
    orders = list(system.orders)

    def leading(i: int) -> list[int]:
        return [j for j, order in sigma[i].items() if order + counts[i] == orders[j]]

    # The common case: each equation holds one highest derivative, and no two the same.
    sole = {held[0] for held in map(leading, range(len(sigma))) if len(held) == 1}
    if len(sole) == len(sigma):
        return _Offsets(counts, orders, coupled=False)
    _require_transversal(system, sigma)
    owners: dict[int, int] = {}
    for i in range(len(sigma)):
        while (contested := augment(i, leading, owners)) is not None:
            counts[i] += 1
            for j in contested:
                orders[j] += 1
                counts[owners[j]] += 1
    index = max(counts) + (0 in orders)
    if index > MAX_INDEX:
        raise ProblemError(
            f"this equation gives the system an index of {index}, and the limit is {MAX_INDEX}. "
            "Replace it by its derivative, and give its value at the start as a condition.",
            system.equations[counts.index(max(counts))].place,
        )
    return _Offsets(counts, orders, coupled=any(len(leading(i)) > 1 for i in range(len(sigma))))


def _require_transversal(system: System, sigma: list[dict[int, int]]) -> None:
    owners: dict[int, int] = {}
    spare = [i for i in range(len(sigma)) if augment(i, sigma.__getitem__, owners) is not None]
    if spare:
        left = ", ".join(f"'{name}'" for j, name in enumerate(system.variables) if j not in owners)
        raise ProblemError(
            f"this equation only repeats or contradicts what others determine, and no equation is left for {left}.",
            system.equations[spare[0]].place,
        )


def _derivatives(system: System, position: int, equation: sp.Expr, count: int) -> list[sp.Expr]:
    """Return an equation and its first `count` derivatives."""
    found = [equation]
    try:
        for _ in range(count):
            found.append(time_derivative(found[-1], system))
    except ProblemError as obstacle:
        message = f"solving the system takes the derivative of this equation, but {obstacle.message}"
        raise ProblemError(message, system.equations[position].place) from None
    return found


def _dependence(model: Model) -> dict[int, sp.Expr] | None:
    """Find weights, by equation, that cancel all highest derivatives; None if the system Jacobian is regular."""
    count = len(model.states)
    size = len(model.highest)
    columns = model.highest + model.states + model.columns[count + size :]
    equations = Evaluator(concrete(model.equations, model.system), columns, size)
    found = None
    for point, scale in zip(random_points(model, len(_PROBE_SCALES)), _PROBE_SCALES, strict=True):
        point[: count + size] = scale * np.roll(point[: count + size], size)
        rows = equations.rows(point)
        if not all(np.isfinite(entry) for row in rows for entry in row.values()):
            continue
        space: RowSpace[int] = RowSpace()
        dependent = next((i for i, row in enumerate(rows) if not space.add(row)), None)
        if dependent is None:
            return None
        # A point at which the true dependence comes first gives the latest dependent row.
        if found is None or dependent > found[0]:
            found = (dependent, space.sources(rows[dependent]), rows)
    if found is None:
        return None

    dependent, sources, rows = found
    space = RowSpace()
    for i in sources:
        space.add(rows[i])
    block = sp.Matrix([[equations.partials.get((i, j), 0) for i in (*sources, dependent)] for j in space.pivots])
    weights = block[:, :-1].LUsolve(-block[:, -1]) if sources else ()
    return dict(zip(sources, weights, strict=True)) | {dependent: sp.S.One}
