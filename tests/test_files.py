"""Output files and saved models: nothing is lost, and no file is trusted."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import symode
from symode.api import pipeline
from symode.results import storage
from symode.results.files import replacing

FORCED = """y' = u - y
input: u from u.csv
data: y.csv
y(0) = 0
t in [0, 2]
gap = u - y
"""
DECAY = "y' = -y; y(0) = 1; t in [0, 1]"
TIMES = np.linspace(0, 1, 9)


def lay_out(folder):
    (folder / "u.csv").write_text("t,u\n0,0\n2,2\n")
    (folder / "y.csv").write_text("t,y\n1,0.4\n")
    (folder / "forced.txt").write_text(FORCED)
    return folder / "forced.txt"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    symode.solve(lay_out(folder), save=folder / "model.safetensors")
    return folder / "model.safetensors"


def contents(path):
    with safetensors.safe_open(path, "pt") as file:
        return file.metadata(), safetensors.torch.load(path.read_bytes())


def resealed(path, metadata, tensors):
    """A file with a right checksum, as another program might write."""
    path.write_bytes(safetensors.torch.save(tensors, metadata | {"sha256": storage._checksum(metadata, tensors)}))
    return path


def test_the_table_has_every_digit_and_the_outputs(tmp_path):
    solution = symode.solve(lay_out(tmp_path), out=tmp_path / "out.csv", points=7)
    table = pd.read_csv(tmp_path / "out.csv", float_precision="round_trip")
    assert list(table) == ["t", "y", "gap"]
    np.testing.assert_array_equal(table.y, solution(table.t)[0])
    np.testing.assert_allclose(table.gap, 1 - np.exp(-np.linspace(0, 2, 7)), atol=1e-6)


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        ({"out": "forced.txt"}, "is an input"),
        ({"out": "u.csv"}, "is an input"),
        ({"save": "y.csv"}, "is an input"),
        ({"out": "link.csv"}, "is an input"),
        ({"out": "nowhere/out.csv"}, "does not exist"),
        ({"out": "."}, "is a folder"),
        ({"out": "x" * 300}, "cannot write"),
        ({"plot": "plot.bmp"}, r"\.png"),
        ({"out": "a.png", "plot": "./a.png"}, "same path"),
        ({"out": "a.csv", "at": [3]}, "outside the span"),
        ({"out": "a.csv", "at": [1], "points": 5}, "not both"),
        ({"out": "a.csv", "points": 10**9}, "whole number"),
    ],
)
def test_bad_outputs_are_found_before_training(tmp_path, monkeypatch, outputs, words):
    path = lay_out(tmp_path)
    (tmp_path / "link.csv").symlink_to("u.csv")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pipeline, "train", None)
    with pytest.raises(symode.ProblemError, match=words):
        symode.solve(path, **outputs)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out.csv", "old")]


def test_a_replaced_file_keeps_its_links_and_mode(tmp_path):
    real, link = tmp_path / "real.csv", tmp_path / "link.csv"
    real.touch(0o600)
    link.symlink_to(real)
    with replacing(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with replacing(pipe) as file:
            file.write(b"rows")
        assert (reader.read(), pipe.is_fifo()) == (b"rows", True)


def test_standard_output_is_added_to(capfd):
    os.write(1, b"before, ")
    with replacing("/dev/stdout") as file:
        file.write(b"rows")
    assert capfd.readouterr().out == "before, rows"


def test_a_loaded_model_needs_no_other_file(tmp_path):
    (folder := tmp_path / "inputs").mkdir()
    solution = symode.solve(lay_out(folder), save=tmp_path / "model")
    shutil.rmtree(folder)
    loaded = symode.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.table(), solution.table(), check_exact=True)
    np.testing.assert_array_equal(symode.solve(loaded.problem)(TIMES), solution(TIMES))
    with pytest.raises(symode.ProblemError, match="is an input"):
        loaded.save(tmp_path / "model")


@pytest.mark.parametrize(
    ("text", "keywords", "constants"),
    [
        ("y'' = -y; y(0) = 0, y(1) = 1; t in [0, 1]", {}, None),
        (DECAY, {"network": "mlp", "width": 8}, None),
        ("y' = -k*y; y(0) = 1; t in [0, 1]\nvary: k in [1, 2]", {}, {"k": [1.2, 1.7]}),
        ("y' = -k*y; y(0) = 1; t in [0, 1]\nfit: k", {"data": {"t": [0.2, 0.5, 1], "y": [0.8, 0.6, 0.4]}}, None),
    ],
    ids=["boundary", "mlp", "family", "fit"],
)
def test_every_kind_loads_identically(tmp_path, text, keywords, constants):
    solution = symode.solve(symode.parse(text), save=tmp_path / "model", **keywords)
    loaded = symode.load(tmp_path / "model")
    for derivative in (0, 1):
        np.testing.assert_array_equal(loaded(TIMES, derivative, constants), solution(TIMES, derivative, constants))
    assert loaded.report.to_dict() == solution.report.to_dict()
    assert repr(loaded) == repr(solution)


@pytest.mark.parametrize(
    "text",
    [
        "y'^2 = -1 - y^2; y(0) = 1; t in [0, 1]",
        "y' = sqrt(a - 3); y(0) = 1; t in [0, 1]; vary: a in [1, 2]",
    ],
)
def test_a_solve_without_values_says_so_everywhere(tmp_path, text):
    with pytest.raises(symode.NotConverged):
        symode.solve(symode.parse(text), save=tmp_path / "model", out=tmp_path / "y.csv", plot=tmp_path / "y.svg")
    loaded = symode.load(tmp_path / "model")
    assert "solution  none" in repr(loaded)
    assert loaded.table()["y"].isna().all()
    assert any("No part of the solution" in " ".join(text.get_text().split()) for text in loaded.plot().texts)


@pytest.mark.parametrize("option", ["out", "plot", "save", "scheduler", "progress"])
def test_a_set_line_names_no_output(tmp_path, monkeypatch, option):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(symode.ProblemError):
        symode.solve(symode.parse(f"{DECAY}\nset: {option} = written.png"))
    assert not list(tmp_path.iterdir())


def test_an_own_module_is_refused_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "train", None)
    with pytest.raises(symode.ProblemError, match="your own torch module"):
        symode.solve(symode.parse(DECAY), network=torch.nn.Linear(1, 1), save=tmp_path / "model")


def test_other_files_are_named_for_what_they_are(saved, tmp_path):
    metadata, tensors = contents(saved)
    (tmp_path / "text").write_text(DECAY)
    (tmp_path / "foreign").write_bytes(safetensors.torch.save({"weight": torch.ones(2)}))
    (tmp_path / "flipped").write_bytes(saved.read_bytes()[:-1] + bytes([saved.read_bytes()[-1] ^ 1]))
    resealed(tmp_path / "newer", metadata | {"symode_format": "3"}, tensors)
    resealed(tmp_path / "code", metadata | {"network": "collections:OrderedDict"}, tensors)
    expected = {
        "missing": "no such file",
        "text": "not a model saved by symode",
        "foreign": "not a model saved by symode",
        "flipped": "checksum",
        "newer": "newer symode",
        "code": "damaged",
    }
    for name, words in expected.items():
        with pytest.raises(symode.ProblemError, match=words):
            symode.load(tmp_path / name)


FUZZ = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 100)), derandomize=True, deadline=None, database=None)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["value", "name", "error"]), inner),
    max_leaves=4,
)


@FUZZ
@given(st.data())
def test_damaged_bytes_are_refused_or_change_nothing(saved, data):
    whole = saved.read_bytes()
    start = data.draw(st.integers(0, len(whole) - 1))
    length = data.draw(st.sampled_from([0, 1, 4, len(whole)]))
    path = saved.with_name("damaged")
    path.write_bytes(whole[:start] + data.draw(st.binary(max_size=4)) + whole[start + length :])
    try:
        loaded = symode.load(path)
    except symode.ProblemError as error:
        assert str(path) in str(error)
    else:
        np.testing.assert_array_equal(loaded(TIMES), symode.load(saved)(TIMES))


# Between them, these use every entry of the format.
KINDS = [
    "y'' = -E*y; y(0) = y(1) = 0; y'(0) = 1; t in [0, 1]; fit: E; set: modes = 2",
    "y' = 1 - y; y(0) = 0; t in [0, inf]; area = integrate(1 - y, (t, 0, inf))",
    "y'' = 2; y(0) = 1; y(L) = y'(L) = 0; t in [0, L]; fit: L",
    "y' = -integrate(y(s)/(1 + t - s), (s, 0, t)); y(0) = 1; t in [0, 1]",
    "y' = 1j*k*y; y(0) = 1; k = 2; t in [0, 1]; when re(y) < 0: k = 0",
    "y' = -k*y; y(0) = 1; t in [0, 2]; fit: k = 1 per ID; noise: y ~ lognormal(0.1); data: study.csv by ID",
]


@pytest.fixture(scope="module")
def models(saved):
    saved.with_name("study.csv").write_text("ID,t,y\nA,1,0.4\nA,2,<0.2\nB,1,0.6\nB,2,0.35\n")
    paths = [saved.with_name(f"kind{index}") for index in range(len(KINDS))]
    for path, text in zip(paths, KINDS, strict=True):
        path.with_suffix(".txt").write_text(text)
        symode.solve(path.with_suffix(".txt"), save=path, reference=False, starts=1 if "data:" in text else None)
    return [saved, *paths]


def with_damage(value, data):
    """Replace one part of nested JSON, at any depth."""
    if not value or not isinstance(value, list | dict) or data.draw(st.integers(0, 5)) == 5:
        return data.draw(JSON)
    key = data.draw(st.sampled_from(sorted(value) if isinstance(value, dict) else range(len(value))))
    value[key] = with_damage(value[key], data)
    return value


@FUZZ
@given(st.data())
def test_malformed_contents_give_a_solution_or_a_problem_error(models, data):
    saved = data.draw(st.sampled_from(models))
    metadata, tensors = contents(saved)
    part = data.draw(st.sampled_from(["tensor", "json", "problem", "missing"]))
    if part == "tensor":
        name = data.draw(st.sampled_from(sorted(tensors)))
        shape = data.draw(st.just(list(tensors[name].shape)) | st.lists(st.integers(0, 3), max_size=3))
        dtype = data.draw(st.sampled_from([torch.float64, torch.float32, torch.int64, torch.bool]))
        tensors[name] = torch.full(shape, data.draw(st.floats()), dtype=torch.float64).to(dtype)
    elif part == "json":
        names = sorted(name for name in metadata if name.endswith(("report", "passes", "kernels")))
        name = data.draw(st.sampled_from(names))
        metadata[name] = json.dumps(with_damage(json.loads(metadata[name]), data))
    elif part == "problem":
        text, cut = metadata["problem"], data.draw(st.integers(0, len(metadata["problem"])))
        metadata["problem"] = text[:cut] + data.draw(st.text(max_size=3)) + text[cut + data.draw(st.integers(0, 3)) :]
    else:
        name = data.draw(st.sampled_from(sorted([*metadata, *tensors])))
        del (metadata if name in metadata else tensors)[name]
    path = resealed(saved.with_name("malformed"), metadata, tensors)
    try:
        loaded = symode.load(path)
    except symode.ProblemError as error:
        assert str(path) in str(error)
    else:
        assert len(loaded.table(points=2)) >= 1
        assert "status" in loaded.report.to_dict()


TERMINATED_WRITER = """
import signal, sys
from symode.results.files import replacing
with replacing(sys.argv[1]) as file:
    file.write(b"half")
    signal.raise_signal(signal.SIGTERM)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_termination_leaves_the_old_file_and_no_other(tmp_path):
    (target := tmp_path / "table.csv").write_text("old")
    run = subprocess.run([sys.executable, "-c", TERMINATED_WRITER, target])
    assert run.returncode == -signal.SIGTERM
    assert list(tmp_path.iterdir()) == [target]
    assert target.read_text() == "old"
