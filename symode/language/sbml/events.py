"""Writes the events of an SBML model as statements.

SBML evaluates all triggers and assignments of one instant before it carries any out, where an equation file's events
act one after another. So an event that another could disturb has two steps: it notes its values and that it is due, and
is then carried out.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import libsbml

from symode.errors import Place, ProblemError
from symode.language.sbml.formulas import choice, number, product, quotient
from symode.language.sbml.meanings import Context
from symode.language.sbml.symbols import Symbols, names_in
from symode.language.syntax.expressions import Call, Comparison, Name, name_of
from symode.language.syntax.statements import Change, Entry, Relation, TimedEvent, TriggeredEvent


def event_statements(later: Context, start: Context) -> Iterator[Entry]:
    """Yield the statements for all events, given the meanings of formulas at any time and at the start."""
    symbols = later.symbols
    events = [event for event in symbols.model.getListOfEvents() if _can_fire(event)]
    for event in events:
        _refuse_unsupported(event, len(events), symbols.place(event))
    noted: list[Entry] = []
    carried_out: list[Entry] = []
    for count, (event, is_disturbed) in enumerate(zip(events, _disturbed(events, symbols), strict=True), 1):
        place = symbols.place(event)
        changes = tuple(_changes(event, later, place))
        if not is_disturbed or not changes:
            carried_out += _firings(event, changes, later, start, place)
            continue
        due = Name(symbols.added_name("due", str(count)), 0, place)
        kept = [Name(symbols.added_name("next", name_of(c.target), str(count)), 0, place) for c in changes]
        for variable in (due, *kept):
            yield from _still_variable(variable.name, start, place)
        keeping = [Change(variable, change.value, place) for variable, change in zip(kept, changes, strict=True)]
        setting = [Change(change.target, variable, place) for variable, change in zip(kept, changes, strict=True)]
        keeping.append(Change(due, number(1, place), place))
        setting.append(Change(due, number(0, place), place))
        noted += _firings(event, tuple(keeping), later, start, replace(place, text=f"the trigger of {place.text}"))
        carried_out.append(
            TriggeredEvent(Comparison(">", due, number(0.5, place), place), tuple(setting), False, place)
        )
    yield from noted + carried_out


def _can_fire(event: Any) -> bool:
    return bool(event.isSetTrigger() and event.getTrigger().isSetMath())


def _assignments(event: Any) -> list[Any]:
    return [assignment for assignment in event.getListOfEventAssignments() if assignment.isSetMath()]


def _refuse_unsupported(event: Any, count: int, place: Place) -> None:
    delay = event.getDelay().getMath() if event.isSetDelay() else None
    if delay is not None and not (delay.isNumber() and delay.getValue() == 0):
        raise ProblemError("this is a delayed event, which is not supported.", place)
    if count > 1 and event.isSetPriority() and event.getPriority().isSetMath():
        raise ProblemError("this event has a priority, which is not supported.", place)
    if count > 1 and not event.getTrigger().getPersistent():
        raise ProblemError("this event's trigger is not persistent, which is not supported beside other events.", place)


def _firings(event: Any, changes: tuple[Change, ...], later: Context, start: Context, place: Place) -> Iterator[Entry]:
    """Yield the event at the start, if it may fire there, and the one for later times."""
    trigger = event.getTrigger()
    if not changes:
        return
    if not trigger.getInitialValue():
        holds = start.test(trigger, place)
        conditional = tuple(Change(c.target, choice(holds, c.value, c.target, place), place) for c in changes)
        yield TimedEvent(later.time(place), start.time(place), None, conditional, False, place)
    if later.symbols.formula_varies(trigger.getMath()):
        yield TriggeredEvent(later.test(trigger, place), changes, False, place)


def _changes(event: Any, later: Context, place: Place) -> Iterator[Change]:
    """Yield the new state for each assignment. A change of a compartment's size keeps the amounts in it."""
    symbols = later.symbols
    values = {assignment.getVariable(): later.formula(assignment, place) for assignment in _assignments(event)}
    for name, value in values.items():
        if name in symbols.algebraic:
            raise ProblemError(f"this event sets '{name}', which an algebraic rule determines.", place)
        if symbols.is_diluted(name):
            value = product([value, later.value(symbols.compartment_of(name), place)], place)
        yield Change(Name(symbols.state_of(name), 0, place), value, place)
    for name in symbols.rate_rules:
        compartment = symbols.compartment_of(name)
        if compartment in values and name not in values:
            amount = product([later.value(name, place), later.value(compartment, place)], place)
            yield Change(Name(name, 0, place), quotient(amount, values[compartment], place), place)


def _disturbed(events: list[Any], symbols: Symbols) -> Iterator[bool]:
    """Tell for each event whether an earlier one can fire at the same instant, and change its values or its trigger."""
    # For each id, the times and the triggers of the events so far that change it. The time None is any time.
    times_of: dict[str, set[float | None]] = {}
    triggers_of: dict[str, set[str]] = {}
    for event in events:
        trigger = event.getTrigger().getMath()
        time = _literal_time(trigger)
        text = libsbml.formulaToL3String(trigger)
        targets = [assignment.getVariable() for assignment in _assignments(event)]
        # Events with the same trigger all fire, whatever the first does to it.
        read = {name for name in names_in(trigger) if not triggers_of.get(name, set()) <= {text}}
        read |= {name for assignment in _assignments(event) for name in names_in(assignment.getMath())}
        read |= set(map(symbols.compartment_of, targets))
        earlier = (times_of[name] for name in read if name in times_of)
        yield any(time is None or None in times or time in times for times in earlier)
        for name in symbols.following(targets):
            times_of.setdefault(name, set()).add(time)
            triggers_of.setdefault(name, set()).add(text)


def _literal_time(trigger: Any) -> float | None:
    """Return the 10 of a trigger such as time >= 10; None for any other form."""
    if not trigger.isRelational() or trigger.getNumChildren() != 2:
        return None
    time, limit = trigger.getChild(0), trigger.getChild(1)
    is_rising = trigger.getType() in (libsbml.AST_RELATIONAL_GT, libsbml.AST_RELATIONAL_GEQ, libsbml.AST_RELATIONAL_EQ)
    is_literal = is_rising and time.getType() == libsbml.AST_NAME_TIME and limit.isNumber()
    return float(limit.getValue()) if is_literal and limit.getValue() > 0 else None


def _still_variable(name: str, start: Context, place: Place) -> Iterator[Entry]:
    zero = number(0, place)
    yield Relation("equation", Name(name, 1, place), zero, place)
    yield Relation("condition", Call(name, 0, (start.time(place),), place), zero, place)
