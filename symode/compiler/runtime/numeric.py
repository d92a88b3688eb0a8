"""Other names for `Evaluator` and `partial_derivative`."""

from symode.compiler.runtime.evaluator import Evaluator
from symode.system.calculus import partial_derivative

Numeric = Evaluator
partial = partial_derivative
