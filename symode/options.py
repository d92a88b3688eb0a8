"""The options of a solve: one table behind the command line, `set:` lines and Python keywords."""

import difflib
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Complex, Real
from typing import Any

from symode.errors import Place, ProblemError

DEFAULT_TOL = 1e-6
# For `mlp` and for families, where each further digit costs far more.
LOOSE_TOL = 1e-4

# Returns the checked value, or raises a ValueError that says what the value must be.
Reader = Callable[[Any], Any]


def _number(low: float = -math.inf, high: float = math.inf, *, whole: bool = False, above: bool = False) -> Reader:
    kind = "a whole number" if whole else "a number"
    if math.isfinite(low):
        kind += f" {'above' if above else 'of at least'} {low:g}"
    if math.isfinite(high):
        kind += f" and at most {high:,.0f}"

    def read(value: Any) -> float:
        # NumPy would drop the imaginary part.
        if isinstance(value, Complex) and not isinstance(value, Real):
            raise ValueError(kind)
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            raise ValueError(kind) from None
        inside = math.isfinite(number) and low <= number <= high and not (above and number == low)
        if isinstance(value, bool) or not inside or (whole and not number.is_integer()):
            raise ValueError(kind)
        return int(number) if whole else number

    return read


def _choice(*names: str) -> Reader:
    def read(value: Any) -> str:
        name = str(value).lower().replace("_", "-")
        if name not in names:
            raise ValueError(f"one of {', '.join(names)}")
        return name

    return read


def _flag(value: Any) -> bool:
    word = str(value).lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("true or false")
    return word in ("true", "yes", "on", "1")


def _times(value: Any) -> tuple[float, ...]:
    """Read `0,0.03` or `[0, 0.03]`; `0:30:101` for evenly spaced times; or any sequence of numbers."""
    try:
        if isinstance(value, str) and value.count(":") == 2:
            first, last, count = value.split(":")
            start = _number()(first)
            end = _number()(last)
            steps = _number(2, 1e6, whole=True)(count) - 1
            return (*(start + (end - start) * i / steps for i in range(steps)), end)
        if isinstance(value, str):
            value = re.split(r",|\.\.", value.strip("[](), "))
        return tuple(map(_number(), [value] if isinstance(value, int | float) else value))
    except (TypeError, ValueError):
        raise ValueError("times such as [0, 0.03], or first:last:count") from None


def _interval(value: Any) -> tuple[float, ...]:
    ends = _times(value)
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError("an interval such as [0, 0.5]")
    return ends


def _network(value: Any) -> Any:
    # A torch.nn.Module is recognised by its shape, so that reading options never imports torch.
    return value if hasattr(value, "named_parameters") else _choice("windows", "mlp")(value)


def _device(value: Any) -> str:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", str(value)):
        raise ValueError("cpu, cuda or cuda:N")
    return str(value)


def _option(default: Any, read: Reader, metavar: str, help: str, *, deep: bool = False) -> Any:
    return field(default=default, metadata={"read": read, "metavar": metavar, "help": help, "deep": deep})


