"""The set-ups that each PINN library may try. They come from a short search: none was the best on every problem."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Setup:
    """The choices that a problem's success turns on.

    Attributes:
        unit: A network's input is the time from the middle of the span, in units of this many radians.
        fade: The residuals' weight falls by this many e-folds over the span, so that early times are learnt first.
    """

    unit: float
    fade: float = 0


_ON_TORCH = (Setup(unit=4), Setup(unit=1))
SETUPS = {
    "jinns": (Setup(unit=4, fade=5), Setup(unit=4), Setup(unit=1), Setup(unit=4, fade=8)),
    "DeepXDE": _ON_TORCH,
    "neurodiffeq": _ON_TORCH,
}
