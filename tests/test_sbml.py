"""SBML models of the project's own, against closed forms that follow from the specification."""

import libsbml
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import symode
from symode.cli.commands import commands

TIMES = np.array([0.0, 0.5, 1.5, 2.0])
CORE = 'xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2"'
COMP = 'xmlns:comp="http://www.sbml.org/sbml/level3/version1/comp/version1" comp:required="true"'


def math(formula):
    """MathML, in which `now` is the time."""
    tree = libsbml.parseL3Formula(formula.replace("now", "time"))
    return libsbml.writeMathMLToString(tree).partition("?>")[2]


def compartment(name="cell", size=2, constant="true"):
    return "Compartments", f'<compartment id="{name}" size="{size}" constant="{constant}"/>'


def species(name, start='initialConcentration="1"', inside="cell", amount="false", boundary="false", more=""):
    flags = f'hasOnlySubstanceUnits="{amount}" boundaryCondition="{boundary}" constant="false"'
    return "Species", f'<species id="{name}" compartment="{inside}" {start} {flags} {more}/>'


def parameter(name, value=1, constant="true"):
    return "Parameters", f'<parameter id="{name}" value="{value}" constant="{constant}"/>'


def variable(name, value=1):
    return parameter(name, value, "false")


def rule(kind, name, formula):
    target = f'variable="{name}"' if name else ""
    return "Rules", f"<{kind}Rule {target}>{math(formula)}</{kind}Rule>"


def initially(name, formula):
    return "InitialAssignments", f'<initialAssignment symbol="{name}">{math(formula)}</initialAssignment>'


def function(name, formula):
    return "FunctionDefinitions", f'<functionDefinition id="{name}">{math(formula)}</functionDefinition>'


def reaction(reactant, product, law, count='stoichiometry="1" constant="true"', local=""):
    sides = ""
    if reactant:
        sides += f'<listOfReactants><speciesReference species="{reactant}" stoichiometry="1" constant="true"/>'
        sides += "</listOfReactants>"
    if product:
        sides += f'<listOfProducts><speciesReference species="{product}" {count}/></listOfProducts>'
    locals_ = local and f'<listOfLocalParameters><localParameter id="k" value="{local}"/></listOfLocalParameters>'
    kinetics = law and f"<kineticLaw>{math(law)}{locals_}</kineticLaw>"
    return "Reactions", f'<reaction id="J" reversible="false">{sides}{kinetics}</reaction>'


def event(trigger, initial="true", more="", **changes):
    assigned = "".join(f'<eventAssignment variable="{n}">{math(v)}</eventAssignment>' for n, v in changes.items())
    return "Events", (
        f'<event useValuesFromTriggerTime="true"><trigger initialValue="{initial}" persistent="true">{math(trigger)}'
        f"</trigger>{more}<listOfEventAssignments>{assigned}</listOfEventAssignments></event>"
    )


def contents(parts):
    kinds = dict.fromkeys(kind for kind, _ in parts)
    return "\n".join(f"<listOf{k}>{''.join(xml for kind, xml in parts if kind == k)}</listOf{k}>" for k in kinds)


def document(*parts, attributes=""):
    model = f'<model id="m" {attributes}>{contents(parts)}</model>'
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<sbml {CORE}>{model}</sbml>'


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "model.xml").write_text(text, encoding="utf-8")
        return str(tmp_path / "model.xml")

    return save


def run(*words):
    return CliRunner().invoke(commands, list(map(str, words)))


DECAY = (
    compartment(),
    species("A"),
    species("B", 'initialAmount="0"'),
    parameter("k", 3),
    reaction("A", "B", "k*A*cell"),
)
GROWING = compartment(constant="false"), rule("rate", "cell", "2")
decayed = np.exp(-3 * TIMES)

