"""Any input gives a result or a `ProblemError`, within bounded time and memory.

SYMODE_FUZZ=20000 in the environment runs that many examples of each property.
"""

import contextlib
import copy
import json
import os
import re
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from symode.api.task import prepare
from symode.compiler.export.description import describe
from symode.data.tables import TextTable
from symode.errors import ProblemError
from symode.language import dump, parse, read, restore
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
ATOMS += ["s", "y(s)", "inf", "y(inf)", "y(1)"]
FORMS += ["integrate({}, (s, {}, {}))", "integrate(({})*y(s), (s, 0, t))", "caputo({}, {})", "caputo(y, {})"]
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
STATEMENTS += ["2p + q <-> ({})*r: {}", "0 -> p: {}", "lagrangian: {}", "lagrangian: q'^2 + ({})*q", "invariant: auto"]
STATEMENTS += ["steady: t in [0, {}] lasting {}", "steady: t in [{}, 1] if {}", "plot: {}", "plot: {} vs {}"]
STATEMENTS += ["noise: y ~ normal({})", "noise: {} ~ poisson", "y_sd = {}", "fit: a per k", "fit: a = {} per {}"]
STATEMENTS += ["fit: a; prior: a ~ lognormal({}, {})", "fit: a; prior: {} ~ uniform(0, 1)", "set: modes = 2"]
STATEMENTS += ["caputo(z, {}) = {}", "z = {}*z(0) + {}", "when {} or not {}: k = 1", "at t = {}: record"]
statements = st.builds(str.format, st.sampled_from(STATEMENTS), formulas, formulas)
SPANS = ["[0, 1]"] * 4 + ["[0, inf]", "[-inf, inf]", "[0, L]; fit: L; y(L) = 0"]
WORDS = [*ATOMS, *"()[]{},;:=+-*/^'.<>&|~#\n\t \"²⁻ẋ√½π", "..", "in", "and", "not", "d", "dt", "d2y", "diff(", "Eq("]
WORDS += [" for ", " for i in 1..2", " if ", "sum(", ".T", "u[", "->"]
WORDS += ["fit:", "vary:", "set:", "tol", "at ", "when ", " every ", "stop", "exact:", "invariant:", "input:", "inf"]
WORDS += [
    "<->",
    "lagrangian:",
    "steady:",
    " lasting ",
    "noise:",
    "prior:",
    "normal",
    " per ",
    "plot:",
    " vs ",
    " from ",
]


@seed(1)
@fuzz
@given(st.sampled_from(SPANS), st.lists(statements, min_size=1, max_size=2))
def test_well_formed_statements(span, lines):
    try:
        problem = parse(BASE.replace("[0, 1]", span) + ARRAYS + "\n".join(lines))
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


# Files that can be solved, with every kind of statement between them.
FILES = [
    BASE + ARRAYS + "u(0) = 0; y'(0) = 0; x(0) = 0; when y = 0: y' = k*y'; at t = 1: stop; exact: x = sin(t)",
    "2A <-> B: k*A^2 - B; 0 -> A: 1; k = 2; A(0) = 1; B(0) = 0; t in [0, 2]; steady: t in [0, 1] lasting 1e3",
    "lagrangian: (x'^2 + y'^2)/2 - y^2; x(0) = 1; y(0) = 0; x'(0) = 0; y'(0) = 1; t in [0, 1]; plot: y vs x",
    "caputo(y, a) = -y; vary: a in [0.5, 0.7]; y(0) = 1; t in [0, 1]; plot: y, 2*y",
    "y' = -integrate(exp(s - t)*y(s), (s, t - 1, t)) - y(t/2); history: y = 1; t in [0, 2]; a = y(1)",
    "y = t + integrate(t*s*y(s), (s, 0, 1)); t in [0, 1]",
    "1j*y' = (2 + 0.5j)*y; y(0) = 1; t in [0, 1]; a = abs(y); when re(y) < 0: record",
    "y'' = y + 1; y(0) = 1; y(L) = 0; y'(L) = 0; t in [0, L]; fit: L = 1 in [0, 9]",
    "y'' = (t^2 - a)*y; y(-inf) = y(inf) = 0; integrate(y^2, (t, -inf, inf)) = 1; t in [-inf, inf]; fit: a",
    "x'' = -x - k*sign(x'); k = 0.3; x(0) = 2; x'(0) = 0; t in [0, 1]; at t = 0 every 0.5: k += 1",
    "y' = -k*y; y(0) = 0; t in [0, 2]; at t from d.csv: y += a; data: y.csv by ID; fit: k = 1 per ID, s\n"
    "noise: y ~ lognormal(s); prior: k ~ normal(1, 2)",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "d.csv").write_text("ID,t,a\nA,0,1\nB,0,2\nB,1,2\n")
    (folder / "y.csv").write_text("ID,t,y\nA,1,0.4\nA,2,<0.2\nB,1,2.6\nB,2,1\n")
    return folder


def checked(folder, text):
    """Do what `symode check` does, and return the problem."""
    (folder / "file.txt").write_text(text, encoding="utf-8")
    problem = read(folder / "file.txt")
    assert describe(prepare(problem, {}).model)
    return problem


@pytest.fixture(scope="module")
def dumps(folder):
    return [dump(checked(folder, text)) for text in FILES]


@seed(4)
@fuzz
@given(st.sampled_from(FILES), st.randoms(use_true_random=True), st.sampled_from([*WORDS, *ATOMS, ""]) | formulas)
def test_a_file_with_one_slip(folder, text, random, slip):
    word = random.choice(list(re.finditer(r"[\w.]+|\S", text)))
    try:
        checked(folder, text[: word.start()] + slip + text[word.end() :])
    except ProblemError as error:
        assert error.message


def slots(holder):
    """Yield every place in nested lists and dicts, as its holder and its key."""
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], list | dict):
            yield from slots(holder[key])


PIECES = [None, -1, 10**30, 0.5, "", [], {}, "y", "time", "none", "tuple", "sum", "call", "builtin", "fit", "span"]
PIECES += ["for", "vector", "subscript", "index", "comprehension"]


@seed(5)
@fuzz
@given(st.integers(0, len(FILES) - 1), st.randoms(use_true_random=True), st.sampled_from(PIECES), st.booleans())
def test_damaged_dumps(dumps, index, random, piece, is_moved):
    text, arrays = dumps[index]
    saved = json.loads(text)
    (holder, key), (other, other_key) = random.sample(list(slots(saved)), 2)
    holder[key] = copy.deepcopy(other[other_key]) if is_moved else piece
    try:
        assert restore(json.dumps(saved), arrays).resolved.variables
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
