"""What each statement is, and what each name stands for, judged from the way the problem is written."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

from symode.errors import Place, ProblemError, listing
from symode.language.draft import Draft, Entry, Node
from symode.system import limits

_WORDS = {"span": "the independent variable", "fit": "an unknown", "vary": "varied", "input": "a measured input"}


class Roles:
    """Sorts the relations into definitions and the rest (`relations`), and lists the names that are `declared`."""

    def __init__(self, draft: Draft) -> None:
        _check_depth(draft)
        self.span = _span(draft)
        self.time = self.span.nodes[0].text
        stated = draft.of("relation", "equation", "condition", "definition", "override")
        named = [entry for entry in stated if entry.kind == "relation" and self._is_plain(entry.nodes[0])]
        self._given = {entry.nodes[0].name for entry in named + draft.of("definition", "vary", "input")}
        self._given |= {entry.nodes[0].name for entry in draft.of("fit") if entry.nodes[0].op == "name"} | {"pi", "π"}
        nodes = [node for entry in stated for node in _outside_arguments(entry)]
        # Names that stand right under a derivative by time, and those that stand without brackets.
        self.differentiated = {self._differentiated(node) for node in nodes} - {""}
        self.bare = _bare_names(nodes, self.time)
        self.conditioned = {entry.nodes[0].name for entry in stated if self._is_initial(entry.nodes[0])}

        constrained = self._constrained(stated, set(named))
        self.declared: dict[str, Entry] = {self.time: self.span}
        self.definitions: dict[str, Entry] = {}
        self.relations: list[Entry] = []
        for entry in stated:
            if entry.kind == "definition" or (entry.kind == "relation" and self._defines(entry, constrained)):
                self.definitions[self._declare(entry.nodes[0], entry)] = entry
            else:
                self.relations.append(entry)
        self.fitted_values = [entry for entry in draft.of("fit") if self._is_value(entry.nodes[0])]
        for entry in draft.of("fit", "vary", "input"):
            if entry.kind != "fit" or not self._is_value(entry.nodes[0]):
                self._declare(entry.nodes[0], entry)
        self.settings = {node.text: entry for entry in draft.of("data") for node in entry.nodes}
        for name, entry in self.settings.items():
            # A constant keeps its line for use without the data; the column then takes its place.
            if self.definitions.pop(name, None):
                del self.declared[name]
            self._declare(Node("name", entry.place, text=name), entry)

    def is_time(self, node: Node) -> bool:
        return node.op == "time" or (node.op == "name" and node.text == self.time)

    def subject(self, node: Node) -> str:
        """The name in `y`, `y'`, `y(t)` or `y'(t)`; else nothing."""
        of_time = node.op == "name" or (len(node.args) == 1 and self.is_time(node.args[0]))
        return node.name if of_time else ""

    def arguments(self, name: str) -> tuple[str, ...]:
        """Of a definition; none for `f(t) = ...`, which is `f`."""
        target = self.definitions[name].nodes[0]
        return () if self.subject(target) else tuple(argument.text for argument in target.args)

    def uses(self, entry: Entry) -> list[str]:
        """The definitions that a statement names."""
        names = (node.name for node in _outside_arguments(entry))
        own = entry is self.definitions.get(entry.nodes[0].name)
        if own:
            local = self.arguments(entry.nodes[0].name)
            names = (node.name for node in entry.nodes[1].walk() if node.name not in local)
        return [name for name in names if name in self.definitions]

    def in_order(self) -> list[str]:
        """The definitions, each after those that it uses."""
        try:
            return list(TopologicalSorter({k: self.uses(v) for k, v in self.definitions.items()}).static_order())
        except CycleError as error:
            ring = error.args[1][1:]
        what = f"'{ring[0]}' is defined by itself" if len(ring) == 1 else f"{listing(ring)} are defined by each other"
        hint = "Give one a value; or, for an algebraic equation, write it as '0 = ...'."
        raise ProblemError(f"{what}. {hint}", self.definitions[ring[0]].place)

    def _is_plain(self, node: Node) -> bool:
        return bool(self.subject(node)) and not node.primes

    def _is_initial(self, node: Node) -> bool:
        return node.op == "call" and len(node.args) == 1 and node.args[0].op in ("number", "negative")

    def _differentiated(self, node: Node) -> str:
        if node.op == "derivative" and self.is_time(node.args[1]):
            return self.subject(node.args[0])
        return self.subject(node) if node.primes else ""

    def _constrained(self, stated: list[Entry], named: set[Entry]) -> set[str]:
        """The names that have a differential equation, so that `name = ...` is a constraint on them."""
        found = set()
        for entry in stated:
            left, right = ({self._differentiated(node) for node in side.walk()} - {""} for side in entry.nodes)
            if entry in named:
                found |= right & {entry.nodes[0].name}
            elif entry.kind in ("relation", "equation"):
                # In p'*y' + p*y'' = f' the equation is y's, where p and f have definitions.
                own = (left or right) if not (left | right) - self._given else set()
                found |= (own if len(own) == 1 else set()) | ((left | right) & self.conditioned)
        return found

    def _defines(self, entry: Entry, constrained: set[str]) -> bool:
        target, value = entry.nodes
        if self._is_plain(target):
            return target.name not in constrained
        if target.op != "call" or not all(part.op == "name" and not part.primes for part in target.args):
            return False
        if target.primes or len(target.args) > 1:
            return not target.primes
        # y(a) = 1 is a condition, and V(u) = u^4 a function. Any two of three signs tell the first.
        argument = target.args[0].text
        unused = all(node.name != argument for node in value.walk())
        return self._looks_variable(target.name) + (argument in self._given) + unused < 2

    def _looks_variable(self, name: str) -> bool:
        return name in self.differentiated or name in self.bare

    def _is_value(self, target: Node) -> bool:
        """Whether an unknown is a value such as y(0), rather than a constant or a function."""
        if target.op != "call":
            return target.op != "name"
        point = self._looks_variable(target.name) and not self.subject(target)
        return point or bool(target.primes) or self._is_initial(target)

    def _declare(self, target: Node, entry: Entry) -> str:
        name = target.name
        formal = entry.kind == "fit" or all(part.op == "name" and not part.primes for part in target.args)
        if not name or target.primes or not formal:
            raise ProblemError("expected a name here, or a name with its arguments, as in V(u).", target.place)
        if entry.kind != "fit" and len({part.text for part in target.args}) < len(target.args):
            raise ProblemError(f"two arguments of '{name}' have the same name.", target.place)
        if name in self.declared:
            raise _twice(name, self.declared[name], entry)
        self.declared[name] = entry
        return name


def _twice(name: str, one: Entry, other: Entry) -> ProblemError:
    first, second = sorted((one, other), key=lambda entry: entry.place.line or 0)
    role = f"is already {_WORDS[first.kind]}" if first.kind in _WORDS else "is already given"
    where = f"on line {first.place.line}" if first.place.line else f"in {first.place.source}"
    hint = "Keep one of them."
    if "fit" in (one.kind, other.kind):
        hint = f"For a first value of an unknown, write 'fit: {name} = 1' alone."
    elif one.kind == other.kind and any(node.name for entry in (one, other) for node in entry.nodes[-1].walk()):
        hint = f"Keep one of them or, if one is an equation, write it as '0 = {name} - (...)'."
    return ProblemError(f"'{name}' is defined twice: it {role} {where}. {hint}", second.place)


def _check_depth(draft: Draft) -> None:
    level = [node for entry in draft.entries for node in entry.nodes]
    for _ in range(limits.TREE_DEPTH):
        level = [part for node in level for part in node.args]
    if level:
        raise ProblemError(f"this is nested past the limit of {limits.TREE_DEPTH} operations.", level[0].place)


def _span(draft: Draft) -> Entry:
    spans = draft.of("span")
    if not draft.entries:
        message = "there is no equation. State one with its conditions and span: y' = -y, y(0) = 1, t in [0, 5]"
        raise ProblemError(message, Place(draft.source))
    if not spans:
        message = "the span is missing. Name the independent variable and its interval, as in 't in [0, 10]'."
        raise ProblemError(message, Place(draft.source))
    if len(spans) > 1:
        raise ProblemError(
            "this is a second span, but an ordinary differential equation has one independent variable, and partial "
            "differential equations are not supported. For a range of a constant, write 'vary: k in [1, 2]'.",
            spans[1].place,
        )
    if spans[0].nodes[0].op != "name" or spans[0].nodes[0].primes:
        raise ProblemError("a span starts with the name of the independent variable: t in [0, 10]", spans[0].place)
    return spans[0]


def _outside_arguments(entry: Entry) -> Iterator[Node]:
    """The nodes of a statement, but for the names that may be the arguments of a function that it defines."""
    target = entry.nodes[0]
    local = {part.text for part in target.args if part.op == "name"} if target.op == "call" else set()
    return (node for side in entry.nodes for node in side.walk() if node.op != "name" or node.text not in local)


def _bare_names(nodes: Iterable[Node], time: str) -> set[str]:
    """Names without brackets, but not the e of e^x nor the V of dV/dx. Parents come before their children."""
    names, excused = set(), set()
    for node in nodes:
        if node.op == "power" or (node.op == "derivative" and node.args[1].text not in ("", time)):
            excused.add(id(node.args[0]))
        elif node.op == "name" and (node.primes or id(node) not in excused):
            names.add(node.name)
    return names
