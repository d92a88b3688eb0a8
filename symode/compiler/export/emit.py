"""The lowered form of a model as text: a script for torch or for SciPy that runs on its own, or LaTeX.

Scripts hold generated names only. The user's names appear in them as string literals, written by `repr`.
"""

from collections.abc import Sequence

import numpy as np
import sympy as sp

from symode.compiler.analysis.probes import generic_parameters
from symode.compiler.codegen.instructions import Target
from symode.compiler.codegen.source import header, source
from symode.compiler.export.compiled import departure
from symode.compiler.model import Model
from symode.compiler.passes.delays import varying_lags
from symode.compiler.passes.switches import without_modes
from symode.compiler.runtime.dynamics import dynamics_of
from symode.compiler.runtime.evaluator import Evaluator
from symode.errors import ProblemError
from symode.system.display import latex
from symode.system.records import Array, System, jet

_TORCH = '''
def residual(net, times, parameters=PARAMETERS):
    """The equations (n, equations) on a module that maps times (n, 1) to VARIABLES (n, variables)."""
    times = times.detach().reshape(-1, 1).requires_grad_()
    constants = [xp.as_tensor(value, dtype=times.dtype, device=times.device) for value in parameters.values()]
    values = net(times)
    jets = [jet for i, order in enumerate(ORDERS) for jet in derivatives(values[:, i], times, order)]
    rows = equations(*jets, {lags}*constants, times[:, 0]{inputs})
    return xp.stack([row + 0 * times[:, 0] for row in rows], 1)


def derivatives(values, times, order):
    """The values (n,) and their time derivatives up to this order."""
    found = [values]
    for _ in range(order):
        total = (found[-1] + 0 * times[:, 0]).sum()
        found.append(xp.autograd.grad(total, times, create_graph=True)[0][:, 0])
    return found
'''

_TORCH_LAGS = '''
def lags(net, times, constants):
    """The delayed values: from the history before the span, and from the net within it."""
    found = []
    for (i, order), delay, history in zip(LAGS, delays(*constants), histories(times[:, 0], *constants)):
        earlier = times - delay
        inside = earlier.clamp(min=SPAN[0])
        found.append(xp.where(earlier[:, 0] < SPAN[0], history, derivatives(net(inside)[:, i], inside, order)[-1]))
    return found
'''

_TORCH_INPUTS = '''
def inputs(times):
    """The measured inputs, linear between their rows."""
    from numpy import interp

    return [times.new_tensor(interp(times[:, 0].tolist(), *rows)) for rows in INPUTS]
'''

_TORCH_MAIN = """
if __name__ == "__main__":
    net = xp.nn.Sequential(xp.nn.Linear(1, 32), xp.nn.Tanh(), xp.nn.Linear(32, len(VARIABLES))).double()
    times = xp.linspace(*SPAN, 102, dtype=xp.float64)[1:-1]
    print("mean square residual of an untrained network:", residual(net, times).square().mean().item())
"""

_SCIPY = '''
def rhs(t, y{lagged}):
    """The derivative of STATES."""
    return xp.concatenate([y, highest(y, known(t{lagged}))])[RATES]


def jac(t, y{lagged}):
    """The derivative of rhs by y."""
    return xp.vstack([xp.eye(len(y)), sensitivity(y, known(t{lagged}))])[RATES]


def known(t{lagged}):
    """The arguments that follow the states and the highest derivatives."""
    return xp.array([{known}], dtype=float)


def matrix(entries):
    dense = xp.zeros({shape})
    dense[PATTERN] = entries
    return dense
'''

_SCIPY_EXPLICIT = """
def highest(y, rest):
    return formulas(*xp.asarray(y, dtype=float), *rest)


def sensitivity(y, rest):
    return matrix(partials(*xp.asarray(y, dtype=float), *rest))
"""

_SCIPY_IMPLICIT = '''
def highest(y, rest):
    """Solve the equations for HIGHEST by damped Newton steps, from the last solution so as to stay on its branch."""
    h = LAST.copy()
    for _ in range(100):
        leading = matrix(partials(*y, *h, *rest))[:, len(y) :]
        step = xp.linalg.solve(leading, equations(*y, *h, *rest))
        length = xp.linalg.norm(step)
        if length <= 1e-10 * xp.linalg.norm(h):
            LAST[:] = h - step
            return h - step
        for damping in 0.5 ** xp.arange(30):
            if xp.linalg.norm(xp.linalg.solve(leading, equations(*y, *(h - damping * step), *rest))) < length:
                break
        else:
            return h if length < 1e-14 else h * xp.nan
        h = h - damping * step
    return h * xp.nan


def sensitivity(y, rest):
    both = matrix(partials(*y, *highest(y, rest), *rest))
    return -xp.linalg.solve(both[:, len(y) :], both[:, : len(y)])
'''

_SCIPY_MAIN = """
if __name__ == "__main__":
    from scipy.integrate import solve_ivp

    solution = solve_ivp(rhs, span, y0, jac=jac, method="Radau", rtol=1e-8, atol={atol!r})
    print(solution.message)
    print(solution.t[-1], dict(zip(STATES, solution.y[:, -1].tolist())))
"""


def emit(model: Model, target: str) -> str:
    """Write the model as a `torch` script, a `scipy` script, or `latex`."""
    writers = {"torch": _torch, "scipy": _scipy, "latex": _latex}
    if target not in writers:
        raise ProblemError(f"the target must be one of {', '.join(writers)}, not {target!r}.")
    if target != "latex" and model.system.unknown_terms:
        term = model.system.unknown_terms[0]
        raise ProblemError(f"there is no code for the unknown '{term.function}' before it is fitted.", term.place)
    if target != "latex" and (lags := varying_lags(model.system)):
        raise ProblemError("there is no code for a delay that depends on time or on the state.", lags[0].place)
    return writers[target](model)


