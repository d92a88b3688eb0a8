"""An integration whose smooth stretches are each one call of the compiled driver, with the restarts of any other."""

from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from symode.reference.bands import band_of
from symode.reference.driver import Driver, Rates
from symode.reference.events import Events
from symode.reference.floats import float_solver
from symode.reference.growth import damps_growth
from symode.reference.locator import search_times
from symode.reference.marching import SPARSE, Integration, Leg, march
from symode.reference.result import GaveUp
from symode.reference.right_side import RightSide
from symode.reference.stretch import Stretch
from symode.reference.trajectory import Step, Trajectory
from symode.reference.triggers import Passage
from symode.reference.work import WorkLimit, driver_cost
from symode.system.records import Array

# The longest step, as a fraction of the span: the equations are sampled as closely as by the stages of DOP853.
_LONGEST = 1 / 200
# A large system is not examined for damped growth. These steps follow every mode unless it is plainly stiff.
_LONGEST_IF_LARGE = 1 / 1500
# Up to this many states, a Jacobian by differences is cheaper than by its formulas.
_MOST_DIFFERENCES = 20
# The most steps between two outputs. Past an event that is yet to be located, a blow-up is nothing unusual.
_MOST_STEPS = 5000
_MOST_STEPS_PAST_EVENT = 300
# Growth is looked for at so many times, but at no more than the second figure divided by the number of states.
_GROWTH_TIMES = 64
_GROWTH_STATES = 600
# What follows an event is computed in vain, so a stretch covers about as many outputs as lay between the last two
# events, and at first so many.
_FIRST_REACH = 128
_SPARE_REACH = 8
# In units of work: a stretch apart from its evaluations, and the narrowing down of a change in it.
_STRETCH_COST = 40
_CHANGE_COST = 120


def switches_in_time_alone(events: Events) -> bool:
    """Say whether a small model has switches that are all known in advance, and that set off nothing else."""
    model = events.dynamics.model
    if not model.switches or events.n_guards or model.constraints or len(model.states) > SPARSE:
        return False
    return all(switch.argument.free_symbols.isdisjoint(model.jets) for switch in model.switches)


