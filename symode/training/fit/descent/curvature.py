"""The curvature that Gauss-Newton leaves out: the residuals times their own second derivatives.

Along a direction that the data hardly determine it can be far the larger part. Steps then overshoot, and the damping
that stops them holds back every other unknown too. So it is learned from the steps themselves, by a structured secant
update (Dennis, Gay and Welsch, 1981), here in the form of BFGS, which keeps it positive.
"""

import numpy as np

from symode.system.records import Array
from symode.training.fit.descent.iterate import Iterate

# After a step that lowers the deviance by more than this, what was learned is of another place.
_FAR = 1.0
# The least cosine between a step and the change in the gradient, below which an update would be far too large.
_LEAST_COSINE = 0.1


class Curvature:
    """What one descent has learned since its first rejected step.

    Attributes:
        root: (rows, unknowns) Its transpose times itself is the curvature by the transformed unknowns.
    """

    def __init__(self, unknowns: int) -> None:
        self.root: Array = np.zeros((0, unknowns))
        self._has_overshot = False

    def learn(self, old: Iterate, new: Iterate | None) -> None:
        """Take note of a step from `old`, which has led to `new` or been rejected."""
        self._has_overshot |= new is None
        if new is None or not self._has_overshot:
            return
        if old.deviance - new.deviance > _FAR:
            self.root = self.root[:0]
            return
        transform = new.transform
        step = -transform.change_to(old.unknowns)
        by_outputs = new.squares.by_outputs.T @ new.squares.residuals

        def gradient(jacobian: Array, unknowns: Array) -> Array:
            by_unknowns = by_outputs[: len(jacobian)] @ jacobian + by_outputs[len(jacobian) :]
            return np.asarray(by_unknowns * np.hypot(unknowns, transform.linear_ranges))

        secant = gradient(new.jacobian, new.unknowns) - gradient(old.jacobian, old.unknowns)
        secant[new.problem.on_bound(new.unknowns)] = 0.0
        along = self.root @ step
        if along.any():
            self.root = self.root - np.outer(along, along @ self.root) / (along @ along)
        if step @ secant > _LEAST_COSINE * np.linalg.norm(step) * np.linalg.norm(secant):
            rows = np.vstack([self.root, secant / np.sqrt(step @ secant)])
            self.root = np.asarray(np.linalg.qr(rows, "r"))
