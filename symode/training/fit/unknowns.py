"""The unknowns of a fit, where `fit: k per ID` makes a copy of the model's k for each value of ID."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import sympy as sp

from symode.system.records import Experiment, Parameter, System
from symode.training.arrays import Indices


class Unknowns:
    """Maps between the unknowns of a fit and those of its model.

    Attributes:
        listed: The unknowns of the fit, in the model's order. The copies of one are named `k[A]`, `k[B]`, ...
        origins: (unknowns,) Which of the model's unknowns each one is, or is a copy of.
        slots: (experiments, the model's unknowns) Which of the fit's unknowns each experiment uses.
    """

    def __init__(self, system: System) -> None:
        experiments = system.experiments
        settings = {setting.name: setting for setting in system.settings}
        self.listed: list[Parameter] = []
        origins = []
        self.slots: Indices = np.zeros((len(experiments), len(system.unknowns)), np.intp)
        for index, unknown in enumerate(system.unknowns):
            labels = [settings[name] for name in unknown.per]
            groups = [tuple(experiment.settings[label.symbol] for label in labels) for experiment in experiments]
            positions = {group: len(self.listed) + k for k, group in enumerate(sorted(set(groups)))}
            self.slots[:, index] = [positions[group] for group in groups]
            for group in positions:
                name = f"{unknown.name}[{','.join(map(Parameter.text, labels, group))}]"
                self.listed.append(replace(unknown, symbol=sp.Symbol(name, real=True)) if labels else unknown)
                origins.append(index)
        self.origins: Indices = np.array(origins, np.intp)
        self._positions = {tuple(experiment.settings.values()): k for k, experiment in enumerate(experiments)}

    def __len__(self) -> int:
        return len(self.listed)

    @property
    def has_copies(self) -> bool:
        return bool(len(self) > self.slots.shape[1])

    def of(self, experiment: Experiment) -> Indices:
        """Return the row of `slots` for an experiment, or for a part of its data."""
        return np.asarray(self.slots[self._positions[tuple(experiment.settings.values())]])


# The standard errors of each experiment ask for those of all.
unknowns_of = lru_cache(maxsize=1)(Unknowns)
