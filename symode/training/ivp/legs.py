"""One march from the origin toward an end of the span, with the estimate of its error kept up as it goes."""

import math
import time
from dataclasses import dataclass, replace

from symode import failures
from symode.failures import Failure, Unsolvable
from symode.system.records import Array
from symode.training.collocation.estimate import ErrorEstimate
from symode.training.collocation.global_error import DelayEstimator, MarchingEstimator
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.scheme import Scheme
from symode.training.collocation.stability import UnresolvedModes, longest_window
from symode.training.ivp.controller import Accuracy
from symode.training.ivp.marching import March
from symode.training.ivp.warm_start import EarlierMarch
from symode.training.outcome import Budget, Firing

# A solution is lost once its error is this many times its largest output.
_LOST = 10.0
# It has run away once it has grown by this factor with an error above its size.
_RUNAWAY = 1e3
# The estimate is brought up to date after windows with about this many numbers in their Jacobians, within limits.
_PIECE_NUMBERS = 300_000
_SHORTEST_PIECE = 8
_LONGEST_PIECE = 128
# A row of a sparse Jacobian counts as this many numbers.
_SPARSE_ROW = 24
# With delays it waits for this many windows, or for as many as the delays reach back over.
_DELAYED_PIECE = 200
# The time for such an estimate is set aside with this margin.
_TIME_MARGIN = 1.5
# The most windows, and the most weights in them (8 bytes each, a few times over).
MOST_WINDOWS = 200_000
_MOST_WEIGHTS = 50_000_000
# The march gives up at this share of the limit if, at its pace, it would pass the limit by the inverse.
_HOPELESS = 0.05