def march_compiled(integration: Integration) -> Trajectory:
    """Integrate by LSODA through `integration.output_times`. Gives up if it may have damped a growing mode."""
    trajectory = march(integration, leg=_CompiledLeg)
    count = len(integration.scales)
    stretches = [step.interpolant for step in trajectory.steps if isinstance(step.interpolant, Stretch)]
    if count > SPARSE or not stretches:
        return trajectory
    ends, lengths, steps = np.concatenate([stretch.implicit_steps for stretch in stretches]).T
    if not lengths.size:
        return trajectory
    # Evenly spaced in the time that the implicit method took, each stands for an equal share of it.
    wanted = min(_GROWTH_TIMES, _GROWTH_STATES // count)
    share = lengths.sum() / wanted
    chosen = np.searchsorted(np.cumsum(lengths), share * (np.arange(wanted) + 0.5))
    points = trajectory.points(ends[chosen], solved=True)
    if damps_growth(trajectory.dynamics, points, integration.scales, steps[chosen], share):
        raise GaveUp("the implicit method steps over growth")
    return trajectory


class _CompiledLeg(Leg):
    """Each of its steps is a `Stretch`."""

    # How many outputs the next stretch covers, if an event may cut it short.
    reach = _FIRST_REACH

    @cached_property
    def searches(self) -> bool:
        """Whether changes have to be located within the stretches."""
        return self.right_side.has_events and not switches_in_time_alone(self.integration.events)

    def _integrate(self, bound: float) -> dict[int, Passage] | None:
        work = self.integration.work
        covered = 0
        if self.right_side.has_events and not self.searches:
            # At the ends, rounding decides.
            middle = self.dynamics.point((self.time + bound) / 2, self.trajectory.parameters)
            self.dynamics.set_modes(middle)
            self.x[self.layout.modes] = middle[self.layout.modes]
        while self.time != bound:
            outputs = self._outputs(bound)
            start, end = outputs[[0, -1]].tolist()
            times = outputs
            if self.searches:
                times = self._in_order(outputs, search_times(self.triggers, start, end))
            stretch = Stretch(self._driver(end), self.x[self.layout.states], times, work)
            change = None
            if self.searches:
                change = self._first_change(stretch, _distinct(self._in_order(stretch.times, stretch.added)))
            work.spend(_STRETCH_COST + _CHANGE_COST * bool(change))
            if not change and len(stretch.times) < len(times):
                raise GaveUp("the integrator failed")

            reached = change.time if change else end
            states = change.point[self.layout.states] if change else stretch(outputs[-1:])[:, 0]
            self._move_to(states, change)
            self.right_side(reached, states)
            stretch.end_at(reached)
            low, high = sorted((start, reached))
            samples = np.sort(np.concatenate([outputs, stretch.added]))
            samples = samples[(samples > low) & (samples < high)]
            self.trajectory.append(Step(stretch, 0.0, low, high, self.x.copy(), samples))
            covered += len(samples)
            self.reach = covered + _SPARE_REACH
            if change:
                return self._passages(change)
        return None

    def _outputs(self, bound: float) -> Array:
        """List the times of the next stretch: the present, and the outputs that follow on the way to `bound`."""
        wanted = self.integration.output_times
        low, high = sorted((self.time, bound))
        inner = wanted[np.searchsorted(wanted, low, side="right") : np.searchsorted(wanted, high)][:: self.direction]
        if self.searches and len(inner) > self.reach + _SPARE_REACH:
            return np.concatenate([[self.time], inner[: self.reach]])
        return np.concatenate([[self.time], inner, [bound]])

    def _in_order(self, times: Array, more: Array) -> Array:
        return np.union1d(times, more)[:: self.direction]

    def _driver(self, end: float) -> Driver:
        """Set up a stretch from the present point to the time `end`."""
        integration = self.integration
        count = len(integration.scales)
        band = band_of(self.dynamics.model) if count > SPARSE else None
        is_banded = band is not None and 2 * band.width < count
        on_arrays, jacobian = self._on_arrays()
        return Driver(
            rates=self._on_floats(end, on_arrays),
            cost=driver_cost(self.dynamics),
            rtol=integration.rtol,
            atol=integration.rtol * self._scales(),
            longest_step=(self.trajectory.last - self.trajectory.first) * (_LONGEST_IF_LARGE if band else _LONGEST),
            most_steps=_MOST_STEPS_PAST_EVENT if self.searches else _MOST_STEPS,
            band=band if is_banded else None,
            jacobian=None if is_banded or count <= _MOST_DIFFERENCES else jacobian,
        )

    def _on_arrays(self) -> tuple[Rates, Rates]:
        """Return the rates in the present modes, and their Jacobian. They outlast these modes, and count no work."""
        start = self.time
        direction = self.direction
        right_side = RightSide(self.integration.events, self.trajectory, self.x.copy(), WorkLimit(np.inf))

        def rates(states: Array, passed: float) -> Array:
            return direction * right_side(start + direction * passed, states)

        def jacobian(states: Array, passed: float) -> Any:
            return direction * right_side.jacobian(start + direction * passed, states, sparse=False)

        return rates, jacobian

    def _on_floats(self, end: float, on_arrays: Rates) -> Rates:
        """Return the same rates up to the time `end`, computed in Python floats wherever those serve."""
        layout = self.layout
        start = self.time
        direction = self.direction
        solver = float_solver(self.dynamics)
        if solver is None:
            return on_arrays

        # The time and the inputs are linear within a stretch: (column, value at the start, slope).
        first, last = self.dynamics.point(np.array([start, end]), self.trajectory.parameters).T
        slopes = (last - first) / abs(end - start)
        ramps = [(j, float(first[j]), float(slopes[j])) for j in range(layout.time, layout.inputs.stop)]
        highest = solver.highest
        point = self.x.tolist()
        rates_in = itemgetter(*layout.rates.tolist())
        state_columns = layout.states
        highest_columns = layout.highest

        def on_floats(states: Array, passed: float) -> Any:
            point[state_columns] = states.tolist()
            for column, value, slope in ramps:
                point[column] = value + slope * passed
            try:
                point[highest_columns] = highest(*point)
            except (ArithmeticError, ValueError):
                return on_arrays(states, passed)
            return rates_in(point) if direction > 0 else np.negative(rates_in(point))

        return on_floats


def _distinct(times: Array) -> Array:
    """Drop the inner times that only rounding sets apart from the next."""
    is_kept = np.append(np.abs(np.diff(times)) > 4 * np.spacing(np.abs(times[1:])), True)
    is_kept[0] = True
    return np.asarray(times[is_kept])
