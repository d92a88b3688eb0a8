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
        "y,year\n1270.25,1\n-0.5,2.5\n",
        "y,Zeit\n1270.25,1\n-0.5,2.5\n",
        "T,y\n1,1270.25\n2.5,-0.5\n",
        "T,y,site\n1,1270.25,a\n2.5,-0.5,b\n",
        "No,Time_s,y\n1,1,1270.25\n2,2.5,-0.5\n",
        "temperature,hours,y\n2,1,1270.25\n3,2.5,-0.5\n",
        "hours,T,y\n1,290,1270.25\n2.5,291,-0.5\n",
        "day,y,rain,cases per day\n1,1270.25,2,1\n2.5,-0.5,3,2\n",
        "Zeit,y,Druck\n1,1270.25,1013\n2.5,-0.5,1020\n",
        "id,t,y\n#1,1,1270.25\n# paused\n#2,2.5,-0.5\n",
        "#;t;y\n#1;1;1270,25\n#2;2,5;-0,5\n",
        "t,y\n1,1270.25\n#2,7\n2.5,-0.5\n",
        "id,t,y\n1,1,1270.25\n# 2,2,7\n3,2.5,-0.5\n",
        "Température °C\nt,y\n1,1270.25\n2.5,-0.5\n".encode("cp1252"),
    ],
)
def test_forms_of_one_table(load, table):
    (experiment,) = load(table).experiments
    assert observed(experiment) == CLEAN


@pytest.mark.parametrize(
    ("table", "values"),
    [
        ("t,y\n0,100\n1,60.653\n", [100, 60.653]),
        ("t y\n0 5.020\n1 3.679\n", [5.02, 3.679]),
        ("t;y\n0;5,020\n1;3,679\n", [5.02, 3.679]),
        ("t;y\n0;5.020\n1;0.679\n", [5.02, 0.679]),
        ("t;y;pH\n0;5.020;7.1\n1;3.679;7\n", [5.02, 3.679]),
        ("t;y\n0;1.005.020\n1;3.679\n", [1005020, 3679]),
        ("day,y,deaths\n0,3,0\n1,8,1\n2,26,0\n3,76,4\n4,225,12\n5,298,9\n", [3, 8, 26, 76, 225, 298]),
        ("t,y,id\n0,3,01\n1,8,02\n", [3, 8]),
    ],
)
def test_numbers_with_one_reading(load, table, values):
    assert observed(load(table).experiments[0])["y"][1] == values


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
        ("site,y\nnorth,2\n", 1, "independent variable"),
        ("No,y\n1,2\n2,3\n", 1, "independent variable"),
        ("T (°C),y\n1,2\n3,3\n", 1, "independent variable"),
        ("k,y\n1,2\n3,3\n", 1, "independent variable"),
        ("y,pH\n1,4\n3,3\n", 1, "independent variable"),
        ("hours,T,y\n0,2,5\n1,2.5,4\n", 1, "'hours', 'T' may hold"),
        ("T,hours,y\n2,0,5\n2.5,9,4\n", 1, "'T', 'hours' may hold"),
        ("Messung,Zeit,y\n1,0,5\n2,20,4\n", 1, "'Messung', 'Zeit' may hold"),
        ("day,hour,y\n1,0,5\n1,2,4\n", 1, "'day', 'hour' may hold"),
        ("clock,pH,y\n10:30,2,5\n11:00,3,4\n", 1, "'clock', 'pH' may hold"),
        ("t;y\n0;5.020\n1;3.679\n", 2, "5020 without"),
        ("t\ty\n0\t806\n1\t1.113\n", 3, "thousands"),
        ("t,y\n0,610\n1,806\n2,1.113\n", 4, "thousands"),
        ("t;y\n0;610\n1;806\n2;1,113\n", 4, "thousands"),
        ("t,y,note\n0,5,2\n1,3,7\n", 2, "'5,2' may be one number"),
        ("t,y,note\n0,5.2,\n1,3,7\n", 3, "'3,7' may be one number"),
        ("t,y,pH\n0,5,12\n1,3,07\n", 2, "semicolons"),
        ("t,y,pH\n0,5,1\n1,3,7\n2,2,7\n3,1,9\n4,1,4\n5,1,1\n", 2, "semicolons"),
        ("t,y,pH\n0,200,1\n1,148,8\n2,109,3\n3,81,9\n4,60,2\n5,44,6\n", 2, "semicolons"),
        ("t,y,pH\n0,5,1\n1,5,0\n2,4,9\n3,4,8\n4,4,7\n5,4,6\n6,4,5\n7,4,4\n8,4,3\n", 2, "semicolons"),
        ("y,Messung\n5,1\n4,2\n", 1, "independent variable"),
        ("# As of 4 March 1978\nt,y\n", 2, "no observation"),
        ("t,y,a,b\n0,5,5,02\n1,5,3,68\n", 2, "semicolons"),
        ("id,t,y\nA0,0,5\n#1,1,4\n", 3, "label '#1'"),
        ("id,t,y\nblank,0,5\n# 1,1,4\n", 3, "label '# 1'"),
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


def test_frames_are_copied_and_read_by_their_types(tmp_path):
    (tmp_path / "model.txt").write_text(MODEL.replace("[0, 5]", "[0, 0.3]"))
    frame = pd.DataFrame(
        {
            "id": ["#1", "#2", "#3"],
            "t": np.array([0.1, 0.2, 0.3], dtype=np.float32),
            "y": [1.234, 806.0, 610.0],
            "hare": pd.array([1, None, 3], dtype="Int64"),
            "total": ["2,5", None, "NA"],
        }
    )
    problem = read(tmp_path / "model.txt").with_data(frame.set_index(["id", "t"]))
    frame.loc[0, "y"] = 0
    assert observed(problem.override({"k": 1}).system.experiments[0]) == {
        "y": ([0.1, 0.2, 0.3], [1.234, 806, 610]),
        "hare": ([0.1, 0.3], [1, 3]),
        "total": ([0.1], [2.5]),
    }
    with pytest.raises(ProblemError, match="row 1: 'inf'"):
        problem.with_data({"t": [0, 0.1], "y": [1, np.inf]})
