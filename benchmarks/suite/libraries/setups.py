from dataclasses import dataclass


@dataclass(frozen=True)
class Setup:
    layers: tuple = (32, 32, 32)
    activation: str = "sin"
    unit: float = 4
    optimiser: str = "L-BFGS"
    points: int = 200
    points_per_radian: float = 8
    gain: float = 1
    fade: float = 0
    ridge: float = 1e-5
    adam_steps: int = 1000
    memory: int = 100
