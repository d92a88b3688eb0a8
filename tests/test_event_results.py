"""What events do besides jumping: they set constants, are listed, and choose the rows of tables and sweeps."""

import math

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from click.testing import CliRunner

import symode
from symode.cli.commands import commands
from symode.results.plotting.sweep import SweepTable, plot_sweep

FILLING = "V' = a - V; a = 5; twice = 2*a; V(0) = a - 5; when V = 2.5: a = 0; when V < 1: record; t in [0, 3]"
THROWN = "x' = cos(angle); h'' = -2; x(0) = h(0) = 0, h'(0) = sin(angle); angle = 1; when h = 0: stop; t in [0, 9]"
RINGING = "x'' = -x; x(0) = size, x'(0) = 0; size = 1; when x = 1 and x' < 0: record; t in [0, 10]; plot: x' vs x"


def solve(text, **options):
    return symode.solve(symode.parse(text), **options)


def sweep(text, over, at):
    return symode.sweep(symode.parse(text), over, at=at, jobs=1, reference=False)


def test_a_constant_that_an_event_sets_becomes_an_output():
    solution = solve(FILLING)
    table = solution.table([0.5, 1])
    assert list(table) == ["t", "V", "a", "twice"]
    assert table.to_numpy()[:, 1:] == pytest.approx(np.array([[5 - 5 * math.exp(-0.5), 5, 10], [5 / math.e, 0, 0]]))


def test_firings_are_listed_and_a_saved_model_keeps_them(tmp_path):
    solve(FILLING, save=tmp_path / "model")
    events = symode.load(tmp_path / "model").events
    assert list(events) == ["t", "event", "V", "a", "twice"]
    assert list(events["event"]) == ["when V = 2.5", "when V < 1"]
    assert events[["t", "V"]].to_numpy() == pytest.approx(np.array([[math.log(2), 2.5], [math.log(5), 1]]))
    printed = CliRunner().invoke(commands, ["eval", str(tmp_path / "model"), "--at", "events"]).output.splitlines()
    assert [float(row.split(",")[0]) for row in printed[1:]] == list(events["t"])


def test_sympy_objects_give_the_same_events():
    t, a = sp.symbols("t a")
    volume = sp.Function("V")
    problem = symode.Problem(
        sp.Eq(volume(t).diff(t), a - volume(t)),
        conditions={volume(0): a - 5},
        span=(t, 0, 3),
        constants={a: 5},
        events=[{"when": sp.Eq(volume(t), 2.5), "set": {a: 0}}, {"when": volume(t) < 1, "record": True}],
    )
    pd.testing.assert_frame_equal(symode.solve(problem).events, solve(FILLING).events.drop(columns="twice"))


def test_the_first_value_of_such_a_constant_can_be_fitted_in_each_experiment():
    times = np.tile(np.linspace(0.1, 2, 8), 2)
    switch = np.repeat([0.5, 1.2], 8)
    data = {"t": times, "T": switch, "y": np.exp(-1.3 * (np.minimum(times, switch) + times) / 2)}
    t, k, end = sp.symbols("t k T")
    y = sp.Function("y")
    events = [{"at": end, "set": {k: k / 2}}]
    equation = y(t).diff(t) + k * y(t)
    problem = symode.Problem(
        equation, conditions={y(0): 1}, span=(t, 0, 2), events=events, fit=[k], data=data, by=[end]
    )
    solution = symode.solve(problem, reference=False)
    assert solution.events[["t", "T", "k(t)"]].to_numpy() == pytest.approx(
        np.array([[0.5, 0.5, 0.65], [1.2, 1.2, 0.65]])
    )
    assert solution.table("events", constants={"T": 1.2})["y"].tolist() == pytest.approx([math.exp(-1.56)])


def test_the_summary_says_whether_a_stop_fired():
    assert f"stopped at t = {math.sin(1):.6g} by 'when h = 0'" in repr(solve(THROWN))
    assert "the span ended before any stop" in repr(solve(THROWN, overrides={"t": "0..0.5"}))


def test_a_sweep_at_the_end_draws_a_range_against_an_angle():
    angles = [0.3, 0.8, 1.2]
    table = sweep(THROWN, {"angle": angles}, "end")
    assert table["x"].tolist() == pytest.approx(np.sin(angles) * np.cos(angles))
    drawn = SweepTable(table, table["status"] == "converged", ["angle"], "t", at_events=False)
    assert [axes.get_ylabel() for axes in plot_sweep(drawn, symode.parse(THROWN).system).axes] == ["t", "x"]


def test_a_sweep_at_events_draws_a_poincare_section():
    table = sweep(RINGING, {"size": [0.5, 2]}, "events")
    assert table["size"].tolist() == [0.5, 2, 2] and np.isnan(table["t"][0])
    assert table["t"][1:].tolist() == pytest.approx([math.pi / 3, 7 * math.pi / 3])
    drawn = SweepTable(table, table["status"] == "converged", ["size"], "t", at_events=True)
    dots = plot_sweep(drawn, symode.parse(RINGING).system).axes[0].collections[0].get_offsets()
    assert dots.compressed() == pytest.approx([1, -math.sqrt(3)] * 2)


def test_a_swept_constant_that_events_set_keeps_both_columns():
    table = sweep(FILLING, {"a": [6]}, "end")
    assert table[["a", "a(t)"]].to_numpy().tolist() == [[6, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y' = -y; y(0) = 1", "has no event"),
        ("y' = -k*y; y(0) = 1; vary: k in [1, 2]; at t = 1: record", "a family does not list"),
        ("y' = -k*y; y(0) = 1; k = 1; at t = k: k = 2", "time of an event must be constant"),
        ("y' = 1j*k*y; y(0) = 1; vary: k in [1, 2]; at t = 1: k = y", "only a real value"),
    ],
)
def test_what_does_not_combine_is_refused_by_name(text, message):
    with pytest.raises(symode.ProblemError, match=message):
        solve(text + "; t in [0, 2]", at="events")
