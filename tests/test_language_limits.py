"""Any input gives a result or a `ProblemError`, within bounded time and memory.

SYMODE_FUZZ=20000 in the environment runs that many examples of each property.
"""

import contextlib
import json
import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from symode.data.tables import TextTable
from symode.errors import ProblemError
from symode.language import dump, parse, restore
from symode.language.problem import Problem
from symode.language.syntax.statements import Draft, Observations
from symode.system.functions import NAMES

fuzz = settings(
    max_examples=int(os.environ.get("SYMODE_FUZZ", "150")),
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
BASE = "y'' = -k*y; x' = y; k = 2; f(u) = u^2; y(0) = 1; t in [0, 1]\n"
ARRAYS = "v' = A*v; v(0) = [1, 2]; A = [[0, 1], [2, 3]]\nu[i]' = i for i in 1..3\n"

ATOMS = ["y", "x", "y'", "t", "k", "a", "e", "pi", "0", "1", "2", "0.5", "1e300", "1e-300", "y(0)", "y(t - 1)", "dx/dt"]
FORMS = ["{} + {}", "{} - {}", "{}*{}", "{}/({})", "({})^({})", "-({})", "({})'", "f({})", "f'({})", "y({})"]
FORMS += ["diff({}, {})", "({}).subs({}, {})", "Piecewise(({}, {} < {}), (1, True))", "integrate({}, (t, 0, {}))"]
FORMS += ["Max({}, {})", "Mod({}, {})", "atan2({}, {})", "Abs({})", "sqrt({})", "exp({})", "besselk({}, {})"]
ATOMS += ["v", "A", "u", "i", "u[i]", "u[i+1]", "A[1,2]", "v'", "v(0)", "1j"]
FORMS += ["[{}, {}]", "({})[{}]", "u[{}]", "({}).T", "dot({}, {})", "cross({}, {})", "norm({})", "inv({})", "eye({})"]
FORMS += [
    "sum({} for i in 1..{})",
    "[{} for i in 1..2 if {} < {}]",
    "prod({})",
    "diag({})",
    "kron({}, {})",
    "({} > {})",
]
formulas = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: (
        st.builds(str.format, st.sampled_from(FORMS), inner, inner, inner)
        | st.builds("{}({})".format, st.sampled_from(sorted(NAMES)), inner)
    ),
    max_leaves=12,
)
STATEMENTS = ["z' = {}", "a = {}", "{} = {}", "x(0) = {}", "g(k) = {}; z' = g({})", "energy: {}", "guess: y = {}"]
STATEMENTS += ["history: y = {}", "fit: a", "fit: {}", "fit: a = {} in [0, {}]", "vary: a in [{}, {}]"]
STATEMENTS += ["at t = {} every {}: y = 1", "when {} = 0 and {} < 0: stop", "when {} > 1: y = {}"]
STATEMENTS += ["z[i]' = {} for i in 1..2", "a[i] = {} for i in 1..{}", "z[i]' = {} for i in 1..40 if {} > 0"]
STATEMENTS += ["z' = {}; z(0) = {}", "v(1) = {}", "when u[i] > {}: v = {} for i in 1..2", "{} -> z: {}"]
statements = st.builds(str.format, st.sampled_from(STATEMENTS), formulas, formulas)
WORDS = [*ATOMS, *"()[]{},;:=+-*/^'.<>&|~#\n\t \"²⁻ẋ√½π", "..", "in", "and", "not", "d", "dt", "d2y", "diff(", "Eq("]
WORDS += [" for ", " for i in 1..2", " if ", "sum(", ".T", "u[", "->"]
WORDS += ["fit:", "vary:", "set:", "tol", "at ", "when ", " every ", "stop", "exact:", "invariant:", "input:", "inf"]


@seed(1)
@fuzz
@given(st.lists(statements, min_size=1, max_size=2))
def test_well_formed_statements(lines):
    try:
        problem = parse(BASE + ARRAYS + "\n".join(lines))
    except ProblemError as error:
        assert error.place.line
    else:
        assert problem._repr_latex_()
        again = restore(*dump(problem)).resolved
        assert [e.expression for e in again.equations] == [e.expression for e in problem.resolved.equations]


@seed(2)
@fuzz
@given(st.lists(st.sampled_from(WORDS) | st.characters(), max_size=14).map("".join))
def test_scrambled_text(text):
    for attempt in (lambda: parse(BASE + ARRAYS + text), lambda: parse(BASE + ARRAYS).override({text: 1, "k": text})):
        try:
            assert attempt().resolved.variables
        except ProblemError as error:
            assert error.message


@seed(3)
@fuzz
@given(st.lists(st.sampled_from([*'ty,,;\t \n\n\n"#.-01\r', "NA", "y_sd", "1,234", "t,y\n"]), max_size=30).map("".join))
def test_scrambled_tables(text):
    draft = parse(BASE).draft
    data = Observations(TextTable("table", text), (), draft.entries[0].place)
    with contextlib.suppress(ProblemError):
        (experiment,) = Problem.from_draft(Draft((*draft.entries, data))).resolved.experiments
        assert all(0 <= series.times.min() <= series.times.max() <= 1 for series in experiment.series)