@dataclass(frozen=True)
class Options:
    """Everything that shapes a solution; None means that symode chooses. `deep` options need a deep network."""

    tol: float | None = _option(
        None, _number(0, 1, above=True), "NUMBER", "Bound on the relative error [1e-6; mlp and families 1e-4]."
    )
    network: Any = _option("windows", _network, "windows|mlp", "The network [windows].")  # noqa: RUF009
    optimizer: str = _option(
        "gauss-newton", _choice("gauss-newton", "adam", "lbfgs"), "gauss-newton|adam|lbfgs", "The optimizer."
    )
    seed: int = _option(0, _number(0, 2**32, whole=True), "N", "Seed of every random choice [0].")
    device: str = _option("cpu", _device, "cpu|cuda", "Where to evaluate, and to train a deep network [cpu].")
    max_seconds: float | None = _option(None, _number(0, above=True), "SECONDS", "Stop training after this long.")
    reference: bool = _option(True, _flag, "", "Check the result against a SciPy solve [on].")
    noise: str = _option(
        "constant", _choice("constant", "per-column", "relative"), "constant|per-column|relative", "Noise in the data."
    )
    starts: int | None = _option(
        None, _number(1, 10_000, whole=True), "N", "Starts of a fit's search; 1 only refines the given one."
    )
    modes: int | None = _option(
        None, _number(1, 100, whole=True), "N", "Find this many eigenvalues: the lowest, or those nearest the start."
    )
    profile: bool = _option(False, _flag, "", "Add profile-likelihood intervals to a fit.")
    posterior: bool = _option(False, _flag, "", "Draw from the posterior of a fit's unknowns.")
    formula: bool = _option(False, _flag, "", "Find a formula for each function that a fit learns.")

    depth: int = _option(3, _number(1, 32, whole=True), "N", "Hidden layers [3].", deep=True)
    width: int = _option(32, _number(1, 512, whole=True), "N", "Neurons in each hidden layer [32].", deep=True)
    activation: str = _option(
        "tanh", _choice("tanh", "sin", "sigmoid"), "tanh|sin|sigmoid", "Activation [tanh].", deep=True
    )
    steps: int | None = _option(None, _number(1, 1e8, whole=True), "N", "Optimizer steps.", deep=True)
    lr: float | None = _option(None, _number(0, above=True), "NUMBER", "Learning rate.", deep=True)
    w_data: float | None = _option(None, _number(0), "NUMBER", "Weight of the data and conditions.", deep=True)
    w_f: float | None = _option(None, _number(0), "NUMBER", "Weight of the equations.", deep=True)
    w_e: float | None = _option(None, _number(0), "NUMBER", "Weight of the invariants.", deep=True)
    collocation: int | None = _option(
        None, _number(2, 1e5, whole=True), "N", "Number of uniform collocation points.", deep=True
    )
    collocation_span: tuple[float, float] | None = _option(
        None, _interval, "A,B", "The part of the span that holds the collocation points.", deep=True
    )
    conditions: str | None = _option(
        None,
        _choice("exact", "soft", "values"),
        "exact|soft|values",
        "Conditions built into the network, in the loss, or in the loss without those on derivatives.",
        deep=True,
    )
    samples: tuple[float, ...] | None = _option(
        None, _times, "TIMES", "Train on samples of the reference at these times (0,0.03 or 0:30:101).", deep=True
    )

    @property
    def deep(self) -> bool:
        """Whether all weights of one network are trained: `mlp`, or the user's own module."""
        return not (isinstance(self.network, str) and self.network == "windows")


FIELDS = {option.name: option for option in fields(Options)}


def read_option(name: str, value: Any, place: Place | None = None) -> tuple[str, Any]:
    """Return an option's canonical name and checked value, from text or from a Python value."""
    key = name.lower().replace("-", "_")
    if key not in FIELDS:
        close = [known for known in FIELDS if key.startswith(known)] or difflib.get_close_matches(key, FIELDS, 1, 0.45)
        hint = f"Did you mean '{close[0]}'?" if close else f"The options are {', '.join(FIELDS)}."
        raise ProblemError(f"'{name}' is not an option of the solve. {hint}", place)
    try:
        return key, FIELDS[key].metadata["read"](value.strip() if isinstance(value, str) else value)
    except ValueError as expected:
        raise ProblemError(f"the option '{name}' must be {expected}, not {value!r:.60}.", place) from None


def resolve_options(*layers: Mapping[str, Any]) -> Options:
    """Merge options from several sources, of which the later win. A value of None is left to the earlier ones."""
    given = dict(read_option(name, value) for layer in layers for name, value in layer.items() if value is not None)
    options = Options(**given)
    needs_deep = [name for name in given if FIELDS[name].metadata["deep"]]
    if options.optimizer != "gauss-newton":
        needs_deep.append("optimizer")
    overruled = any(str(layer.get("network")).lower() == "mlp" for layer in layers)
    if needs_deep and not options.deep and not overruled:
        raise ProblemError(f"the option '{needs_deep[0]}' applies to the deep network only. Add network = mlp.")
    return options