@dataclass(frozen=True)
class Leg:
    """A marched curve. Its estimate covers all windows, or else those up to where the solution was lost."""

    piecewise: PiecewiseSolution
    estimate: ErrorEstimate
    # What a later march can start from.
    marched: EarlierMarch
    failure: Failure | None = None
    # Whether the windows were too long for a mode that grew.
    unresolved_growth: bool = False
    # What can correct the curve; None with delays.
    estimator: MarchingEstimator | None = None
    firings: tuple[Firing, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def fully_estimated(self) -> bool:
        return len(self.estimate.times) == len(self.piecewise.states)


def _piece_size(scheme: Scheme) -> int:
    numbers = scheme.n_rates * (scheme.n_rates if scheme.dense else _SPARSE_ROW)
    return max(_SHORTEST_PIECE, min(_LONGEST_PIECE, _PIECE_NUMBERS // numbers))


class _PiecewiseTracker:
    """Keeps up the estimate of a march without delays, by adding the new windows to it."""

    def __init__(self, march: March, budget: Budget) -> None:
        self.march = march
        self.budget = budget
        self.modes = UnresolvedModes(march.scheme)
        self.estimator: MarchingEstimator | None = MarchingEstimator(march.scheme, march.parameters, self.modes)
        self.parts: list[ErrorEstimate] = []
        # The count of windows that the parts cover.
        self.estimated = 0
        self._piece_size = _piece_size(march.scheme)

    def is_due(self) -> bool:
        return len(self.march.states) - self.estimated >= self._piece_size

    def is_out_of_time(self) -> bool:
        """Say whether no later estimate could be finished within the budget."""
        return False

    def update(self) -> None:
        assert self.estimator is not None
        self.parts.append(self.estimator.feed(self.march.piecewise(max(0, self.estimated - 1))))
        self.estimated = len(self.march.states)


class _DelayTracker(_PiecewiseTracker):
    """With delays, each piece repeats the windows that they reach. Those may be all, so time must be set aside."""

    def __init__(self, march: March, budget: Budget) -> None:
        super().__init__(march, budget)
        self.estimator = None
        self._delay_estimator = DelayEstimator(march.scheme, march.parameters, self.modes)
        # The window with which the next piece begins.
        self._first = 0
        self._started = time.perf_counter()
        self._seconds_per_window: float | None = None

    def is_due(self) -> bool:
        return len(self.march.states) - self.estimated >= max(_DELAYED_PIECE, self.estimated - self._first)

    def is_out_of_time(self) -> bool:
        if self._seconds_per_window is None:
            # An estimate takes less time than the march that it covers.
            return not self.budget.affords((time.perf_counter() - self._started) / 2)
        windows = len(self.march.states) - self._first
        return not self.budget.affords(_TIME_MARGIN * self._seconds_per_window * windows)

    def update(self) -> None:
        march = self.march
        started = time.perf_counter()
        self.parts.append(self._delay_estimator.feed(march.piecewise(self._first), self.estimated - self._first))
        self.estimated = len(march.states)
        self._seconds_per_window = (time.perf_counter() - started) / (self.estimated - self._first)
        self._first = march.stepper.first_reached(march.edges[-2])


def march_leg(
    scheme: Scheme,
    parameters: Array,
    start: Array,
    end: float,
    accuracy: Accuracy,
    budget: Budget,
    persist: bool,
    earlier: EarlierMarch | None = None,
) -> Leg:
    """March from the jets `start` at the origin toward `end`. Raises Unsolvable if not even one window can be had.

    A march ends where its solution is lost. With `persist` it goes on without an estimate, as long as the curve stays
    bounded and its pace would reach the end within the limit of windows: a chaotic problem still gets its curve.
    """
    origin = scheme.model.origin
    assert origin is not None
    march = March(scheme, parameters, start, (origin, end), accuracy, earlier)
    tracker = (_DelayTracker if scheme.model.system.lags else _PiecewiseTracker)(march, budget)
    most_windows = min(MOST_WINDOWS, _MOST_WEIGHTS // scheme.n_weights)
    lost = False
    # The largest output at the time when the error passed it.
    peak_when_passed = math.inf

    for _ in march.windows(budget):
        if march.time == march.end or not march.states:
            continue
        if accuracy.cautious:
            signed_length = math.copysign(min(march.length, abs(end - origin)), end - origin)
            march.length = min(march.length, 0.9 * longest_window(scheme, march.last_columns, signed_length))
        if not lost and tracker.is_out_of_time():
            march.failure = failures.OUT_OF_TIME.format(seconds=budget.seconds)
            break

        count = len(march.states)
        done = (march.time - origin) / (end - origin)
        peak = march.controller.peaks.max() if lost or tracker.is_due() else 0.0
        if not lost and tracker.is_due():
            tracker.update()
            error = tracker.parts[-1].errors.max()
            lost = not error <= _LOST * peak
            peak_when_passed = math.inf if error <= peak else min(peak_when_passed, peak)
        elif not lost:
            continue
        budget.progress(f"training, {count:,} windows", done)
        hopeless = count > _HOPELESS * most_windows and count * _HOPELESS > most_windows * done
        out_of_windows = count > most_windows * (done if lost else 1.0) or hopeless
        if out_of_windows and not lost:
            march.failure = failures.TOO_MANY_WINDOWS.format(limit=most_windows)
            break
        if out_of_windows or peak > _RUNAWAY * peak_when_passed or (lost and not persist):
            march.failure = failures.SENSITIVE
            break

    if not march.states:
        assert march.failure is not None
        raise Unsolvable(march.failure)
    if not lost and tracker.estimated < len(march.states):
        tracker.update()
    piecewise = march.piecewise()
    return Leg(
        piecewise,
        ErrorEstimate.join(tracker.parts),
        EarlierMarch(piecewise, march.first_peaks),
        march.failure or (failures.SENSITIVE if lost else None),
        tracker.modes.grew,
        tracker.estimator,
        tuple(march.firings),
        tuple(march.notes),
    )


def corrected_leg(scheme: Scheme, parameters: Array, leg: Leg) -> Leg:
    """Take the estimate's own step (defect correction), which about squares the error, and estimate anew."""
    assert leg.estimator is not None
    piecewise = leg.estimator.corrected()
    estimator = MarchingEstimator(scheme, parameters)
    size = _piece_size(scheme)
    firsts = range(0, len(piecewise.states), size)
    parts = [estimator.feed(piecewise.part(max(0, first - 1), first + size)) for first in firsts]
    return replace(leg, piecewise=piecewise, estimate=ErrorEstimate.join(parts), estimator=estimator)
