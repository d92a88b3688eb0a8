"""The distributions that `noise:` gives to the data, and `prior:` to the unknowns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import sympy as sp

from symode.data.observations import NOISE_SUFFIX, StatedNoise
from symode.errors import ProblemError, listing, suggestion
from symode.language.resolution.builder import Builder
from symode.language.resolution.equations import refuse_samples
from symode.language.syntax.expressions import Call, Name, Node, Number, spelling_of
from symode.language.syntax.statements import Distributed, Draft
from symode.system import distributions
from symode.system.records import Parameter, Prior

# The mode of a lognormal prior must be a double.
_MAX_LOGARITHM = 700.0


def _distribution(entry: Distributed, known: Sequence[str]) -> str:
    """Return the name of an entry's distribution, which may be written in any case and with or without `_`."""
    names = {name.replace("_", ""): name for name in known} | {"gaussian": "normal"}
    if name := names.get(entry.distribution.lower().replace("_", "")):
        return name
    hint = suggestion(entry.distribution, known) or f" Choose from {listing(known)}."
    raise ProblemError(f"'{entry.distribution}' is not a distribution of a {entry.kind}.{hint}", entry.place)


def stated_noise(builder: Builder, draft: Draft, observable: Mapping[str, sp.Expr]) -> dict[str, StatedNoise]:
    """Return the noise of each column that has a `noise:` statement, or a definition or an unknown `NAME_sd`."""
    stated: dict[str, StatedNoise] = {}
    for entry in draft.of(Distributed):
        if entry.kind != "noise":
            continue
        name = spelling_of(entry.target)
        if not isinstance(entry.target, Name) or name not in observable:
            hint = suggestion(name, observable) or f" Data can have the columns {listing(observable)}."
            raise ProblemError(f"noise belongs to a variable, or to a definition that varies.{hint}", entry.place)
        if name in stated:
            raise ProblemError(f"the noise of {name} is stated twice. Keep one.", entry.place)
        stated[name] = _noise(builder, entry)

    for name in observable:
        scale = builder.values.get(name + NOISE_SUFFIX)
        if scale is None or name + NOISE_SUFFIX in builder.roles.settings:
            continue
        place = builder.roles.declared[name + NOISE_SUFFIX].entry.place
        noise = stated.get(name, StatedNoise("normal", None, place))
        if noise.scale is not None and noise.scale.has(scale):
            continue
        if noise.scale is not None or noise.distribution in distributions.WITHOUT_SCALE:
            message = f"{name}{NOISE_SUFFIX} is the scale of the noise of {name}, which 'noise:' states too. Keep one."
            raise ProblemError(message, place)
        stated[name] = noise._replace(scale=scale)

    for name, noise in stated.items():
        if noise.scale is not None:
            refuse_samples(builder, noise.scale, noise.place)
            if noise.scale.is_number and not noise.scale.is_positive:
                raise ProblemError(f"the scale of the noise of {name} must be positive.", noise.place)
    return stated


def _noise(builder: Builder, entry: Distributed) -> StatedNoise:
    name = _distribution(entry, distributions.OF_NOISE)
    if name in distributions.WITHOUT_SCALE and entry.arguments:
        raise ProblemError(f"{name} noise takes no argument: its mean is the prediction.", entry.place)
    if len(entry.arguments) > 1:
        message = f"noise takes one argument, its scale, as in {name}(0.1). Its centre is the prediction."
        raise ProblemError(message, entry.place)
    return StatedNoise(name, builder.build(entry.arguments[0]) if entry.arguments else None, entry.place)


def unknown_name(target: Node) -> str:
    """Return the name that an unknown constant, or a value such as y(0), has in the report."""
    match target:
        case Call(arguments=(Name(point, 0) | Number(point),)):
            return f"{spelling_of(target)}({point})"
    return spelling_of(target)


def with_priors(builder: Builder, draft: Draft, unknowns: Sequence[Parameter]) -> tuple[Parameter, ...]:
    """Give the unknowns their priors. Each is then bounded to where its prior is not zero."""
    by_name = {unknown.name: unknown for unknown in unknowns}
    stated = set()
    for entry in draft.of(Distributed):
        if entry.kind != "prior":
            continue
        name = unknown_name(entry.target)
        if name in stated:
            raise ProblemError(f"{name} has two priors. Keep one.", entry.place)
        stated.add(name)
        if name in by_name:
            by_name[name] = _with_prior(builder, entry, by_name[name])
        else:
            hint = suggestion(name, by_name) or f" Add 'fit: {name or 'k'}'."
            raise ProblemError(f"only an unknown constant can have a prior.{hint}", entry.place)
    return tuple(by_name.values())


def _with_prior(builder: Builder, entry: Distributed, unknown: Parameter) -> Parameter:
    name = _distribution(entry, distributions.OF_PRIORS)
    numbers = [builder.number(argument, "the argument of a prior") for argument in entry.arguments]
    if name == "uniform" and not numbers and math.isfinite(unknown.high - unknown.low):
        return unknown
    if len(numbers) != 2:
        meaning = {"uniform": "low, high", "lognormal": "mean of the logarithm, its standard deviation"}
        raise ProblemError(f"this prior reads {name}({meaning.get(name, 'centre, scale')}).", entry.place)
    first, second = numbers
    if name != "uniform" and second <= 0:
        raise ProblemError("the scale of a prior must be positive.", entry.place)

    if name == "uniform":
        unknown = replace(unknown, low=max(unknown.low, first), high=min(unknown.high, second))
    elif name != "lognormal":
        unknown = replace(unknown, prior=Prior(name, first, second))
    elif abs(first) + second**2 < _MAX_LOGARITHM:
        unknown = replace(unknown, low=max(unknown.low, 0.0), prior=Prior(name, math.exp(first - second**2), second))
    else:
        message = "this prior is past the range of numbers. Its arguments are those of the logarithm, as in log(30)."
        raise ProblemError(message, entry.place)
    if unknown.low >= unknown.high:
        raise ProblemError(f"this prior and the bounds of {unknown.name} leave it no range.", entry.place)
    start = unknown.start
    if start is not None and (not unknown.low <= start <= unknown.high or (name == "lognormal" and start == 0)):
        raise ProblemError(f"this prior rules out the start of {unknown.name}, {start:g}.", entry.place)
    return unknown
