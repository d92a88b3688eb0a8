"""The one table of functions: for each, its arguments, its code, and where it may do something abrupt."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from weakref import WeakValueDictionary

import sympy as sp

from symode.system import limits

# From the arguments of a call to expressions of them.
Expressions = Callable[..., list[sp.Expr]]


class Varying(Enum):
    """What a function's arguments may depend on."""

    ANYTHING = auto()
    # SciPy computes it, with no gradient. Its last argument may vary, though in an equation only with time.
    TIME = auto()
    # It is evaluated once, by SymPy.
    NOTHING = auto()


def _none(*_: sp.Expr) -> list[sp.Expr]:
    return []


def _each_argument(*arguments: sp.Expr) -> list[sp.Expr]:
    return list(arguments)


@dataclass(frozen=True)
class Function:
    """A function that problems may use. Its name is that of its SymPy class, and its derivative that class's `fdiff`.

    In the code, `{0}` and `{1}` are the arguments, `xp` is NumPy or torch, `special` is that library's module of
    special functions, and `sci` is `scipy.special`.

    Training looks between its nodes for narrow features (`training.events.features`), and the last three fields tell
    it where. The defaults are safe for any function that is smooth on the real line.
    """

    symbolic: sp.FunctionClass
    code: str | None = None
    # Only where `code` does not serve torch too.
    torch_code: str | None = None
    # Below this argument the function is complex, and `code` would give its real part in place of NaN.
    real_from: float | None = None
    # The least and the most.
    arguments: tuple[int, int] = (1, 1)
    varying: Varying = Varying.ANYTHING
    # Whether it jumps or bends. `compiler.passes.switches` must then list it, to take it out of the equations.
    nonsmooth: bool = False
    # The function may be all but constant, except within a distance of order 1 from the zeros of these.
    centres: Expressions = _each_argument
    # It is not analytic at the zeros of these, but has no pole there.
    branch_points: Expressions = _none
    # It has poles, or jumps, at the zeros of these.
    denominators: Expressions = _none

    @property
    def name(self) -> str:
        return str(self.symbolic.__name__)


def _at_one(u: sp.Expr) -> list[sp.Expr]:
    return [1 - u, 1 + u]


def _cosine(u: sp.Expr) -> list[sp.Expr]:
    return [sp.cos(u, evaluate=False)]


def _sine(u: sp.Expr) -> list[sp.Expr]:
    return [sp.sin(u, evaluate=False)]


def _last(*arguments: sp.Expr) -> list[sp.Expr]:
    return [arguments[-1]]


def _elementary() -> Iterator[Function]:
    # A wave is never flat, so the nodes see it wherever it is.
    yield Function(sp.sin, "xp.sin({0})", centres=_none)
    yield Function(sp.cos, "xp.cos({0})", centres=_none)
    yield Function(sp.tan, "xp.tan({0})", centres=_none, denominators=_cosine)
    yield Function(sp.sec, "1.0 / xp.cos({0})", centres=_none, denominators=_cosine)
    yield Function(sp.cot, "1.0 / xp.tan({0})", centres=_none, denominators=_sine)
    yield Function(sp.csc, "1.0 / xp.sin({0})", centres=_none, denominators=_sine)
    yield Function(sp.sinc, "xp.sinc({0} / xp.pi)")

    yield Function(sp.asin, "xp.asin({0})", centres=_none, branch_points=_at_one)
    yield Function(sp.acos, "xp.acos({0})", centres=_none, branch_points=_at_one)
    yield Function(sp.atan, "xp.atan({0})")
    yield Function(sp.acot, "xp.atan(1.0 / {0})", branch_points=_each_argument)
    yield Function(sp.asec, "xp.acos(1.0 / {0})", branch_points=_at_one)
    yield Function(sp.acsc, "xp.asin(1.0 / {0})", branch_points=_at_one)
    yield Function(sp.atan2, "xp.atan2({0}, {1})", arguments=(2, 2), centres=_none, branch_points=_each_argument)

    yield Function(sp.exp, "xp.exp({0})")
    yield Function(sp.log, "xp.log({0})", arguments=(1, 2), centres=_none, branch_points=_each_argument)
    yield Function(sp.sinh, "xp.sinh({0})")
    yield Function(sp.cosh, "xp.cosh({0})")
    yield Function(sp.tanh, "xp.tanh({0})")
    yield Function(sp.sech, "1.0 / xp.cosh({0})")
    yield Function(sp.coth, "1.0 / xp.tanh({0})", denominators=_each_argument)
    yield Function(sp.csch, "1.0 / xp.sinh({0})", denominators=_each_argument)

    yield Function(sp.asinh, "xp.asinh({0})")
    yield Function(sp.acosh, "xp.acosh({0})", centres=_none, branch_points=_at_one)
    yield Function(sp.atanh, "xp.atanh({0})", centres=_none, branch_points=_at_one)
    yield Function(sp.acoth, "xp.atanh(1.0 / {0})", branch_points=_at_one)
    yield Function(sp.asech, "xp.acosh(1.0 / {0})", centres=_none, branch_points=lambda u: [u, 1 - u])
    yield Function(sp.acsch, "xp.asinh(1.0 / {0})", branch_points=_each_argument)