SAVED = dump(
    parse(BASE + ARRAYS + "fit: a = 1 in [0, 2], x(0); when y = 0: y' = (a*y)'; at t = 1: stop; exact: x = sin(t)")
)[0]
PIECES = [None, -1, 10**30, 0.5, "", [], {}, "y", "time", "none", "tuple", "sum", "call", "builtin", "fit", "span"]
PIECES += ["for", "vector", "subscript", "index", "comprehension"]


@seed(4)
@fuzz
@given(st.lists(st.integers(0, 20), min_size=1, max_size=9), st.sampled_from(PIECES))
def test_damaged_dumps(path, piece):
    saved = json.loads(SAVED)
    holder, key = saved, "entries"
    for step in path:
        if isinstance(holder[key], list) and holder[key]:
            holder, key = holder[key], step % len(holder[key])
    holder[key] = piece
    try:
        assert restore(json.dumps(saved), {}).resolved.variables
    except ProblemError as error:
        assert str(error)


def chain(first, step, count):
    """Definitions a0 to a{count}, each from the one before."""
    lines = [f"a{n + 1} = " + step.replace("@", f"a{n}") for n in range(count)]
    return "\n".join([f"a0 = {first}", *lines, f"z' = a{count}"])


PAST_THE_LIMITS = [
    "#" * 2_000_001,
    "a = " + "(" * 5000,
    "a = " + "-" * 5000 + "1",
    "a = " + "2^" * 5000 + "1",
    "z' = y" + ".diff(t)" * 5000,
    "z' = y" + "'" * 5000,
    "z' = diff(y, (t, 10^9))",
    "a = " + "9" * 100_000,
    "a = 1e999999999",
    "a = 9^9^9^9",
    "a = exp(exp(exp(9)))",
    "a = gamma(10^9)",
    "a = factorial(10^9)",
    "z' = (2*y)^(10^12)",
    "z' = ((2*y)^1000)^1000",
    "z' = (2^(1e300*t))^(1/t)",
    "g(u) = 9^9^9^u; a = g(9)",
    "at t = 0 every 1e-12: y = 1",
    "z[i]' = 1 for i in 1..10^12",
    "z[i,j,k]' = 1 for i in 1..1000 for j in 1..1000 for k in 1..1000",
    "z[i,j]' = 1 for i in 1..90000 for j in 1..i",
    "z' = sum(y^j for j in 1..10^9)",
    "z[i]' = sum(z[j]^i for j in 1..5000) for i in 1..5000",
    "z' = trace(eye(10^5))",
    "z' = trace(ones(300, 300)^2)",
    "z' = det(ones(30, 30))",
    "z' = trace([[y, 1], [1, y]]^(2^40))",
    "z[1]' = 1; z[10^9]' = 1; a = norm(z)",
    chain("10", "@*@", 100),
    chain("y", "sin(@) + cos(@)", 100),
    chain("y", "sin(@)", 5000),
    chain("log(y)", "tanh(@)", 12),
    chain("y*exp(y)/(1 + y^2)", "@'", 100),
    "g0(u) = u + sin(u)\n" + "\n".join(f"g{n + 1}(u) = g{n}(g{n}(u))" for n in range(60)),
    "z' = (" + "*".join(f"(t + {n})" for n in range(3000)) + ")'",
]
REFUSER = """
import json, resource, sys
from symode.errors import ProblemError
from symode.language import parse
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for text in json.load(sys.stdin):
    try:
        parse(text)
        print("accepted")
    except ProblemError as error:
        print(error.message)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's caps on a process")
def test_refusal_past_the_limits_under_caps_on_memory_and_time():
    texts = json.dumps([BASE + text for text in PAST_THE_LIMITS])
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    run = subprocess.run([sys.executable, "-c", REFUSER], input=texts, capture_output=True, text=True, env=environment)
    assert run.returncode == 0, run.stderr
    messages = run.stdout.splitlines()
    assert len(messages) == len(PAST_THE_LIMITS)
    assert [message for message in messages if "limit" not in message] == []


@pytest.mark.parametrize(
    "text",
    [
        "z' = " + "1 - sin(2*" * 24 + "y" + ")" * 24,
        "z' = " + "(" * 50 + "y" + ")" * 50,
        "z' = " + " + ".join(f"{n}*sin({n}*t)" for n in range(500)),
        chain("1", "sqrt(@ + 1.1)", 1200),
        chain("1.0000001", "@*@", 25),
    ],
    ids=["functions", "brackets", "long sum", "long chain", "squares"],
)
def test_large_input_within_the_limits(text):
    assert restore(*dump(parse(BASE + text))).resolved.variables == ("y", "x", "z")
