"""Sweeps: one table wherever the members run, and whatever happens to some of them."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import symode
from symode.api import pipeline
from symode.sweeps.workers import workers

DECAY = "y' = -k*y; y(0) = a; k = 1, a = 1; t in [0, 1]"
OVER = {"k": "1:4:4", "a": [1, 2, 3]}


def sweep(text=DECAY, over=OVER, **keywords):
    return symode.sweep(symode.parse(text), over, **{"points": 3, "reference": False, **keywords})


def interrupted(after, **keywords):
    def press(stage, _):
        if stage.startswith(f"solved {after} "):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep(jobs=1, progress=press, **keywords)


@pytest.fixture(scope="module")
def expected():
    return sweep(jobs=1)


def test_the_table_is_tidy_and_right(expected):
    assert list(expected) == ["k", "a", "t", "y", "status", "error_estimate", "message"]
    assert len(expected.drop_duplicates(["k", "a", "t"])) == len(expected) == 4 * 3 * 3
    np.testing.assert_allclose(expected.y, expected.a * np.exp(-expected.k * expected.t), atol=3e-6)
    assert expected.attrs["statuses"] == {"converged": 12}


def test_failed_members_do_not_stop_the_rest(tmp_path):
    text = "y' = y^2/c; y(0) = 1; c = 2; t in [0, 1]"
    table = sweep(text, {"c": [0, 0.75, 2]}, jobs=1, plot=tmp_path / "sweep.png")
    assert list(table.status) == ["bad input", *["not converged"] * 3, *["converged"] * 3]
    np.testing.assert_allclose(table.y, [np.nan, 1, 3, np.nan, 1, 4 / 3, 2], rtol=1e-5)
    assert table.message[:4].str.len().min() > 0
    assert table.message[1].startswith("y blows up")
    assert table.attrs["causes"] == {"blows_up": 1}
    assert (tmp_path / "sweep.png").stat().st_size


def test_a_variable_named_status_keeps_its_column(tmp_path):
    text = "status' = k; status(0) = 0; k = 1; t in [0, 1]"
    table = sweep(text, {"k": [2, 3]}, jobs=1, points=None, at=1, plot=tmp_path / "sweep.svg")
    np.testing.assert_allclose(table["status"], [2, 3])
    assert set(table["member status"]) == {"converged"}


def test_an_interrupted_sweep_resumes(tmp_path, expected, monkeypatch):
    out = tmp_path / "sweep.csv"
    interrupted(5, out=out)
    (journal,) = tmp_path.iterdir()
    journal.write_bytes(journal.read_bytes()[:-10])
    solved, run = [], pipeline.run
    monkeypatch.setattr(pipeline, "run", lambda task: solved.append(task) or run(task))
    table = sweep(jobs=1, out=out)
    assert (len(solved), table.attrs["resumed"]) == (8, 4)
    pd.testing.assert_frame_equal(table, expected, check_exact=True)
    np.testing.assert_array_equal(pd.read_csv(out, float_precision="round_trip").y, expected.y)
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize(
    "change", [{"text": DECAY.replace("-k", "-2*k")}, {"tol": 1e-9}, {"points": 4}, {"overrides": {"t": "0..2"}}]
)
def test_another_sweep_never_resumes_from_the_leftovers(tmp_path, change):
    keywords = {"over": {"k": [1, 2]}, "out": tmp_path / "sweep.csv"}
    interrupted(1, **keywords)
    assert sweep(jobs=1, **keywords, **change).attrs["resumed"] == 0
    assert sweep(jobs=1, **keywords).attrs["resumed"] == 1


def test_changed_measurements_make_another_sweep(tmp_path):
    def attempt(level, **keywords):
        (tmp_path / "u.csv").write_text(f"t,u\n0,{level}\n1,{level}\n")
        return symode.sweep(path, {"k": [1, 2]}, at=1, out=tmp_path / "sweep.csv", jobs=1, reference=False, **keywords)

    (path := tmp_path / "forced.txt").write_text("y' = k*u; y(0) = 0; k = 1; t in [0, 1]\ninput: u from u.csv")
    with pytest.raises(ZeroDivisionError):
        attempt(1, progress=lambda *_: 1 / 0)
    np.testing.assert_allclose(attempt(5).y, [5, 10])


def test_two_processes_and_any_executor_give_the_same_table(expected):
    pd.testing.assert_frame_equal(sweep(jobs=2), expected, check_exact=True)
    with ThreadPoolExecutor(2) as executor:
        pd.testing.assert_frame_equal(sweep(executor=executor), expected, check_exact=True)


def test_an_item_that_kills_its_process_fails_alone():
    with workers(6, 2, None, None) as pool:
        results = dict(pool.map(lambda item: os._exit(1) if item == 2 else -item, range(6)))
    assert isinstance(results.pop(2), Exception)
    assert results == {item: -item for item in (0, 1, 3, 4, 5)}


def test_dask_gives_the_same_table_with_a_worker_lost(expected):
    from distributed import Client, LocalCluster

    layout = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**layout) as cluster, Client(cluster, set_as_default=False) as client:
        before = client.run(os.getpid)

        def lose_a_worker(stage, _):
            if stage.startswith("solved 2 "):
                os.kill(min(before.values()), 9)

        table = sweep(scheduler=cluster.scheduler_address, progress=lose_a_worker)
        assert min(before.values()) not in client.run(os.getpid, on_error="ignore").values()
    pd.testing.assert_frame_equal(table, expected, check_exact=True)


MANY = {"k": "1:4:10", "a": [1, 2, 3, 4]}


@pytest.fixture
def solved_alone(monkeypatch):
    solved, run = [], pipeline.run
    monkeypatch.setattr(pipeline, "run", lambda task: solved.append(task) or run(task))
    return solved


def test_many_members_are_trained_together_with_their_outputs(solved_alone):
    text = f"{DECAY}; w = 2*k; L = log(y); R = y' + w; exact: y = a*exp(-k*t); plot: y^2"
    table = sweep(text, MANY, points=None, at=[1, 0.25, 0.5])
    assert not solved_alone
    assert list(table) == list(sweep(text, {"k": [1], "a": [1]}))
    assert table.t[:3].tolist() == [1, 0.25, 0.5]
    assert table.attrs["statuses"] == {"converged": 40}
    assert (table.error_estimate <= 1e-6).all()
    y = table.a * np.exp(-table.k * table.t)
    truth = np.transpose([y, np.log(y), table.k * (2 - y), y**2])
    np.testing.assert_allclose(table[["y", "L", "R", "y^2"]], truth, atol=1e-7)


def test_a_batch_leaves_its_doubtful_members_to_their_own_verdicts(solved_alone):
    text = "y' = y^2/c - k*y; y(0) = 1; c = 2; k = 0; L = log(y); t in [0, 1]"
    table = sweep(text, {"c": [0, 0.75, *np.linspace(2, 3, 31)]}, jobs=1).drop_duplicates("c")
    assert table.status.tolist() == ["bad input", "not converged", *["converged"] * 31]
    assert len(solved_alone) == 1
    table = sweep(text, {"k": [*np.linspace(0, 1, 31), 200]}, jobs=1)
    assert table.L.iloc[-1] == pytest.approx(-200 - np.log1p(-1 / 400), rel=1e-6)


def test_batches_give_the_same_table_on_any_workers_and_after_an_interruption(tmp_path, monkeypatch):
    monkeypatch.setattr("symode.sweeps.sweep._BATCH_MEMBERS", 32)
    expected = sweep(over=MANY)
    with ThreadPoolExecutor(2) as executor:
        pd.testing.assert_frame_equal(sweep(over=MANY, executor=executor), expected, check_exact=True)
    interrupted(5, over=MANY, out=tmp_path / "sweep.csv")
    table = sweep(over=MANY, out=tmp_path / "sweep.csv")
    assert table.attrs["resumed"] == 32
    pd.testing.assert_frame_equal(table, expected, check_exact=True)


def test_a_batch_goes_to_a_worker_as_plain_data():
    class Pickling(ThreadPoolExecutor):
        def submit(self, f, item):
            return super().submit(lambda: pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(f))(item))))

    with Pickling(1) as executor:
        pd.testing.assert_frame_equal(sweep(over=MANY, executor=executor), sweep(over=MANY), check_exact=True)


@pytest.mark.parametrize("values", [[1j, 2], np.array([1 + 1j], np.complex64)])
def test_complex_values_are_refused_and_not_cut_to_their_real_parts(values):
    with pytest.raises(symode.ProblemError, match="the values of 'k' must be numbers such as"):
        sweep(over={"k": values}, jobs=1)
