"""The work-precision plot: time against true error, over all tolerances."""

from matplotlib.figure import Figure

from suite.problems import BY_NAME
from suite.search import TOLERANCES, Run, ladder, retimed
from suite.solvers import integrators, network
from suite.tables import PAGE
from suite.truth import truth_of

PROBLEMS = ("harmonic_130", "duffing", "van_der_pol_5", "lorenz", "robertson", "hires")
STYLES = {
    "symode": ("#0072b2", "o"),
    "DOP853": ("#d55e00", "s"),
    "Radau": ("#009e73", "^"),
    "LSODA": ("#777777", "v"),
    "odeint": ("#cc79a7", "D"),
}
IMAGE = "images/work-precision.png"


def measure(settings):
    for problem in filter(settings.wanted, map(BY_NAME.get, PROBLEMS)):
        solvers = {"symode": network(problem.text), **integrators(problem)}
        runs = {name: list(ladder(solve, truth_of(problem), TOLERANCES[::2])) for name, solve in solvers.items()}
        yield {"name": problem.name, "runs": retimed(solvers, runs)}


def render(rows):
    return f"![CPU time against true error, for symode's training and SciPy's integrators]({IMAGE})"


def draw(rows):
    picture = Figure(figsize=(10, 5.6), layout="constrained")
    panels = picture.subplots(2, 3, sharex=True).ravel()
    lines = {}
    for panel, row in zip(panels, rows, strict=False):
        for name, runs in row["runs"].items():
            colour, marker = STYLES[name]
            errors = [Run(*run).error for run in runs]
            milliseconds = [1e3 * Run(*run).seconds for run in runs]
            (line,) = panel.loglog(errors, milliseconds, color=colour, marker=marker, markersize=4, linewidth=1)
            lines[name] = line
        panel.set(title=row["name"], xlim=(1e-2, 1e-15))
        panel.grid(color="#e6e6e6")
    picture.supxlabel("true error")
    picture.supylabel("CPU time (ms); for symode, of training alone")
    picture.legend(lines.values(), lines, loc="outside upper center", ncols=len(lines), frameon=False)
    (PAGE.parent / IMAGE).parent.mkdir(exist_ok=True)
    picture.savefig(PAGE.parent / IMAGE, dpi=90)