MODELS = {
    "reaction": (DECAY, {"A": decayed, "B*cell": 2 - 2 * decayed, "k": 3}),
    "amounts": (
        (compartment(), species("A", amount="true"), reaction("A", "", "3*A")),
        {"A": 2 * decayed},
    ),
    "two compartments": (
        (*DECAY[:2], compartment("out", 4), species("B", inside="out"), reaction("A", "B", "6*A")),
        {"A": decayed, "B": 1.5 - decayed / 2},
    ),
    "boundary species": (
        (compartment(), species("A", boundary="true"), species("B"), reaction("A", "B", "A")),
        {"A": 1, "B": 1 + TIMES / 2},
    ),
    "local parameter": ((*DECAY[:4], reaction("A", "B", "k*A*cell", local=1)), {"A": np.exp(-TIMES), "k": 3}),
    "conversion factor": (
        (*DECAY[:2], species("B", more='conversionFactor="k"'), *DECAY[3:]),
        {"B": 4 - 3 * decayed},
    ),
    "varying stoichiometry": (
        (
            compartment(),
            species("B"),
            reaction("", "B", "2", 'id="n" constant="false"'),
            rule("assignment", "n", "now"),
        ),
        {"B": 1 + TIMES**2 / 2},
    ),
    "dilution": ((*GROWING, species("A"), reaction("A", "", "3*A*cell")), {"A": decayed / (1 + TIMES)}),
    "rate rule on a concentration": ((*GROWING, species("A"), rule("rate", "A", "1")), {"A": 1 + TIMES}),
    "algebraic rule": ((*DECAY, variable("x"), rule("algebraic", "", "x^3 - A")), {"x": np.exp(-TIMES)}),
    "initial assignments": (
        (*DECAY, parameter("p"), variable("q"), rule("assignment", "q", "5*A + J"), initially("p", "q + now")),
        {"p": 11, "q": 11 * decayed},
    ),
    "functions": (
        (function("f", "lambda(x, y, x - 2*y)"), variable("x"), parameter("y", 4), rule("rate", "x", "f(y, 1)")),
        {"x": 1 + 2 * TIMES},
    ),
    "rateOf": (
        (*GROWING, species("A"), variable("r"), rule("assignment", "r", "rateOf(A)")),
        {"r": -((1 + TIMES) ** -2)},
    ),
    "delay": ((variable("x"), rule("rate", "x", "delay(x, 5)")), {"x": 1 + TIMES}),
    "truth values and remainders": (
        (variable("x", 0), rule("rate", "x", "xor(now > 1, true, 3) + rem(-7, 2) + quotient(-7, 2) + log(2, 8)")),
        {"x": -np.minimum(TIMES, 1)},
    ),
    "event on a parameter": (
        (variable("x", 0), variable("k"), rule("rate", "x", "k"), event("x >= 1", k="3")),
        {"x": [0, 0.5, 2.5, 4]},
    ),
    "event on a size": (
        (compartment(constant="false"), species("A"), event("now > 1", cell="8")),
        {"A": [1, 1, 0.25, 0.25]},
    ),
    "events that are true at the start": (
        (variable("x"), variable("y"), event("now >= 0", "false", x="5"), event("now >= 0", y="5")),
        {"x": 5, "y": 1},
    ),
    "simultaneous events use the earlier values": (
        (variable("x", 1), variable("y", 2), event("now > 1", x="y"), event("2*now > 2", y="x")),
        {"x": [1, 1, 2, 2], "y": [2, 2, 1, 1]},
    ),
    "a trigger persists though another event undoes it": (
        (variable("x", 0), variable("y"), rule("rate", "x", "1"), event("x > 1", x="-9"), event("2*x > 2", y="7")),
        {"y": [1, 1, 7, 7]},
    ),
    "event that a constant switches off": ((*DECAY, event("k > 5 && now > 1", A="1")), {"A": decayed}),
    "ids with other meanings": (
        (
            *(variable(name) for name in ("t", "sin", "energy", "when")),
            parameter("dA", 6),
            parameter("dt", 3),
            rule("rate", "t", "dA/dt"),
            rule("rate", "sin", "cos(now)"),
            rule("rate", "when", "sin(pi/2)"),
            rule("assignment", "energy", "t*when"),
        ),
        {"t": 1 + 2 * TIMES, "sin": 1 + np.sin(TIMES), "energy": (1 + 2 * TIMES) * (1 + TIMES)},
    ),
}


@pytest.mark.parametrize(("parts", "truth"), MODELS.values(), ids=MODELS)
def test_a_model_and_its_equation_file_solve_to_the_closed_form(parts, truth, saved):
    path = saved(document(*parts))
    solution = symode.solve(symode.read(path, span=(0, 2)))
    for expression, values in truth.items():
        np.testing.assert_allclose(solution.evaluate(expression, TIMES), np.broadcast_to(values, 4), atol=1e-5)

    converted = symode.solve(symode.parse(run("convert", path, "--span", "0,2").output), reference=False)
    rows = [[name.rstrip("_") for name in converted.variables].index(name) for name in solution.variables]
    np.testing.assert_allclose(converted(TIMES)[rows], solution(TIMES), atol=1e-9)


def test_an_equation_file_has_the_reactions_as_reactions(saved):
    lines = run("convert", saved(document(*DECAY, attributes='name="Decay&#10;y\' = 1"'))).output.splitlines()
    assert lines[0] == "# Decay y' = 1"
    assert {"A -> B: k*A", "A(0) = 1", "k = 3", "t in [0, 100]"} <= set(lines)


def test_level_2(saved):
    model = libsbml.readSBMLFromString(document(*DECAY))
    assert model.setLevelAndVersion(2, 4, False)
    solution = symode.solve(symode.read(saved(libsbml.writeSBMLToString(model)), span=(0, 2)))
    np.testing.assert_allclose(solution(TIMES)[0], decayed, atol=1e-6)