def _special() -> Iterator[Function]:
    yield Function(sp.erf, "special.erf({0})")
    yield Function(sp.erfc, "special.erfc({0})")
    yield Function(
        sp.gamma,
        "special.gamma({0})",
        # torch has only the logarithm of |gamma|; the sign alternates between the poles.
        torch_code="xp.exp(special.gammaln({0})) * xp.where({0} > 0, 1.0, xp.sign(xp.sin(xp.pi * {0})))",
        denominators=lambda u: [1 / sp.gamma(u, evaluate=False)],
    )
    yield Function(sp.loggamma, "special.gammaln({0})", real_from=0.0, branch_points=_each_argument)
    # It varies only as a derivative of the last two. The trigamma of torch is good to just 5e-10, hence the zeta.
    yield Function(
        sp.polygamma,
        "special.polygamma(int({0}), {1})",
        torch_code="(special.zeta(2.0, {1}) if int({0}) == 1 else special.polygamma(int({0}), {1}))",
        arguments=(2, 2),
        varying=Varying.NOTHING,
        denominators=lambda _, u: [1 / sp.gamma(u, evaluate=False)],
    )


def _of_time() -> Iterator[Function]:
    time = Varying.TIME
    yield Function(sp.besselj, "sci.jv({0}, {1})", arguments=(2, 2), varying=time, branch_points=_last)
    yield Function(sp.besseli, "sci.iv({0}, {1})", arguments=(2, 2), varying=time, branch_points=_last)
    yield Function(sp.bessely, "sci.yv({0}, {1})", arguments=(2, 2), varying=time, branch_points=_last)
    yield Function(sp.besselk, "sci.kv({0}, {1})", arguments=(2, 2), varying=time, branch_points=_last)
    for index, airy in enumerate((sp.airyai, sp.airyaiprime, sp.airybi, sp.airybiprime)):
        yield Function(airy, f"sci.airy({{0}})[{index}]", varying=time)
    yield Function(sp.Ei, "sci.expi({0})", varying=time, branch_points=_last)
    yield Function(sp.Si, "sci.sici({0})[0]", varying=time)
    yield Function(sp.erfi, "sci.erfi({0})", varying=time)
    yield Function(sp.fresnels, "sci.fresnel({0})[0]", varying=time)
    yield Function(sp.fresnelc, "sci.fresnel({0})[1]", varying=time)
    yield Function(sp.Ci, "sci.sici({0})[1]", real_from=0.0, varying=time, branch_points=_last)
    yield Function(
        sp.LambertW,
        "sci.lambertw({0}).real",
        real_from=-1 / math.e,
        varying=time,
        branch_points=lambda u: [u + sp.exp(-1)],
    )


def _nonsmooth() -> Iterator[Function]:
    many = (1, limits.SIZE)
    for symbolic, code, arguments in (
        (sp.Abs, "xp.abs({0})", (1, 1)),
        (sp.sign, "xp.sign({0})", (1, 1)),
        (sp.floor, "xp.floor({0})", (1, 1)),
        (sp.ceiling, "xp.ceil({0})", (1, 1)),
        (sp.frac, "{0} - xp.floor({0})", (1, 1)),
        (sp.Mod, "xp.remainder({0}, {1})", (2, 2)),
        (sp.Max, "xp.maximum({0}, {1})", many),
        (sp.Min, "xp.minimum({0}, {1})", many),
        (sp.Heaviside, "xp.where({0} == 0, {1}, (1.0 + xp.sign({0})) / 2)", (1, 2)),
    ):
        yield Function(symbolic, code, arguments=arguments, nonsmooth=True, centres=_none)


def _of_constants() -> Iterator[Function]:
    for name in ("factorial", "zeta", "digamma", "erfinv", "erfcinv", "elliptic_k", "elliptic_e", "Shi", "Chi", "li"):
        yield Function(getattr(sp, name), varying=Varying.NOTHING)
    for name in ("binomial", "beta", "expint", "lowergamma", "uppergamma", "elliptic_f"):
        yield Function(getattr(sp, name), arguments=(2, 2), varying=Varying.NOTHING)


FUNCTIONS: dict[str, Function] = {}
# Python objects that a function's code may call, as `external[key]({0})`, for as long as their owner keeps them.
EXTERNAL: WeakValueDictionary[int, Callable[..., object]] = WeakValueDictionary()


def register(function: Function) -> None:
    """Add a function to the table, so that equation files and SymPy problems may use it."""
    FUNCTIONS[function.name] = function


def record_of(symbolic: object) -> Function | None:
    """Look up the record of a SymPy class; None if the table does not have it."""
    # A class that no file can name, such as that of a user's torch module, carries its own.
    function = getattr(symbolic, "record", None) or FUNCTIONS.get(getattr(symbolic, "__name__", ""))
    return function if function and function.symbolic is symbolic else None


for _group in (_elementary, _special, _of_time, _nonsmooth, _of_constants):
    for _function in _group():
        register(_function)

# The package's own records. A sweep carries any others to its workers.
BUILT_IN = dict(FUNCTIONS)
