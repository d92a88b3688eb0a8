"""Sliding along switches: at each restart, Filippov's rule decides from the speeds on the two sides of each surface."""

import numpy as np

from symode.compiler.analysis.probes import concrete
from symode.compiler.model import Model
from symode.compiler.passes.sliding import SlidingSwitch, sliding_switches
from symode.compiler.runtime.dynamics import Dynamics
from symode.compiler.runtime.evaluator import Evaluator
from symode.reference.result import GaveUp
from symode.system.records import Array

# Where a slide ends, a speed counts as zero below this share of the jump between the two sides.
_STILL = 1e-9
# The weight of a slide that is stored for dense output stays this far inside its range.
_INSIDE = 1e-9
_MOST_SWEEPS = 30
_ROUNDING = 4 * np.finfo(float).eps


def weight_rows(model: Model) -> list[int]:
    """List the variables that are weights of slides.

    Two curves are not compared in them: where the forces just balance, one may count that as sliding and one not.
    """
    return [model.system.variables.index(slide.weight.name) for slide in model.slides]


class Surfaces:
    """The surfaces that a model's solution may slide along. Points `x` are (columns,), and are changed in place."""

    def __init__(self, dynamics: Dynamics) -> None:
        model = dynamics.model
        self.dynamics = dynamics
        self.layout = self.dynamics.layout
        self.slides = sliding_switches(model)
        self.speeds = Evaluator(concrete([slide.speed for slide in model.slides], model.system), model.columns)
        arguments = [dynamics.arguments.expressions[slide.switch] for slide in self.slides]
        self.arguments = Evaluator(arguments, model.columns, model.layout.states.stop)

    def held(self, x: Array) -> list[SlidingSwitch]:
        """List the slides that are going on."""
        modes = x[self.layout.modes]
        return [slide for slide in self.slides if modes[slide.latch] == 1]

    def stored(self, x: Array) -> Array:
        """Copy the point at a step's end, such that the modes of the step follow from it even where a slide ends."""
        point = x.copy()
        weights = [slide.weight for slide in self.held(x)]
        point[weights] = point[weights].clip(_INSIDE, 1 - _INSIDE)
        return point

    def decide(self, x: Array, state_errors: Array, ended: list[SlidingSwitch]) -> None:
        """Let the solution slide, cross or turn back at each surface that it is on, to within `state_errors`.

        The slides that have `ended` just now are not taken up again for the sake of rounding.
        """
        values = self.arguments(x)
        levels = np.where([slide.upper_mode is None for slide in self.slides], np.round(values), 0.0)
        gradients = self.arguments.jacobian(x)
        rounding = _ROUNDING * (np.abs(gradients) @ np.abs(x[self.layout.states]) + np.abs(levels))
        noise = np.abs(gradients) @ state_errors + rounding + np.abs(self.speeds(x)) * self.dynamics.nudge
        on_surface = np.flatnonzero(np.abs(values - levels) <= noise).tolist()
        for slide in self.slides:
            self._set(x, slide, None, sliding=False)
        self.dynamics.solve(x)

        # Each choice changes the speeds at the other surfaces, so they are made again until none changes.
        for _ in range(_MOST_SWEEPS):
            modes = x[self.layout.modes].copy()
            for row in on_surface:
                self._choose(x, row, values[row], _STILL if self.slides[row] in ended else _ROUNDING)
            if np.array_equal(modes, x[self.layout.modes]):
                break
        else:
            raise GaveUp("no motion along the switches is consistent")

        # The state is moved, within its error, to the side that its mode says.
        for row in on_surface:
            slide = self.slides[row]
            mode = x[self.layout.modes][slide.switch]
            side = np.sign(mode + 0.5 - levels[row] if slide.upper_mode is None else mode - 0.5)
            if side * (values[row] - levels[row]) < 0 and slide not in self.held(x):
                direction = gradients[row] * (state_errors / state_errors.max()) ** 2
                miss = levels[row] + side * (rounding[row] + np.finfo(float).tiny) - values[row]
                x[self.layout.states] += direction * miss / (direction @ gradients[row])

    def _choose(self, x: Array, row: int, argument: float, still: float) -> None:
        """Set the mode and the latch of one surface by the speeds across it, from below and from above."""
        slide = self.slides[row]
        present = x[self.layout.modes][slide.switch]
        speeds = []
        for upper in (False, True):
            self._set(x, slide, slide.mode_beside(upper, argument), sliding=False)
            self.dynamics.solve(x)
            speeds.append(self.speeds(x)[row])
        below, above = np.where(np.abs(speeds) > still * abs(speeds[0] - speeds[1]), np.sign(speeds), 0.0)

        # A solution that rests on the surface by the equations' own value there, or is driven off both ways, keeps it.
        self._set(x, slide, present, sliding=below > 0 > above)
        self.dynamics.solve(x)
        if below + above and (present != 0.5 or self.speeds(x)[row]):
            self._set(x, slide, slide.mode_beside(below + above > 0, argument), sliding=False)
            self.dynamics.solve(x)

    def _set(self, x: Array, slide: SlidingSwitch, mode: float | None, sliding: bool) -> None:
        modes = x[self.layout.modes]
        modes[slide.latch] = sliding
        x[slide.weight] = 0.5 if sliding else -1.0
        if mode is not None:
            modes[slide.switch] = mode
