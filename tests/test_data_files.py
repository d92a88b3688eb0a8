"""Tables as people save them give the same observations as a clean one, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest

from symode.errors import ProblemError
from symode.language import read

MODEL = "y' = -k*y; hare' = y; total = y + hare; y(0) = 1, hare(0) = 0; t in [0, 5]; fit: k\n"
CLEAN = {"y": ([1, 2.5], [1270.25, -0.5])}


@pytest.fixture
def load(tmp_path):
    def system(table, statement="data: my table.csv"):
        (tmp_path / "my table.csv").write_bytes(table if isinstance(table, bytes) else table.encode())
        (tmp_path / "model.txt").write_text(MODEL + statement)
        return read(tmp_path / "model.txt").resolved

    return system


def observed(experiment):
    return {series.name: (series.times.tolist(), series.values.tolist()) for series in experiment.series}


@pytest.mark.parametrize(
    "table",
    [
        "t,y\n1,1270.25\n2.5,-0.5",
        "\ufefft,y\r\n1,1270.25\r\n\r\n2.5,-.5\r\n,\r\n",
        "t,y\r1,1270.25\r2.5,-0.5\r",
        "y, t\n-5E-1, 2.5\n1270.25, 1\n",
        "t;y\n1;1270,25\n2,5;-0,5\n",
        "sep=;\nt;y;\n1;1.270,25;\n2,500;−0,5;\n",
        "t\ty\n1\t1\u00a0270,25\n2,5\t-0,5\n",
        '"t","y"\n"1","1,270.25"\n"2.5","-0.5"\n',
        '"t","y"\n"1","1270,25"\n"2,5","-0,5"\n',
        "  t        y\n  1  1270.25\n2.5     -0.5\n",
        "# t y\n1 1270.25\n2.5 -0.5\n",
        "# t,y\n1,1270.25\n2.5,-0.5\n",
        "#\tt\ty\n1\t1\t1270.25\n2\t2.5\t-0.5\n",
        "Decay of y over time, run 3\n\n# time, y and hare\nrate,100\nday,Y\n1,1270.25\n# paused\n2.5,-0.5\n",
        "Time (s),y [mm]\n1,1270.25\n2.5,-0.5\n",
        "TIME,y(t)\ns,1/s\n1,1270.25\nTIME,y(t)\n2.5,-0.5\n",
        ",Year,y\n0,1,1270.25\n1,2.5,-0.5\n",
        't,y,remark\n1,1270.25,"two\nlines, #1"\n2.5,-0.5,5" pipe\n',
        "t,y,hare\n1,1270.25\n2,NA,\n2.5,-0.5,NaN\n9,,#N/A\n",
        "Température °C\nt,y\n1,1270.25\n2.5,-0.5\n".encode("cp1252"),
    ],
)
def test_forms_of_one_table(load, table):
    (experiment,) = load(table).experiments
    assert observed(experiment) == CLEAN


def test_columns_of_derivatives_definitions_and_noise(load):
    system = load("dy/dt,time,Total,total_sd,k,site\n3,2,5,0.5,1,a\n4,1,,,1,b\n6,2,7,0.25,1,c\n")
    (experiment,) = system.experiments
    assert observed(experiment) == {"y'": ([1, 2, 2], [4, 3, 6]), "total": ([2, 2], [5, 7])}
    assert experiment.series[1].noise.tolist() == [0.5, 0.25]
    assert experiment.series[1].expression == system.outputs[0].expression
    assert "k, site" in system.notes[0]


def test_experiments_by_a_constant(load):
    system = load("t,T,y\n2,300,1\n1,280,2\n1,300,3\n", "T = 290; data: 'my table.csv' BY T")
    (setting,) = system.settings
    assert [(experiment.settings, observed(experiment)) for experiment in system.experiments] == [
        ({setting.symbol: 280}, {"y": ([1], [2])}),
        ({setting.symbol: 300}, {"y": ([1, 2], [3, 1])}),
    ]


def test_several_files(load, tmp_path):
    (tmp_path / "more.csv").write_text("t,hare,u\n0,3,1\n5,4,1\n")
    system = load("t,y,v\n0,1,2\n5,2,2\n", "data: my table.csv, more.csv; input: u from more.csv, v from my table.csv")
    assert observed(system.experiments[0]) == {"y": ([0, 5], [1, 2]), "hare": ([0, 5], [3, 4])}
    assert [measured.values[0] for measured in system.inputs] == [1, 2]


def test_a_measured_input(load):
    system = load("t,u\n6,4\n0,1\n3,\n0,1\n", "input: u from my table.csv; hare(2) = u(2)")
    (measured,) = system.inputs
    assert (measured.times.tolist(), measured.values.tolist()) == ([0, 6], [1, 4])
    condition = system.conditions[-1]
    assert float(condition.samples[0].symbol - condition.expression) == 2


@pytest.mark.parametrize(
    ("table", "line", "words"),
    [
        ("t,y\n1,2\n\n2,spoiled\n", 4, "spoiled"),
        ('t,y,z\n1,2,"a\nb"\n2,inf,c\n', 4, "inf"),
        ("y,t\n2,1\n#DIV/0!,2\n", 3, "#DIV/0!"),
        ("t,y\n1,2\n7.25,1\n", 3, "7.25"),
        ("t,y\n1,2\n,1\n", 3, "no value of t"),
        ("t,y\n1,2\n2,0,5\n", 3, "semicolons"),
        ('t,y\n1,2\n2,"3\n3,4\n', 3, "quotation"),
        ("t\ty\n1\t1,234\n", 2, "thousands"),
        ("t;y\n1,5;1.234\n", 2, "thousands"),
        ("t y hare\n1 2 3\n2 4\n", 3, "NA"),
        ("t,rabbits\n1,2\n", 1, "rabbits"),
        ("t,y,y\n1,2,3\n", 1, "two columns"),
        ("y,hare\n1,2\n", 1, "independent variable"),
        ("site,y,Year\nnorth,2,1\n", 1, "independent variable"),
        ("t,y\n", 1, "no observation"),
        ("t,y,y_sd\n1,2,0\n", 2, "positive"),
        ("1,2\n2,3\n", None, "header"),
        ("#,t,y\n", 1, "no observation"),
        ("", None, "header"),
    ],
)
def test_bad_tables(load, table, line, words):
    with pytest.raises(ProblemError, match=words) as caught:
        load(table)
    assert caught.value.place.line == line


@pytest.mark.parametrize(
    ("table", "words"),
    [("t,u\n0,1\n4,2\n", "whole span"), ("t,v\n0,1\n5,2\n", "column 'u'"), ("t,u\n0,1\n0,2\n5,2\n", "second value")],
)
def test_bad_inputs(load, table, words):
    with pytest.raises(ProblemError, match=words):
        load(table, "input: u from my table.csv")


def test_frames_and_arrays_keep_every_bit(tmp_path):
    (tmp_path / "model.txt").write_text(MODEL)
    problem = read(tmp_path / "model.txt")
    random = np.random.default_rng(0)
    times, values = np.sort(random.uniform(0, 5, 500)), random.normal(size=500) * 10.0 ** random.integers(-99, 99, 500)
    frame = pd.DataFrame({"t": times, "y": values})
    for data in (frame, frame.set_index("t"), {"y": values, "time": times}):
        assert observed(problem.with_data(data).system.experiments[0]) == {"y": (times.tolist(), values.tolist())}
