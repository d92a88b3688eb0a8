"""PEtab problems of the project's own, against likelihoods worked out by hand."""

import numpy as np
import pytest
from scipy import stats
from test_sbml import compartment, document, parameter, reaction, run, species

import symode

# A' = inflow - k*A, from A = 1.
MODEL = document(
    compartment(size=1), species("A"), parameter("k"), parameter("inflow", 0), reaction("A", "", "k*A - inflow")
)
YAML = """format_version: 1
parameter_file: parameters.tsv
problems:
- condition_files: [conditions.tsv]
  measurement_files: [measurements.tsv]
  observable_files: [observables.tsv]
  sbml_files: [model.xml]
"""
PARAMETER_COLUMNS = "parameterId parameterScale lowerBound upperBound nominalValue estimate"
MEASURED = "observableId simulationConditionId time measurement"
OBSERVED = "observableId observableFormula noiseFormula"
TABLES = {
    "parameters": f"{PARAMETER_COLUMNS} | k log10 0.01 100 2 0 | p lin 0 9 3 0",
    "conditions": "conditionId | c",
    "observables": f"{OBSERVED} | y A 0.5",
    "measurements": f"{MEASURED} | y c 1 0.2",
}


@pytest.fixture
def problem(tmp_path):
    def write(yaml=YAML, **tables):
        """Rows are separated by a bar and cells by a space; a dot is an empty cell."""
        for name, rows in (TABLES | tables).items():
            lines = ("\t".join("" if cell == "." else cell for cell in row.split()) for row in rows.split("|"))
            (tmp_path / f"{name}.tsv").write_text("\n".join(lines))
        (tmp_path / "model.xml").write_text(MODEL)
        (tmp_path / "problem.yaml").write_text(yaml)
        return tmp_path / "problem.yaml"

    return write


def normal(measured, means, scales=0.5):
    return -stats.norm.logpdf(measured, means, scales).sum()


A1 = np.exp(-2)
LIKELIHOODS = {
    "plain": ({}, normal(0.2, A1)),
    "conditions with numbers, parameters and gaps": (
        {
            "conditions": "conditionId A inflow | a 5 0 | b p 2 | c . p",
            "measurements": f"{MEASURED} | y a 1 0.2 | y b 1 0.3 | y c 1 0.4 | y c 1 0.5",
        },
        normal([0.2, 0.3, 0.4, 0.5], [5 * A1, 1 + 2 * A1, 1.5 - A1 / 2, 1.5 - A1 / 2]),
    ),
    "parameters of observables and of noise": (
        {
            "observables": f"{OBSERVED} | y observableParameter1_y*A+time noiseParameter1_y",
            "measurements": f"{MEASURED} observableParameters noiseParameters "
            "| y c 1 1 p 0.1 | y c 0 2 p 0.2 | y c 1 3 4 p",
        },
        normal([1, 2, 3], [3 * A1 + 1, 3, 4 * A1 + 1], [0.1, 0.2, 3]),
    ),
    "noise that follows the observable": ({"observables": f"{OBSERVED} | y A 0.1+y"}, normal(0.2, A1, 0.1 + A1)),
    "log10": (
        {"observables": f"{OBSERVED} observableTransformation | y A 0.5 log10"},
        normal(np.log10(0.2), np.log10(A1)) + np.log(0.2 * np.log(10)),
    ),
    "Laplace noise on the logarithm": (
        {"observables": f"{OBSERVED} observableTransformation noiseDistribution | y A 0.5 log laplace"},
        -stats.laplace.logpdf(np.log(0.2), -2, 0.5) + np.log(0.2),
    ),
    "pre-equilibration, of one experiment alone": (
        {
            "conditions": "conditionId inflow A | rest 8 . | c 0 . | reset 0 7",
            "measurements": f"{MEASURED} preequilibrationConditionId "
            "| y c 1 0.2 rest | y c 1 0.3 . | y reset 1 0.4 rest",
        },
        normal([0.2, 0.3, 0.4], [4 * A1, A1, 7 * A1]),
    ),
    "a measurement at infinity": (
        {"conditions": "conditionId inflow | c 8", "measurements": f"{MEASURED} | y c 1 3 | y c inf 5"},
        normal([3, 5], [4 - 3 * A1, 4]),
    ),
}


@pytest.mark.parametrize(("tables", "nll"), LIKELIHOODS.values(), ids=LIKELIHOODS)
def test_the_likelihood_of_a_problem_and_of_its_equation_file(tables, nll, problem, tmp_path):
    path = problem(**tables)
    assert symode.solve(path).report.to_dict()["nll"] == pytest.approx(nll, rel=1e-5)
    assert run("convert", path, "--out", tmp_path / "out.txt").exit_code == 0
    assert symode.solve(tmp_path / "out.txt", reference=False).report.to_dict()["nll"] == pytest.approx(nll, rel=1e-5)


def test_a_fit_from_bounds_alone_with_a_prior_on_the_parameters_scale(problem, tmp_path):
    """The datum puts log10(p) at 1 and the prior at 0, with equal weights."""
    path = problem(
        parameters=f"{PARAMETER_COLUMNS} objectivePriorType objectivePriorParameters | k log10 1e-3 1e3 . 1 . . "
        "| p log10 1e-5 1e5 . 1 parameterScaleNormal 0;0.5",
        observables=f"{OBSERVED} observableTransformation | y A 0.5 lin | z p*(1+0*A+time) 0.5 log10",
        measurements=f"{MEASURED} | y c 1 {np.exp(-0.7)} | y c 2 {np.exp(-1.4)} | z c 0 10",
    )
    run("convert", path, "--out", tmp_path / "out.txt")
    for file in (path, tmp_path / "out.txt"):
        found = symode.solve(file).report.parameters
        assert [found["k"]["value"], found["p"]["value"]] == pytest.approx([0.7, 10**0.5], rel=1e-4)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"yaml": YAML.replace(": 1", ": 2")}, "format 1"),
        ({"yaml": YAML.replace("[model.xml]", "[https://example.invalid/model.xml]")}, "never fetched"),
        ({"yaml": YAML.replace("sbml_files", "files")}, "sbml_files"),
        ({"yaml": "- 1"}, "one problem"),
        ({"yaml": "a: !!python/object:os.PathLike {}"}, "not valid YAML"),
        ({"observables": f"{OBSERVED} | y A+ 1"}, "cannot read the formula"),
        ({"observables": f"{OBSERVED} | y A*q 1"}, "'q' is neither"),
        ({"observables": f"{OBSERVED} | y A*9^9^9^9^9 1"}, "too large"),
        ({"observables": f"{OBSERVED} | y A noiseParameter1_y"}, "no value for noiseParameter1_y"),
        ({"measurements": f"{MEASURED} | y other 1 0.2"}, "no condition is called 'other'"),
        ({"measurements": f"{MEASURED} | y c soon 0.2"}, "measurements.tsv"),
        ({"parameters": "parameterId | k"}, "parameters.tsv.*not a valid PEtab table"),
    ],
)
def test_refusals(changes, words, problem):
    with pytest.raises(symode.ProblemError, match=words):
        symode.read(problem(**changes))
