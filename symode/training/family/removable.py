"""Members at which the equations read 0/0, as (exp(k*t) - 1)/k does at k = 0. Those around them have a limit there."""

import numpy as np
import torch
from torch import Tensor

from symode.compiler.analysis import hazards
from symode.compiler.model import Model
from symode.compiler.runtime.columns import along_curve, parameter_columns
from symode.compiler.runtime.evaluator import evaluate
from symode.networks.windows import Windows
from symode.system.records import Array
from symode.training.arrays import Mask, to_numpy

# A quotient is compared one step from its zero, and this many. At a pole it differs by that factor at least.
_FURTHER = 16.0


class Quotients:
    """The quotients in the equations whose denominators hold nothing but constants."""

    def __init__(self, model: Model) -> None:
        self.model = model
        constants = {parameter.symbol for parameter in model.system.parameters}
        pulses = hazards.pulses([equation.expression for equation in model.system.equations], set())
        poles = [pulse for pulse in pulses if pulse.kind is hazards.Kind.POLE]
        self.poles = [pole for pole in poles if pole.argument.free_symbols <= constants]

    def _denominators(self, constants: Tensor) -> Array:
        """Return the magnitudes of the denominators (quotients,) at the `constants` (varied,)."""
        columns = parameter_columns(self.model.system, to_numpy(constants))
        return np.asarray(abs(evaluate([pole.argument for pole in self.poles], columns)))

    def has_zero(self, constants: Tensor) -> bool:
        """Tell whether a denominator is exactly zero at the `constants` (varied,)."""
        return bool(self.poles) and not self._denominators(constants).all()

    def vanishing(self, constants: Tensor, step: Tensor) -> Mask:
        """Tell which denominators (quotients,) are zero within about a `step` of the `constants` (varied,)."""
        return self._denominators(constants) < self._denominators(constants + step) / 4

    def cancel(self, curve: Windows, constants: Tensor, step: Tensor) -> bool:
        """Tell whether the numerators cancel all denominators that vanish. `curve` is the member a `step` away."""
        functions = [pole.function for pole in self.poles]
        near, far = (
            along_curve(self.model, curve.derivative, functions, curve.sample_times(), to_numpy(point)).abs().amax(0)
            for point in (constants + step, constants + _FURTHER * step)
        )
        return not (near > 2 * far)[torch.as_tensor(self.vanishing(constants, step))].any()