def _latex(model: Model) -> str:
    return latex(model.system).strip("$") + "\n"


def _script(title: str, target: Target, constants: dict[str, str], functions: Sequence[str]) -> str:
    head = f'"""{title}"""\n\n{header(target)}\n' + "\n".join(f"{name} = {text}" for name, text in constants.items())
    return "\n\n\n".join(part.strip() for part in (head, *functions)) + "\n"


def _function(name: str, expressions: Sequence[sp.Expr], arguments: Sequence[sp.Symbol], target: Target) -> str:
    legend = ", ".join(f"x{i}: {str(symbol)!r}" for i, symbol in enumerate(arguments))
    return (f"# {legend}\n" if legend else "") + source(expressions, arguments, target, name)


def _parameter_values(system: System) -> Array:
    pairs = zip(system.parameters, generic_parameters(system), strict=True)
    return np.array([generic if parameter.start is None else parameter.start for parameter, generic in pairs])


def _shared(system: System) -> dict[str, str]:
    names = [parameter.name for parameter in system.parameters]
    constants = {"PARAMETERS": repr(dict(zip(names, _parameter_values(system).tolist(), strict=True)))}
    if names:
        constants["PARAMETERS"] += "  # Unknown or varied: these values only stand in for them."
    if system.inputs:
        constants["INPUTS"] = repr([(measured.times.tolist(), measured.values.tolist()) for measured in system.inputs])
    return constants


def _torch(model: Model) -> str:
    system = model.system
    parameters = [parameter.symbol for parameter in system.parameters]
    jets = [jet(name, k) for name, order in zip(system.variables, system.orders, strict=True) for k in range(order + 1)]
    arguments = [*jets, *model.columns[len(model.jets) : len(model.columns) - len(model.switches)]]
    constants = {"VARIABLES": repr(system.variables), "ORDERS": repr(system.orders), "SPAN": repr(system.span)}
    functions = [
        _TORCH.format(
            lags="*lags(net, times, constants), " * bool(system.lags), inputs=", *inputs(times)" * bool(system.inputs)
        ),
        _function("equations", [equation.expression for equation in system.equations], arguments, "torch"),
    ]
    if system.lags:
        constants["LAGS"] = repr([(system.variables.index(lag.variable), lag.order) for lag in system.lags])
        functions += [
            _TORCH_LAGS,
            _function("delays", [lag.delay for lag in system.lags], parameters, "torch"),
            _function("histories", dynamics_of(model).histories.expressions, [system.time, *parameters], "torch"),
        ]
    functions += [_TORCH_INPUTS] * bool(system.inputs) + [_TORCH_MAIN]
    return _script(
        "The residual of the equations, for any torch module.", "torch", constants | _shared(system), functions
    )


def _scipy(model: Model) -> str:
    system = model.system
    dynamics = dynamics_of(model)
    rest = model.columns[dynamics.layout.jets.stop : dynamics.layout.modes.start]
    explicit = None if dynamics.implicit_switches else dynamics.explicit
    block: Evaluator = explicit or dynamics.equations
    arguments = (*(model.states if explicit else model.jets), *rest)
    constants = {
        "STATES": repr(tuple(map(str, model.states))),
        "HIGHEST": repr(tuple(map(str, model.highest))),
        "RATES": f"{dynamics.layout.rates.tolist()}  # The derivative of each state, among STATES + HIGHEST.",
        "PATTERN": repr(tuple(indices.tolist() for indices in block.pattern)),
        **_shared(system),
    }
    known = ["*lagged"] * bool(system.lags) + ["*PARAMETERS.values()", "t"]
    known += ["*(xp.interp(t, *rows) for rows in INPUTS)"] * bool(system.inputs)
    functions = [
        _SCIPY.format(lagged=", lagged" * bool(system.lags), known=", ".join(known), shape=block.shape),
        _SCIPY_EXPLICIT if explicit else _SCIPY_IMPLICIT,
        _function(
            "formulas" if explicit else "equations",
            without_modes(block.expressions, model.switches),
            arguments,
            "numpy",
        ),
        _function("partials", without_modes(list(block.partials.values()), model.switches), arguments, "numpy"),
    ]
    title = "The equations as a first-order system, for SciPy."
    start = dynamics.point(system.span[0], _parameter_values(system))
    end = system.span[1]
    if model.origin is None:
        title += "\n\nThis is a boundary problem, so it has no initial state.\n"
    else:
        start, end = departure(model, start[dynamics.layout.parameters])
        constants["y0"] = repr(start[dynamics.layout.states].tolist())
    constants["span"] = repr((float(start[dynamics.layout.time]), end))
    if not explicit:
        constants["LAST"] = f"xp.array({start[dynamics.layout.highest].tolist()})"
    if system.lags:
        constants["LAGGED"] = f"{tuple(str(lag.symbol) for lag in system.lags)!r}  # What rhs and jac take as `lagged`."
    if system.events:
        title += "\n\nThe problem's events are left out: rhs holds between them.\n"
    if model.origin is not None and not system.lags and not system.events:
        sizes = np.abs(start[dynamics.layout.states])
        functions.append(_SCIPY_MAIN.format(atol=float(f"{1e-12 * min(sizes[sizes > 0], default=1.0):.0e}")))
    return _script(title, "numpy", constants, functions)