def composed(definitions, submodel):
    submodels = f'<comp:listOfSubmodels><comp:submodel comp:id="s" comp:modelRef="{submodel}"/></comp:listOfSubmodels>'
    return f'<sbml {CORE} {COMP}><model id="top">{submodels}</model>{definitions}</sbml>'


def test_submodels_are_flattened(saved):
    definition = f'<comp:modelDefinition id="d">{contents(DECAY)}</comp:modelDefinition>'
    path = saved(composed(f"<comp:listOfModelDefinitions>{definition}</comp:listOfModelDefinitions>", "d"))
    np.testing.assert_allclose(symode.solve(symode.read(path, span=(0, 2))).evaluate("s__A", TIMES), decayed, atol=1e-6)


def test_the_commands_take_sbml(saved, tmp_path):
    path = saved(document(*DECAY))
    model = tmp_path / "decay.safetensors"
    pd.DataFrame({"t": [1.0], "A": [1 + np.exp(-1)]}).to_csv(tmp_path / "a.csv", index=False)
    assert "total = A + B" in run("check", path, "--span", "0,2").output
    solved = run("solve", path, "--span", "0..2", "--set", "k=1", "--data", tmp_path / "a.csv", "--save", model)
    assert "sse 1\n" in solved.output or "sse 1," in solved.output
    assert symode.load(model)(1.0)[0] == pytest.approx(np.exp(-1))
    run("sweep", path, "--span", "0,1", "--over", "k=1,2", "--at", "1", "--jobs", "1", "--out", tmp_path / "s.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "s.csv").A, np.exp([-1, -2]), rtol=1e-6)
    assert "--span" in run("solve", path).output


def doubling_functions(count):
    calls = [function(f"f{i + 1}", f"lambda(x, f{i}(x) + f{i}(x))") for i in range(count)]
    return function("f0", "lambda(x, x*x)"), *calls, variable("x"), rule("rate", "x", f"f{count}(x)")


def doubling_submodels(count):
    def definition(i):
        inner = "".join(f'<comp:submodel comp:id="{name}" comp:modelRef="d{i - 1}"/>' for name in "ab")
        body = f"<comp:listOfSubmodels>{inner}</comp:listOfSubmodels>" if i else contents(DECAY)
        return f'<comp:modelDefinition id="d{i}">{body}</comp:modelDefinition>'

    definitions = "".join(map(definition, range(count + 1)))
    return composed(f"<comp:listOfModelDefinitions>{definitions}</comp:listOfModelDefinitions>", f"d{count}")


EXTERNAL = (
    '<comp:listOfExternalModelDefinitions><comp:externalModelDefinition comp:id="e" comp:source="other.xml"/>'
    "</comp:listOfExternalModelDefinitions>"
)
FLUX_BALANCE = 'xmlns:fbc="http://www.sbml.org/sbml/level3/version1/fbc/version2" fbc:strict="true"'
REFUSED = {
    "delayed event": document(variable("x"), event("now > 1", more=f"<delay>{math('1')}</delay>", x="2")),
    "priority": document(variable("x"), *[event("now > 1", more=f"<priority>{math('1')}</priority>", x="2")] * 2),
    "fast reaction": document(*DECAY)
    .replace("version2", "version1")
    .replace('version="2"', 'version="1"')
    .replace("reversible", 'fast="true" reversible'),
    "no kinetic law": document(*DECAY[:4], reaction("A", "B", "")),
    "package 'fbc'": document(*DECAY, attributes=FLUX_BALANCE),
    "no finite value": document(*DECAY).replace('value="3"', ""),
    "line 5: this is not valid SBML": document(*DECAY).replace("<ci> k </ci>", "<ci> q </ci>"),
    "not well-formed": document(*DECAY)[:-20],
    "not SBML": "<html/>",
    "DOCTYPE": '<!DOCTYPE sbml [<!ENTITY name SYSTEM "other.xml">]><sbml/>',
    "another file": composed(EXTERNAL, "e"),
    "200 levels": f"<sbml {CORE}>" + "<a>" * 100_000,
    "2,000 operands": document(*DECAY).replace("<ci> k </ci>", "<ci> k </ci>" * 3000),
    "functions written out": document(*doubling_functions(30)),
    "depend on one another": document(*doubling_functions(100)),
    "submodels written out": doubling_submodels(60),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_is_not_supported_is_refused_by_name(words, saved):
    with pytest.raises(symode.ProblemError, match=words):
        symode.read(saved(REFUSED[words]), span=(0, 1))


def test_without_libsbml_the_error_names_the_extra(saved, monkeypatch):
    monkeypatch.setattr("symode.language.formats.find_spec", lambda _: None)
    with pytest.raises(symode.ProblemError, match="extra 'sbml'"):
        symode.read(saved(document(*DECAY)), span=(0, 1))
