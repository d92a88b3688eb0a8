"""Formulas for learned terms: sparse regression proposes a few, and an ordinary fit of each decides.

The regression is on the learned function, but in the metric of the data: a term counts by what it would do to the
predictions, to first order. So it needs no derivatives of noisy data, and no measurement of the function's arguments.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import sympy as sp
from scipy import special

from symode.compiler.passes.terms import Layer, with_formulas
from symode.compiler.pipeline import analyse
from symode.compiler.runtime.evaluator import evaluate
from symode.failures import Unsolvable
from symode.options import Options
from symode.system.records import Array, Parameter, System
from symode.training.fit.descent.iterate import Iterate
from symode.training.fit.problem import FitProblem
from symode.training.fit.search.multistart import Search
from symode.training.fit.terms.learning import visited_points
from symode.training.fit.terms.library import INNER, Term, library

# The most terms for each function, and the subsets of each size that the search goes on from.
_MAX_TERMS = 5
_BEAM = 40
# Those that are fitted: at most so many, and with a score within this of the best.
_MAX_FITS = 6
_PROMISING = 25.0
# The charge for a term's rank stands for a prior that falls as the rank to the power of half of this.
_RANK_CHARGE = 3.0
# A formula that mixes powers with other functions is the less simple, and is often only a power series in disguise.
_MIXING_CHARGE = 4.0
# A formula fits as well as the network unless chance would leave it so far behind less often than this.
_REJECTED = 1e-3
# A term is left out if the network cannot represent it to this share, or if so little of it is new to a subset.
_REPRESENTED = 0.02
_NEW = 1e-5

# Positions in the list of all functions' terms, in rising order.
Subset = tuple[int, ...]


class Formulas(NamedTuple):
    """The best formulas by the name of their function, and whether they fit the data as well as the networks do."""

    expressions: Mapping[str, sp.Expr]
    bic: float
    fits: bool


@dataclass(frozen=True)
class _Entry:
    """A term of one function, which has the position `function` and the `formal` arguments."""

    function: int
    formal: tuple[sp.Symbol, ...]
    term: Term


class _Regression:
    """Least squares for the rise in the deviance, if each network were replaced by some of its library's terms."""

    def __init__(self, system: System, optimum: Iterate, layers: Sequence[Layer]) -> None:
        jacobian = optimum.weighted_jacobian
        first = len(optimum.unknowns) - sum(layer.width for layer in layers)
        # The other unknowns are free, and so are projected out.
        others = np.linalg.qr(jacobian[:, :first])[0]
        target = jacobian[:, first:] @ optimum.unknowns[first:] - optimum.squares.residuals
        self.entries: list[_Entry] = []
        columns = []
        points = visited_points(system, optimum.problem, optimum.trajectories, optimum.unknowns)
        for index, (layer, visited) in enumerate(zip(layers, points, strict=True)):
            formal = sp.symbols(f"x:{visited.shape[1]}", cls=sp.Dummy, real=True)
            terms, weights = _as_networks(formal, layer, visited)
            self.entries += [_Entry(index, formal, term) for term in terms]
            columns.append(jacobian[:, first : first + layer.width] @ weights)
            first += layer.width
        # A number for each entry, which those share that differ only in the constant inside their term.
        numbers: dict[sp.Expr, int] = {}
        self._forms = np.array([numbers.setdefault(entry.term.expression, len(numbers)) for entry in self.entries])
        table = np.column_stack([*columns, target])
        table = np.asarray(np.linalg.qr(table - others @ (others.T @ table), "r"))
        self._columns = table[:, :-1]
        self._target = table[:, -1]
        # Beyond the BIC, a term is charged for being picked out of many, and the more the further down its library.
        constants = np.array([entry.term.constants for entry in self.entries])
        ranks = np.concatenate([np.arange(column.shape[1]) for column in columns])
        self.charges = constants * np.log(len(optimum.problem.observed)) + _RANK_CHARGE * np.log(ranks + 2)

    def best_subsets(self, max_size: int) -> list[Subset]:
        """Grow subsets one term at a time, from the best few of each size. Return the promising ones, best first."""
        scores: dict[Subset, float] = {(): float(self._target @ self._target)}
        beam: list[Subset] = [()]
        for _ in range(max_size):
            grown = {}
            for subset in beam:
                with_each = self._scores_with_each(subset)
                order = with_each.argsort()
                for index in order[np.unique(self._forms[order], return_index=True)[1]].tolist():
                    if np.isfinite(with_each[index]):
                        grown[tuple(sorted((*subset, index)))] = float(with_each[index])
            # Of those that differ only in the constants inside their terms, the best will do.
            by_form = {self._form(subset): subset for subset in sorted(grown, key=grown.__getitem__, reverse=True)}
            beam = sorted(by_form.values(), key=grown.__getitem__)[:_BEAM]
            scores |= {subset: grown[subset] for subset in beam}
        ranked = sorted(scores, key=scores.__getitem__)[:_MAX_FITS]
        return [subset for subset in ranked if scores[subset] < scores[ranked[0]] + _PROMISING]

    def coefficients(self, subset: Subset) -> Array:
        sizes = np.linalg.norm(self._columns[:, subset], axis=0)
        return np.asarray(np.linalg.lstsq(self._columns[:, subset] / sizes, self._target)[0] / sizes)

    def _form(self, subset: Subset) -> frozenset[int]:
        return frozenset(self._forms[list(subset)].tolist())

    def _scores_with_each(self, subset: Subset) -> Array:
        """Return the sum of squares plus the charges, for the subset with each further term, (entries,)."""
        basis = np.linalg.qr(self._columns[:, subset])[0]
        left = self._target - basis @ (basis.T @ self._target)
        new = self._columns - basis @ (basis.T @ self._columns)
        norms = np.linalg.norm(new, axis=0)
        scores = left @ left - (left @ new / norms) ** 2 + self.charges + self.charges[list(subset)].sum()
        is_repeat = np.isin(self._forms, self._forms[list(subset)])
        return np.where((norms > _NEW * np.linalg.norm(self._columns, axis=0)) & ~is_repeat, scores, np.inf)


