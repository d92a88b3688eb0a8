"""symode's training alone beside SciPy's integrators, at equal true error."""

from suite.held_out import HELD_OUT
from suite.problems import SETS
from suite.search import Run, race
from suite.solvers import integrators, network
from suite.tables import ratios, table
from suite.truth import truth_of
from symode.options import DEFAULT_TOL

# Each set is raced to symode's default tolerance, and to a tighter error.
TIGHT = 1e-8
TIGHTER = {"the paper's": 1e-10}


def measure(settings):
    for title, problems in (HELD_OUT | SETS).items():
        for problem in filter(settings.wanted, problems):
            truth = truth_of(problem)
            solvers = {"symode": network(problem.text), **integrators(problem)}
            for target in (DEFAULT_TOL, TIGHTER.get(title, TIGHT)):
                runs = race(solvers, truth, target)
                yield {"set": title, "name": problem.name, "target": target, "truth": truth.accuracy, "runs": runs}


def _summary(title, target, rows):
    def seconds(solver):
        return [Run(*row["runs"][solver]).seconds_to(target) for row in rows]

    _, *rivals = rows[0]["runs"]
    return f"{title} ({len(rows)})", f"{target:.0e}", *(ratios(seconds("symode"), seconds(name)) for name in rivals)


def _details(title, target, rows):
    cells = [(f"`{row['name']}`", *(Run(*run).cell(target) for run in row["runs"].values())) for row in rows]
    _, *rivals = rows[0]["runs"]
    return table((f"{title}, at {target:.0e}", "training alone", *rivals), cells)


def _races(rows):
    races = {}
    for row in rows:
        races.setdefault((row["set"], row["target"]), []).append(row)
    return races.items()


def render(rows):
    summary = table(
        ("problems", "true error", "times as long as DOP853 (stiff: Radau)", "as LSODA", "as `odeint`"),
        (_summary(*key, members) for key, members in _races(rows)),
    )
    note = f"The truths agree with their checks to {max(row['truth'] for row in rows):.0e}."
    return f"{summary}\n\n{note}"


def details(rows):
    return "\n\n".join(_details(*key, members) for key, members in _races(rows) if key[1] < DEFAULT_TOL)
