"""Entering and leaving a slide along a switch. `compiler.passes.sliding` has the equations and their latches.

At an instant, the march tries windows until the switches agree with one. A switch that is thrown back to a side which
it has just left pushes from both sides, so its latch is closed. A latch whose weight is out of range opens again. With
several switches on their surfaces, these trials are the pivots of a complementarity problem.
"""

from collections.abc import Collection

from symode.compiler.model import Model
from symode.compiler.passes.sliding import sliding_switches
from symode.system.records import Array
from symode.training.events.triggers import ABOVE, BELOW

# At one instant, switches may be thrown this often, and that much more for each slide.
_THROWS = 12
_THROWS_PER_SLIDE = 6


class Latches:
    """Opens and closes the latches among the `sides` (guards,) that the caller keeps."""

    def __init__(self, model: Model) -> None:
        self.slides = sliding_switches(model)
        # The switches of the surfaces and of the latches.
        self.switches = {index for slide in self.slides for index in (slide.switch, slide.latch)}
        speeds = {
            own.latch: slide.speed.as_coeff_Mul()[1] for own, slide in zip(self.slides, model.slides, strict=True)
        }
        self._halts = {latch: model.layout.column[speed] for latch, speed in speeds.items() if speed in model.jets}
        # The sides that each surface's switch has left at the present instant.
        self._left: dict[int, set[float]] = {}
        self._throws = 0

    def held(self, sides: Array) -> dict[int, int]:
        """Return the switches that the solution slides along, each with its latch."""
        return {slide.switch: slide.latch for slide in self.slides if sides[slide.latch] == ABOVE}

    def halted(self, sides: Array) -> list[int]:
        """Return the columns of the derivatives that the present slides hold at zero."""
        return [column for latch, column in self._halts.items() if sides[latch] == ABOVE]

    def open(self, sides: Array) -> None:
        """End every slide, so that the sides are tried anew."""
        sides[[slide.latch for slide in self.slides]] = BELOW

    def restart(self) -> None:
        """Forget the trials, since time or the state has moved on."""
        self._left.clear()
        self._throws = 0

    def follow(self, sides: Array, before: Array, thrown: Collection[int], x: Array, arguments: Array) -> bool:
        """Update `sides` after switches were `thrown` from the sides `before`. Returns whether to go on trying.

        `x` (columns,) is the solution at the instant, and `arguments` (guards,) are the guards' values there.
        """
        latches = {slide.latch for slide in self.slides}
        if not self._throws and not latches.issuperset(thrown):
            # The equations have changed, and may no longer hold the solution at all.
            self.open(sides)
        self._throws += 1
        for slide in self.slides:
            if slide.latch in thrown:
                sides[slide.latch] = BELOW
                sides[slide.switch] = slide.mode_beside(x[slide.weight] > 0.5, arguments[slide.switch])
                self._left.pop(slide.switch, None)
            elif slide.switch in thrown:
                left = self._left.setdefault(slide.switch, set())
                left.add(before[slide.switch])
                sides[slide.latch] = ABOVE if sides[slide.switch] in left else BELOW
        return self._throws <= _THROWS + _THROWS_PER_SLIDE * len(self.slides)