def _as_networks(formal: Sequence[sp.Symbol], layer: Layer, visited: Array) -> tuple[list[Term], Array]:
    """List a function's terms, with the weights (weights, terms) that make its network equal to each."""
    terms = library(formal, np.column_stack([visited.min(0), visited.max(0)]))
    columns = dict(zip(formal, visited.T, strict=True))
    values = np.empty((len(visited), len(terms)))
    for index, term in enumerate(terms):
        values[:, index] = evaluate([term.expression], columns | {INNER: np.full(len(visited), term.inner or 0.0)})[
            :, 0
        ]
    features = layer.features(visited)
    sizes = np.linalg.norm(features, axis=0)
    weights = (
        np.linalg.lstsq(features / sizes, np.nan_to_num(values, posinf=0, neginf=0), rcond=1e-8)[0] / sizes[:, None]
    )
    kept = np.linalg.norm(features @ weights - values, axis=0) < _REPRESENTED * np.linalg.norm(values, axis=0)
    return [term for term, keep in zip(terms, kept, strict=True) if keep], weights[:, kept]


def _fitted(
    system: System, learned: Iterate, entries: Sequence[_Entry], coefficients: Array, options: Options
) -> tuple[Iterate, dict[str, sp.Expr]] | None:
    """Fit the model with these terms in place of its unknown functions. Return None if that finds no optimum."""
    constants: list[Parameter] = []
    bodies = [sp.S.Zero] * len(system.unknown_terms)
    formals = [sp.symbols(f"x:{len(term.arguments)}", cls=sp.Dummy, real=True) for term in system.unknown_terms]
    for entry, coefficient in zip(entries, coefficients.tolist(), strict=True):
        own = []
        for start in (coefficient, entry.term.inner)[: entry.term.constants]:
            own.append(sp.Symbol(f"[constant {len(constants)}]", real=True))
            constants.append(Parameter(own[-1], system.unknown_terms[entry.function].place, start))
        renamed = dict(zip(entry.formal, formals[entry.function], strict=True)) | {INNER: own[-1]}
        bodies[entry.function] += own[0] * entry.term.expression.xreplace(renamed)
    functions = [sp.Lambda(formal, body) for formal, body in zip(formals, bodies, strict=True)]

    before = learned.problem
    problem = FitProblem.of(
        analyse(with_formulas(system, functions, constants)), before.budget, before.tol, options.noise
    )
    kept = len(problem.unknowns) - len(constants)
    start = np.append(learned.unknowns[:kept], [constant.start for constant in constants])
    if not len(start):
        return None
    best = Search(problem, replace(options, starts=1), start).run().best
    if best is None or best.pattern.is_poor:
        # Shooting can run out of phase, where the penalty method does not.
        best = Search(problem, replace(options, starts=2), start).run().best
    if best is None or not best.is_optimum:
        return None
    values = {constant.symbol: value for constant, value in zip(constants, best.unknowns[kept:].tolist(), strict=True)}
    pairs = zip(system.unknown_terms, functions, strict=True)
    return best, {str(term.function): function(*term.arguments).xreplace(values) for term, function in pairs}


def _mixes_kinds(entries: Sequence[_Entry]) -> bool:
    """Say whether an argument stands both in a power and in another kind of term, as in x - sin(x)."""
    by_kind: tuple[set[sp.Symbol], set[sp.Symbol]] = set(), set()
    for entry in entries:
        expression = entry.term.expression
        by_kind[bool(expression.is_polynomial(*entry.formal))].update(expression.free_symbols - {INNER})
    return not by_kind[0].isdisjoint(by_kind[1])


def find_formulas(
    system: System, learned: Iterate, layers: Sequence[Layer], freedom: float, options: Options
) -> Formulas | None:
    """Find formulas for all unknown functions of `system` together, or None if none could be fitted.

    `learned` is the optimum with the `layers` in their place, which has `freedom` degrees of freedom left.
    """
    regression = _Regression(system, learned, layers)
    observations = len(learned.problem.observed)
    found = []
    for subset in regression.best_subsets(_MAX_TERMS * len(layers)):
        entries = [regression.entries[index] for index in subset]
        try:
            fitted = _fitted(system, learned, entries, regression.coefficients(subset), options)
        except Unsolvable:
            fitted = None
        learned.problem.check_budget()
        if fitted is not None:
            best, expressions = fitted
            objective = best.problem.objective
            rise = best.ranking - learned.ranking
            # A likelihood-ratio test, as if the network held the formula.
            spare = max(observations - freedom - len(best.unknowns), 1.0)
            fits = bool(rise < special.chdtri(spare, _REJECTED))
            bic = 2 * objective.nll(best.outputs) + np.log(observations) * (len(best.unknowns) + objective.level_count)
            charge = regression.charges[list(subset)].sum() + _MIXING_CHARGE * _mixes_kinds(entries)
            found.append((not fits, rise + charge, Formulas(expressions, bic, fits)))
    return min(found, key=lambda own: own[:2])[2] if found else None
