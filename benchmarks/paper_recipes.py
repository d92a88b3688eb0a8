"""The experiments of H. Baty and L. Baty (arXiv 2302.12260), as options of `symode.solve`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from symode.options import read_option

EQUATIONS = Path(__file__).resolve().parent.parent / "equations"
SEEDS = (0, 1, 2)


@dataclass(frozen=True)
class Recipe:
    """`finding` is the paper's. docs/paper.md says how the settings that it leaves open were chosen."""

    name: str
    equation: str
    finding: str
    settings: dict[str, Any]
    overrides: dict[str, Any] = field(default_factory=dict)
    # The figures show the first.
    seeds: tuple[int, ...] = (0,)

    @property
    def path(self) -> Path:
        return EQUATIONS / f"{self.equation}.txt"

    @property
    def data_times(self) -> list[float]:
        return list(read_option("samples", self.settings.get("samples", "0"))[1])

    @property
    def options(self) -> dict[str, Any]:
        """Adam, on a loss that holds the initial values but not the initial derivatives."""
        return {"network": "mlp", "optimizer": "adam", "conditions": "values", "w_data": 1, **self.settings}


_PLAIN = {"lr": 3e-3, "w_f": 0, "steps": 48_000}
_TUTORIAL = {"lr": 3e-3, "w_f": 6e-2, "collocation": 50, "steps": 40_000}
_HARMONIC = {"lr": 3e-4, "w_f": 3e-4, "collocation": 40, "steps": 54_000}
_TWO_AND_ENERGY = _HARMONIC | {"w_e": 3e-4, "samples": "0,0.03"}
# The weights at w0 = 20, scaled so that each term keeps its share: both residuals grow as w0^2.
_FAST = _HARMONIC | {"w_f": 3e-4 * (20 / 130) ** 4, "collocation": 260, "samples": "0,0.0046"}
_PENDULUM = {"lr": 1e-3, "w_f": 3e-6, "w_e": 3e-7, "collocation": 40, "steps": 72_000}
_DUFFING = {"lr": 1e-3, "w_f": 6e-3, "w_e": 6e-5, "collocation": 40, "steps": 72_000, "samples": "0,0.04"}
_ONE_WELL = _DUFFING | {"depth": 4, "lr": 3e-3, "w_e": 6e-4, "collocation": 80, "samples": "0,0.1"}
_VAN_DER_POL = {"lr": 7e-4, "w_f": 1e-4, "collocation": 48, "steps": 72_000, "samples": "0,0.105,0.21"}
_RELAXATION = _VAN_DER_POL | {"w_f": 1e-6, "collocation": 150}

RECIPES = [
    Recipe("no physics, 101 data", "tutorial", "fits", _PLAIN | {"samples": "0:30:101", "steps": 24_000}),
    Recipe("no physics, 26 data", "tutorial", "fits badly", _PLAIN | {"samples": "0:30:26"}),
    Recipe("no physics, 61 early data", "tutorial", "no extrapolation", _PLAIN | {"samples": "0:18:61"}),
    Recipe("tutorial, 26 data", "tutorial", "right", _TUTORIAL | {"samples": "0:30:26"}),
    Recipe("tutorial, 61 early data", "tutorial", "right", _TUTORIAL | {"samples": "0:18:61"}),
    Recipe(
        "tutorial, late points only",
        "tutorial",
        "right",
        _TUTORIAL | {"samples": "0:18:61", "collocation_span": "18,30"},
    ),
    Recipe("tutorial, one datum", "tutorial", "right", _TUTORIAL | {"depth": 4}),
    Recipe("harmonic, one datum", "harmonic_20", "wrong", _HARMONIC, seeds=SEEDS),
    Recipe("harmonic, one datum, 24 points", "harmonic_20", "wrong", _HARMONIC | {"collocation": 24}, seeds=SEEDS),
    Recipe("harmonic, two data and energy", "harmonic_20", "MSE over 100 times lower", _TWO_AND_ENERGY, seeds=SEEDS),
    Recipe("harmonic, two data and energy, 24 points", "harmonic_20", "right", _TWO_AND_ENERGY | {"collocation": 24}),
    Recipe("harmonic 130, no energy", "harmonic_130", "wrong", _FAST),
    Recipe("harmonic 130, energy", "harmonic_130", "right", _FAST | {"w_e": _FAST["w_f"]}),
    Recipe("pendulum, 4 layers", "pendulum", "right", _PENDULUM | {"depth": 4}, seeds=(*SEEDS, 7)),
    Recipe("pendulum, 3 layers", "pendulum", "shifted, with a small loss", _PENDULUM, seeds=SEEDS),
    Recipe(
        "pendulum as a system",
        "pendulum_system",
        "right",
        _PENDULUM | {"depth": 4, "lr": 3e-3, "w_f": 0.1, "w_e": 2e-6},
    ),
    Recipe(
        "anharmonic",
        "anharmonic",
        "right",
        {"depth": 5, "lr": 1.5e-3, "w_f": 1e-5, "w_e": 1e-6, "collocation": 40, "steps": 74_000, "samples": "0,0.04"},
    ),
    Recipe("double well, y0 = 1.8", "duffing_system", "right", _DUFFING | {"collocation": 80}, seeds=SEEDS),
    Recipe("double well, y0 = 1.38", "duffing_system", "right", _ONE_WELL, {"y1(0)": 1.38}, seeds=SEEDS),
    Recipe("double well, y0 = 1.41421", "duffing_system", "wrong", _DUFFING, {"y1(0)": 1.41421, "t": "0..2"}),
    Recipe("van der Pol 1/3", "van_der_pol_third", "right", _VAN_DER_POL, seeds=SEEDS),
    Recipe(
        "van der Pol 1",
        "van_der_pol_1",
        "right, with more points",
        _VAN_DER_POL | {"collocation": 80, "samples": "0:1.5:12"},
        seeds=SEEDS,
    ),
    Recipe("van der Pol 5, early data", "van_der_pol_5", "wrong", _RELAXATION),
    Recipe("van der Pol 5, data throughout", "van_der_pol_5", "right", _RELAXATION | {"samples": "0:1.5:41"}),
]
