"""The work for one experiment of a fit does not grow with the number of the others."""

import numpy as np
import pandas as pd

import symode


def test_an_experiment_is_looked_at_on_its_own_windows(tmp_path):
    times = np.linspace(0.1, 5, 40)
    rates = np.repeat([1.0, 8.0], len(times))
    data = {"w": rates, "t": np.tile(times, 2), "y": 2 * np.cos(rates * np.tile(times, 2))}
    pd.DataFrame(data).to_csv(path := tmp_path / "waves.csv", index=False)
    problem = symode.parse(f"y'' = -w^2*y; y(0) = a; y'(0) = 0; fit: a = 1; t in [0, 5]\ndata: {path} by w")
    curve = symode.solve(problem).curve
    slow, fast = (curve.member(np.array([rate])).times() for rate in (1.0, 8.0))
    assert len(slow) < len(fast)
    assert np.isin(curve.network.sample_times().numpy().clip(0, 5), np.union1d(slow, fast)).all()
