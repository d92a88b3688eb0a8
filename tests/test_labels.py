"""A label that is typed in two ways never splits a subject in two, or takes away its doses."""

import pytest

import symode

STUDY = "A' = -k*A; A(0) = 0; t in [0, 4]; fit: k per ID\nat t from doses.csv: A += amt\ndata: levels.csv by ID"
LEVELS = "ID,t,A\nZoé B,1,6\nZoé B,2,4\nBob,1,12\nBob,2,8\n"
DOSES = "ID,t,amt\nZoé B,0,10\nBob,0,20\n"


def read(folder, levels=LEVELS, doses=DOSES):
    for name, text in {"study.txt": STUDY, "levels.csv": levels, "doses.csv": doses}.items():
        (folder / name).write_text(text, encoding="utf-8")
    return symode.read(folder / "study.txt").system


@pytest.mark.parametrize("spelling", ["Zoe\u0301 B", "Zoé\u00a0B", "Zoé  B"])
def test_labels_that_look_the_same_are_one(tmp_path, spelling):
    system = read(tmp_path, LEVELS.replace("Zoé B", spelling, 1), DOSES.replace("Zoé B", spelling))
    assert [experiment.tabled for experiment in system.experiments] == [(20,), (10,)]


@pytest.mark.parametrize(
    ("levels", "doses", "words"),
    [
        (LEVELS.replace("Bob,2", "BOB,2"), DOSES, "line 5: ID = 'BOB' may be a slip for 'Bob'"),
        (LEVELS, DOSES + "Bob.,1,20\n", "line 4: ID = 'Bob.' may be a slip for 'Bob'"),
        (LEVELS, DOSES.replace("Bob", "Robert"), "line 3: this row belongs to no experiment .* ID = Bob has no row"),
        (LEVELS, DOSES.replace("ID", "subject"), "'subject' holds the values of ID"),
        (LEVELS, "ID,t,amt\n", "has no rows"),
    ],
)
def test_what_may_be_a_slip_is_refused(tmp_path, levels, doses, words):
    with pytest.raises(symode.ProblemError, match=words):
        read(tmp_path, levels, doses)


def test_a_subject_may_lack_doses_and_a_dose_its_subject(tmp_path):
    assert "no row for ID = Bob" in read(tmp_path, doses=DOSES.replace("Bob,0,20\n", "")).notes[0]
    assert "belong to no experiment" in read(tmp_path, doses=DOSES + "Eve,0,5\n").notes[0]
