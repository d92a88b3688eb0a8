"""The march of an initial-value problem: one window after another, each as long as its accuracy allows.

`March` joins four parts. The `Stepper` trains and keeps the windows, the `StepController` chooses their lengths, the
`EventLocator` (among the `AcceptanceChecks`) finds where one must be cut, and `Transitions` acts on what happens there.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from symode import failures
from symode.compiler.runtime.dynamics import dynamics_of
from symode.failures import Failure, Unsolvable
from symode.system.records import Array
from symode.training.arrays import EPS
from symode.training.collocation.piecewise import PiecewiseSolution
from symode.training.collocation.scheme import Scheme
from symode.training.collocation.stability import fastest_rate
from symode.training.collocation.window import Window
from symode.training.events.approach import Approach
from symode.training.events.breakpoints import Breakpoints
from symode.training.events.delays import LaggedTimes, Return
from symode.training.events.features import AT_END
from symode.training.events.guards import PRECISION
from symode.training.events.locator import TOGETHER, Crossing
from symode.training.events.rhythm import Rhythm
from symode.training.events.timetable import Timetable, edges_of_short_pulses
from symode.training.events.timing import front_length
from symode.training.events.transitions import Transitions
from symode.training.events.triggers import AT_LEVEL
from symode.training.ivp import causes
from symode.training.ivp.acceptance import REJECTED, Acceptance, AcceptanceChecks
from symode.training.ivp.branch import Branch
from symode.training.ivp.conservation import Conservation
from symode.training.ivp.controller import Accuracy, StepController
from symode.training.ivp.shortest import ShortestWindow
from symode.training.ivp.stepper import Step, Stepper
from symode.training.ivp.warm_start import EarlierMarch, Retracer
from symode.training.outcome import Budget

# The first window spans this many radians of the fastest mode for each node.
_FIRST_RADIANS = 0.18
# A window's training ends this far inside its allowed error, and further in a long march: what is left adds up.
_TRAINING_SHARE = 0.3
_LEAST_SHARE = 1e-3
_SHORT_MARCH = 8
# A window is cut at a crossing at most this often, and until the crossing is this share of the tolerance from its end.
_CUTS = 4
_CROSSING_SHARE = 0.01
# The misses of many crossings add up, so up to this many cuts try for a smaller one.
_SHARPENING_CUTS = 2
# A miss by this share of the time is rounding. A forecast from earlier crossings would use up all that it is allowed.
_TIME_ROUNDING = 8 * EPS
_FORECAST_ROUNDING = 1.5 * EPS
# After this many rejections in a row, the rounding noise is measured; after this many, training is damped.
_REJECTIONS_FOR_NOISE = 2
_REJECTIONS_FOR_DAMPING = 4
# Noise just below the tolerance causes no rejection but keeps windows short, so it is measured this often too.
_NOISE_CHECK = 24
# A rejected window with a local error below this is a good guess for a shorter one.
_USABLE = 0.01
# A window that looks back into itself costs about this many that do not.
_PAST_DELAY = 3.0
# A window goes this share of the way to where a delay turns negative.
_APPROACH = 0.9
# A window is stretched by up to this factor to reach a breakpoint.
_STRETCH = 1.05
# After a crossing, a window may be this many times the last gap, so that it still shows a much shorter next one.
_GAPS_PER_WINDOW = 100.0
# An earlier window is a guess for one whose length differs by up to this share.
_ALIKE = 0.1
# Two roots that a window of this share of the span cannot tell apart do meet.
_ROOTS_CROSS = 1e-10
# The cause of a stall is sought this many of the shortest windows ahead.
_LOOK_AHEAD = 1e3
# A run of short windows that is longer than this is no front, and the march pauses in it.
_LONGEST_FRONT = 1000


class _Trial(NamedTuple):
    """A trained window that has yet to be accepted."""

    step: Step
    # Its columns (nodes, columns); None if training failed.
    x: Array | None
    # Its local error over what is allowed.
    error_ratio: float = math.inf
    acceptance: Acceptance = REJECTED
    # Where a varying delay brings back a discontinuity that needs an edge.
    returning: Return | None = None


class March:
    """A march from the jets `start` over a `span`, which may run backward in time.

    Attributes:
        length: The length to try for the next window.
        end: Where the march is to end; a `stop` event brings it forward.
        failure: Why it ended early, if it did.
        firings: The events that have fired.
        notes: Remarks for the user.
        first_peaks: (outputs,) The largest magnitudes that were known once the first window was accepted.
    """

    def __init__(
        self,
        scheme: Scheme,
        parameters: Array,
        start: Array,
        span: tuple[float, float],
        accuracy: Accuracy,
        earlier: EarlierMarch | None = None,
    ) -> None:
        """The windows of an `earlier` march over the same span are tried first."""
        origin, self.end = span
        self.scheme = scheme
        self.parameters = parameters
        self.accuracy = accuracy
        self.failure: Failure | None = None

        self.breakpoints = Breakpoints(scheme.model, parameters, origin, self.end)
        for time in edges_of_short_pulses(scheme.model, parameters):
            self.breakpoints.add(time)
        has_timetable = scheme.model.switches and origin < self.end
        self.timetable = Timetable(scheme.model, parameters, self.end) if has_timetable else None
        self.stepper = Stepper(scheme, parameters, start, origin, self.breakpoints.delays)
        self.rhythm = Rhythm(self.stepper)
        self.controller = StepController(scheme, accuracy, start)
        self.retracer = None
        if earlier is not None:
            self.retracer = Retracer(earlier.piecewise, self.stepper)
            self.controller.raise_peaks(earlier.first_peaks)
        self.first_peaks = self.controller.peaks
        self.transitions = Transitions(self.stepper, accuracy.tolerance, self._train_instant)
        self.checks = AcceptanceChecks(scheme, accuracy, self.transitions.locator, self.breakpoints.delays)
        self.approach = Approach(scheme, self.transitions.guards, accuracy.tolerance, origin)
        self.shortest = ShortestWindow(self.stepper, abs(self.end - origin))
        self.branch = Branch(scheme, accuracy)
        self.conservation = Conservation(scheme, accuracy.tolerance)
        self.conservation.rebase(self.last_columns)
        self._follows_guards = bool(self.approach.followed)
        self._can_slide = bool(scheme.model.slides)

        self.edges = self.stepper.edges
        self.states = self.stepper.states
        self.firings = self.transitions.firings
        self.notes = [
            f"the trigger in {scheme.model.system.events[event].place} is already true at the start, so its event "
            "fires only once it has been false."
            for event in self.transitions.triggers.true_at_start
        ]

        self.length = abs(self.end - origin)
        radians = fastest_rate(scheme, self.last_columns) * self.length
        if radians:
            self.length *= min(1.0, _FIRST_RADIANS * scheme.n_nodes / radians)

    @property
    def time(self) -> float:
        """How far the march has come."""
        return self.stepper.time

    @property
    def last_columns(self) -> Array:
        """The columns (1, columns) at `time`."""
        return self.stepper.last_columns

    def piecewise(self, first: int = 0) -> PiecewiseSolution:
        """Return the accepted windows from `first` on."""
        return self.stepper.piecewise(first)

    def windows(self, budget: Budget) -> Iterator[None]:
        """March, and pause after each window. A front is passed in one go, since it is judged as a whole."""
        paused_at = 0
        try:
            self._transition()
            while self.time != self.end:
                if failure := budget.spent():
                    raise Unsolvable(failure)
                step = self._advance()
                on_front = abs(step.length) < front_length(self.scheme, step.end)
                if not on_front or len(self.states) > paused_at + _LONGEST_FRONT:
                    paused_at = len(self.states)
                    yield
            self.transitions.close()
        except Unsolvable as error:
            self.failure = error.failure

    def _advance(self) -> Step:
        """Add one window and act on what happens at its end, or act on a crossing at the present time."""
        stop = self._next_stop()
        aim, step, guess = self._first_try(stop)
        tangency = None
        time_error = 0.0
        rejections = cuts = returns = 0
        while True:
            trial = self._attempt(step, guess, rejections, cuts, may_cut=returns < _CUTS)
            x, (sound, cut, report) = trial.x, trial.acceptance
            shortened = cuts + returns > 0 or step.end in (aim, stop)
            if trial.returning is not None and trial.returning.position < 1:
                step = self.stepper.step_of(step.length * (trial.returning.position + 1) / 2)
                returns += 1
            elif x is None or not sound or (cut is not None and cuts > 2 * _CUTS):
                step = self._after_rejection(trial, stop, rejections)
                tangency, time_error = None, 0.0
                rejections += 1
                cuts = min(cuts, _CUTS)
                returns = 0
            elif cut is None:
                self._accept(trial, x, rejections, shortened)
                # A window that was cut at a flat tangency no longer shows the guard leaving its level.
                self._transition(tangency, time_error=time_error)
                return step
            elif report is None or report.crossing is None:
                # A pulse gets an edge of its own.
                step = self.stepper.step_of(step.length * (cut + 1) / 2)
                tangency, time_error = None, 0.0
                stop = step.end
                self.breakpoints.add(stop)
                self.length = abs(step.length)
                cuts += 1
            else:
                to_crossing = self.stepper.step_of(step.length * (cut + 1) / 2)
                if not to_crossing.length:
                    self._transition(report.crossing, self._drift(x, 0.0))
                    return step
                miss = abs(cut - 1)
                time_error = report.crossing.error * abs(step.length) / 2
                arrived = to_crossing == step or miss < self._allowed_miss(step, cuts)
                by_state = self._is_timed_by_state(report.crossing)
                rounding = (_FORECAST_ROUNDING if by_state and not cuts else _TIME_ROUNDING) * abs(step.end)
                arrived |= abs(to_crossing.length - step.length) < rounding and miss < _CROSSING_SHARE**3
                if arrived or cuts >= _CUTS or (cut > 1 and step.end == stop):
                    self._accept(trial, x, rejections, shortened)
                    if arrived and by_state:
                        self.rhythm.record(step.length - to_crossing.length)
                    # A crossing just beyond the end is left for the next window to find.
                    self._transition(report.crossing if arrived or cut < 1 else None, self._drift(x, miss), time_error)
                    return step
                past_stop = (to_crossing.end - stop) * step.length > 0
                tangency = report.crossing if time_error and not past_stop else None
                step = self.stepper.step_to(stop) if past_stop else to_crossing
                cuts += 1
            guess = None
            if x is not None and trial.error_ratio * self.accuracy.tolerance < _USABLE:
                guess = self.stepper.shortened(x, trial.step, step)

    # Choosing a step.

    def _next_stop(self) -> float:
        """Return the time that the next window must not pass."""
        stop = self.breakpoints.following(self.time)
        return min(stop, self.approach.next_time(self.time)) if self.approach.arrivals else stop

    def _first_try(self, stop: float) -> tuple[float, Step, Array | None]:
        """Return the time to aim at, the step toward it, and a guess of its jets (nodes, jets) if there is one."""
        proposal = self.retracer.proposal() if self.retracer else None
        if proposal:
            self.length = proposal.length
        aim = self.rhythm.aim(self.timetable.aim(self.time, stop, self.length) if self.timetable else stop)
        step = self._step_toward(aim)
        guess = self.rhythm.guess(step)
        if guess is None and proposal and math.isclose(abs(step.length), self.length, rel_tol=_ALIKE):
            guess = proposal.jets
        return aim, step, guess

    def _step_toward(self, stop: float) -> Step:
        """Return the next step. Two that reach the stop share the way, so that no sliver is left."""
        length = max(self.length, self.shortest.length)
        remaining = abs(stop - self.time)
        if self.breakpoints.delays and 1 < length / min(self.breakpoints.delays) < _PAST_DELAY:
            length = min(self.breakpoints.delays)
        if remaining <= _STRETCH * length:
            return self.stepper.step_to(stop)
        return self.stepper.step_of(self.breakpoints.sign * min(length, remaining / 2))

    def _allowed_miss(self, step: Step, cuts: int) -> float:
        """Return how far in s a crossing may be from the end of a window, for it to be taken there."""
        allowed = _CROSSING_SHARE * self.accuracy.tolerance
        if cuts >= _SHARPENING_CUTS:
            return allowed
        # In time, a miss is weighed against the gap since the last crossing, and that gap's share of the span.
        gap = step.end - self.rhythm.latest
        share = abs(gap / step.length * gap / (self.end - self.edges[0]))
        return min(max(share * allowed, PRECISION), allowed)

    def _is_timed_by_state(self, crossing: Crossing) -> bool:
        uses = self.scheme.lowered.guard_uses
        return crossing.timer is not None and bool(uses[crossing.timer, : self.scheme.model.layout.lags.stop].any())

    def _after_rejection(self, trial: _Trial, stop: float, rejections: int) -> Step:
        """Return a shorter step. Raises Unsolvable if there is none."""
        if self.shortest.is_minimal(trial.step) and not self.shortest.go_below():
            raise Unsolvable(self._stalled(trial.x))
        error_ratio = trial.error_ratio if trial.error_ratio > 1 else math.inf
        self.length = abs(trial.step.length) * self.controller.shrinkage(error_ratio, rejections + 1)
        return self._step_toward(stop)

    # Training and judging a window.

    def _train(self, window: Window, guess: Array | None = None, damped: bool = False) -> Array | None:
        """Solve a window from the jets `guess`, or else from the last ones. Returns its columns, or None."""
        start = self.last_columns[:, : self.scheme.n_jets] if guess is None else guess
        share = max(_TRAINING_SHARE / (1 + len(self.states) / _SHORT_MARCH), _LEAST_SHARE)
        floors = self.controller.floors()
        if self._follows_guards:
            outputs = self.scheme.outputs
            to_level = self.approach.floors(self.last_columns) + self.controller.noise / self.accuracy.tolerance
            floors = floors.copy()
            floors[outputs] = np.minimum(floors[outputs], to_level)
        x = window.train(start, floors, max(share * self.accuracy.tolerance, 8 * EPS), damped)
        if self._can_slide and x is not None and (halted := self.transitions.guards.latches.halted(self.stepper.modes)):
            # Without the rounding of the other equations, a variable that is stuck at zero stays exactly so.
            x[:, halted] = 0.0
            return window.holding(x)
        return x

    def _train_instant(self) -> Array | None:
        """Solve for the highest derivatives at the present state, as a window of no length."""
        window = self.stepper.window(self.stepper.step_to(self.time))
        x = self._train(window) if dynamics_of(self.scheme.model).linear else None
        return self._train(window, damped=True) if x is None else x

    def _attempt(self, step: Step, guess: Array | None, rejections: int, cuts: int, may_cut: bool) -> _Trial:
        """Train a window, and judge it by its local error and then by the acceptance checks."""
        window = self.stepper.window(step)
        x = self._train(window, guess, damped=rejections >= _REJECTIONS_FOR_DAMPING and guess is None)
        routine_check = x is not None and len(self.states) % _NOISE_CHECK == _NOISE_CHECK - 1
        if rejections >= _REJECTIONS_FOR_NOISE or routine_check:
            self.controller.set_noise(window.noise(window.holding(self.last_columns) if x is None else x))
        if x is None:
            return _Trial(step, None)

        jets = x[:, : self.scheme.n_jets]
        half_width = step.length / 2
        minimal = self.shortest.is_minimal(step)
        error_ratio = self.controller.excess(jets, half_width)
        returning = None
        if self.breakpoints.varying and not minimal:
            returning = self._returning(step, x, error_ratio, may_cut)
            if returning is not None and returning.position < 1:
                return _Trial(step, x, error_ratio, returning=returning)
        if error_ratio > 1 and not (
            minimal and self.shortest.may_force and self.controller.negligible(jets, half_width)
        ):
            return _Trial(step, x, error_ratio)
        # A window that has been cut ends on a level, and the longer one has shown that the guard gets there.
        if self._follows_guards and (not cuts or rejections) and (not minimal or self.shortest.can_go_below()):
            local_errors = self.scheme.local_errors(jets, half_width) - self.controller.noise
            guard_ratio = self.approach.error_ratio(x, local_errors, step.end, step.length)
            error_ratio = max(error_ratio, guard_ratio)
            if guard_ratio > 1:
                return _Trial(step, x, error_ratio)

        acceptance = self.checks.inspect(
            self.last_columns, x, step.length, minimal, partial(self.stepper.scan, step, x)
        )
        # The highest derivatives may jump at a junction.
        continuous = acceptance.cut != -1 and len(self.states) not in self.stepper.junctions
        if acceptance.sound and continuous and not self._on_branch(x):
            acceptance = REJECTED
        is_final = acceptance.sound and (acceptance.cut is None or acceptance.cut >= AT_END)
        is_joined = continuous and bool(self.states) and self.branch.watched
        if is_final and self.branch.folds(x, self.last_columns if is_joined else x[:0]):
            if abs(step.length) < _ROOTS_CROSS * abs(self.end - self.edges[0]):
                raise Unsolvable(causes.singular(self.scheme, self.time))
            acceptance = REJECTED
        return _Trial(step, x, error_ratio, acceptance, returning)

    def _returning(self, step: Step, x: Array, error_ratio: float, may_cut: bool) -> Return | None:
        """Find where a window must end for its varying delays. Raises Unsolvable where one turns negative."""
        tolerance = self.accuracy.tolerance
        if self.breakpoints.of_state and not error_ratio * tolerance < _USABLE:
            return None
        lagged = LaggedTimes(self.stepper.scan(step, x))
        slack = tolerance * (step.end - self.edges[0])
        ahead = lagged.first_looking_ahead(slack)
        if ahead is not None:
            if step.length * (ahead + 1) <= slack:
                raise Unsolvable(failures.DELAY_LOOKS_AHEAD.format(moment=causes.moment(self.scheme, self.time)))
            return Return(_APPROACH * (ahead + 1) - 1, 0)
        returning = lagged.strongest_return(self.breakpoints, tolerance, error_ratio <= 1)
        return returning if may_cut or (returning and returning.position == 1) else None

    def _on_branch(self, x: Array) -> bool:
        """Return whether a window's highest derivatives continue those of the last."""
        if self.branch.continues(self.last_columns, x):
            return True
        # The last window's end may just be unfinished. At a singular origin there are no values to compare with.
        instant = self._train_instant()
        return not self.states if instant is None else self.branch.continues(instant, x)

    def _accept(self, trial: _Trial, x: Array, rejections: int, shortened: bool) -> None:
        """Append a window and propose the next length. One `shortened` to meet an edge does not hold that back."""
        report = trial.acceptance.guards
        if not self.states:
            self.first_peaks = self.controller.peaks
        self.stepper.append(trial.step, x)
        if trial.returning is not None:
            self.breakpoints.propagate(self.time, trial.returning.passes)
        self.stepper.state = self.conservation.restart(self.last_columns, self.controller.sizes)
        self.transitions.advance(report)
        if self._follows_guards and trial.acceptance.cut is None:
            self.approach.observe(x, trial.step, self.shortest.resolution)
        unresolved = report is not None and not report.resolved
        if not self.shortest.allows_more_after(trial.step, forced=trial.error_ratio > 1, unresolved=unresolved):
            raise Unsolvable(self._stalled(x))

        growth = self.controller.growth(trial.error_ratio, abs(trial.step.length))
        proposal = abs(trial.step.length) * (min(growth, 1.0) if rejections > 1 else growth)
        self.length = max(proposal, self.length) if shortened and growth > 1 else proposal

    # Between windows.

    def _drift(self, x: Array, miss: float) -> Array:
        """Return how far the columns move within the uncertainty of a crossing, `miss` in s from the window's end."""
        nodes = self.scheme.basis.nodes
        uncertainty = max(4 * miss, TOGETHER)
        return np.asarray((x[-1] - x[-2]) * (uncertainty / (nodes[-1] - nodes[-2])))

    def _transition(
        self, crossing: Crossing | None = None, drift: Array | float = 0.0, time_error: float = 0.0
    ) -> None:
        """Act on whatever happens at the present time: a crossing, a guard's arrival at its level, timed events."""
        if (
            crossing is None
            and self.approach.arrivals
            and (arrived := self.approach.take_arrivals(self.time, self.last_columns))
        ):
            time_error = max(arrived.values())
            timer = None if time_error else min(arrived)
            crossing = Crossing(1.0, dict.fromkeys(arrived, AT_LEVEL), tuple(arrived), timer)
        due = self.breakpoints.take_events(self.time)
        if crossing is None and not due:
            return

        count = len(self.firings)
        gap = self.transitions.apply(due, crossing, drift, time_error)
        self.length = min(self.length, _GAPS_PER_WINDOW * gap)
        self.breakpoints.propagate(self.time)
        self.approach.arrivals.clear()
        self.controller.forget_trend()
        if len(self.firings) > count:
            self.conservation.rebase(self.last_columns)
        if self.transitions.stopped:
            self.end = self.time

    def _stalled(self, x: Array | None) -> Failure:
        """Return why no window can follow, where `x` are the columns of the last one tried."""
        if x is None or self.shortest.below_resolution:
            ahead = self.breakpoints.sign * _LOOK_AHEAD * self.shortest.resolution
            x = self.stepper.window(self.stepper.step_to(self.time + ahead)).holding(self.last_columns)
        lowered = self.scheme.lowered
        in_domain = bool(np.isfinite(lowered.equations(x)).all()) and self.checks.domain.holds(x)
        in_domain &= not lowered.guards or bool(np.isfinite(lowered.guard_block(x)).all())
        self.shortest.retreat()
        return causes.stalled(self.scheme, self.piecewise() if self.states else None, self.time, in_domain)
