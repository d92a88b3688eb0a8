"""Which panels a solution gets: those of its `plot:` statements, or else ones that suit its variables and outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from symode.results.curve import Curve
from symode.results.plotting.style import MAX_LINES, group_by_magnitude
from symode.results.plotting.traces import observed_formulas, output_formulas, traces, variable_formulas
from symode.results.report import Report
from symode.system.records import Array, Formula, Group, System

# An indexed name with more entries than this is a field, and is drawn as a colour map.
_FEW_ENTRIES = 4
# The variables get at most so many panels, and then the outputs so many.
_VARIABLE_PANELS = 6
_OUTPUT_PANELS = 3
# A vector has an orbit if it has this many entries. It is drawn in the plane of the first two.
_SPATIAL = (2, 3)
_MAX_ORBITS = 3


@dataclass(frozen=True)
class Strip:
    """A wide panel against time. It has a line for each formula or, as a colour map, a row."""

    formulas: Sequence[Formula]
    is_map: bool = False
    # The array that the formulas are the entries of, if any.
    group: Group | None = None


@dataclass(frozen=True)
class Plane:
    """A panel of curves, each an (abscissa, ordinate). An orbit has the same scale on both axes."""

    pairs: Sequence[tuple[Formula, Formula]]
    is_orbit: bool = False


@dataclass(frozen=True)
class Layout:
    strips: list[Strip] = field(default_factory=list)
    planes: list[Plane] = field(default_factory=list)


def stated_layout(system: System) -> Layout:
    """Give each `plot:` statement a strip for its curves against time, one for each field, and a plane."""
    against_time: dict[int, list[Formula]] = {}
    pairs: dict[int, list[tuple[Formula, Formula]]] = {}
    for plotted in system.plots:
        if plotted.abscissa is None:
            against_time.setdefault(plotted.panel, []).append(plotted.ordinate)
        else:
            pairs.setdefault(plotted.panel, []).append((plotted.abscissa, plotted.ordinate))
    strips = []
    for formulas in against_time.values():
        others = {formula.name: formula for formula in formulas}
        strips += _take_arrays([group for group in system.groups if _is_field(group)], others)
        if others:
            strips.append(Strip(list(others.values()), len(others) > MAX_LINES))
    return Layout(strips, [Plane(own) for own in pairs.values()])


def default_layout(curve: Curve, report: Report, times: Array) -> Layout:
    """Lay out the variables, then what else the data observe, then the other outputs."""
    system = curve.system
    variables = variable_formulas(curve)
    others = {each.name: each for each in (*observed_formulas(curve), *output_formulas(curve, report, times))}
    outputs = [formula for name, formula in others.items() if name not in system.variables]
    strips = _strips(curve, report, variables, times)[:_VARIABLE_PANELS]
    strips += _strips(curve, report, outputs, times)[:_OUTPUT_PANELS]
    return Layout(strips, _orbits(system, variables)[:_MAX_ORBITS])


def _is_field(group: Group) -> bool:
    return len(group.members) > (MAX_LINES if group.rank else _FEW_ENTRIES)


def _take_arrays(groups: Sequence[Group], formulas: dict[str, Formula]) -> list[Strip]:
    """Make a strip of each array that is whole among the `formulas`, and remove its entries from them."""
    whole = [group for group in groups if all(member in formulas for member in group.members)]
    return [Strip([formulas.pop(member) for member in group.members], _is_field(group), group) for group in whole]


def _strips(curve: Curve, report: Report, formulas: Sequence[Formula], times: Array) -> list[Strip]:
    """Give each array a strip, and sort the plain formulas into strips by their magnitudes."""
    plain = {formula.name: formula for formula in formulas}
    strips = _take_arrays(curve.system.groups, plain)
    if len(plain) > MAX_LINES:
        return [*strips, Strip(list(plain.values()), is_map=True)]
    values = dict(zip(plain, traces(curve, report, list(plain.values()), times), strict=True))
    return strips + [Strip([plain[name] for name in names]) for names in group_by_magnitude(values)]


def _orbits(system: System, variables: Sequence[Formula]) -> list[Plane]:
    """Make a plane for each vector variable. The vectors of an indexed name, such as several bodies, share one."""
    by_name = {formula.name: formula for formula in variables}
    planes = []
    for group in system.groups:
        if group.rank != 1 or group.members[0] not in by_name:
            continue
        vectors: dict[tuple[int, ...], list[Formula]] = {}
        for member, index in zip(group.members, group.indices, strict=True):
            vectors.setdefault(index[:-1], []).append(by_name[member])
        if all(len(entries) in _SPATIAL for entries in vectors.values()):
            planes.append(Plane([(entries[0], entries[1]) for entries in vectors.values()], is_orbit=True))
    return planes
