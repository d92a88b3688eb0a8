"""Tokens to a tree, by descent through the levels of precedence: or, and, comparison, sum, product, sign, power."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

from symode.errors import Place, ProblemError
from symode.language.draft import Node
from symode.language.formulas.cursor import Cursor
from symode.language.formulas.tokens import BRACKETS, Token, scan
from symode.system import limits

COMPARISONS = ("<", "<=", ">", ">=", "=", "!=")
# A number before one of these words does not multiply it.
WORDS = ("and", "or", "in", "every")


def formula(text: str, place: Place, rule: Callable[["Grammar"], Node] | None = None) -> Node:
    """One formula outside a file; `place` says where it was given."""
    if len(text) > limits.FILE_CHARACTERS:
        raise ProblemError(f"this text is past the limit of {limits.FILE_CHARACTERS:,} characters.", place)
    tokens = list(scan(Place(place.source, None, text)))
    if not tokens:
        raise ProblemError("a number or a formula is missing.", place)
    grammar = Grammar(tokens)
    node = (rule or Grammar.expression)(grammar)
    grammar.finish()
    return node


def call(name: str, arguments: Sequence[Node], place: Place) -> Node:
    """A call, or the operation that SymPy writes as one."""
    if name == "Eq" and len(arguments) == 2:
        return Node("compare", place, tuple(arguments), "=")
    if name in ("And", "Or") or (name == "Not" and len(arguments) == 1):
        return Node(name.lower(), place, tuple(arguments))
    if name == "Subs" and len(arguments) == 3:
        return Node("subs", place, tuple(arguments))
    if name not in ("diff", "Derivative"):
        return Node("call", place, tuple(arguments), name)
    node, rest = arguments[0], list(arguments[1:]) or [Node("time", place)]
    if len(rest) > limits.ORDER:
        raise ProblemError(f"the order of a derivative is limited to {limits.ORDER}.", place)
    while rest:
        variable, order = rest.pop(0), Node("number", place, text="1")
        if variable.op == "tuple" and len(variable.args) == 2:
            variable, order = variable.args
        elif rest and rest[0].op == "number":
            order = rest.pop(0)
        node = Node("derivative", place, (node, variable, order))
    return node


class Grammar(Cursor):
    """`named` holds the names that the file introduces, which tell the derivative dx/dt from a quotient."""

    def __init__(self, tokens: Sequence[Token], named: Collection[str] = ()) -> None:
        super().__init__(tokens)
        self._named = named
        self._nesting = 0

    def expression(self) -> Node:
        return self._joined("or", "|", lambda: self._joined("and", "&", self._comparison))

    def interval(self) -> Node:
        """`[a, b]`, `(a, b)` or `a..b`, as a tuple."""
        first = self.sum()
        if self.accept(".."):
            return Node("tuple", first.place, (first, self.sum()))
        if first.op != "tuple" or len(first.args) != 2:
            comma = " Decimals take a point, not a comma." if len(first.args) > 2 else ""
            raise ProblemError(f"an interval has two ends, as in [0, 10] or 0..10.{comma}", first.place)
        return first

    def _joined(self, word: str, sign: str, operand: Callable[[], Node]) -> Node:
        parts = [operand()]
        while self.accept(sign) or self.accept_word(word):
            parts.append(operand())
        return _gather(word, parts)

    def _comparison(self) -> Node:
        if self.peek().kind == "~" or (self.peek().is_word("not") and self.peek(1).kind in ("name", "number", "(")):
            place = self.take().place
            with self._nested():
                return Node("not", place, (self._comparison(),))
        left = self.sum()
        links: list[Node] = []
        while self.peek().kind in COMPARISONS and not (links and "=" in (self.peek().kind, links[0].text)):
            operator, right = self.take(), self.sum()
            links.append(Node("compare", left.place, (left, right), operator.kind))
            left = right
        return _gather("and", links) if links else left

    def sum(self) -> Node:
        terms = [self._product()]
        while sign := self.accept("+", "-"):
            term = self._product()
            terms.append(term if sign.kind == "+" else Node("negative", sign.place, (term,)))
        return _gather("sum", terms)

    def _product(self) -> Node:
        factors = [self._signed()]
        while operator := self.accept("*", "/"):
            if operator.kind == "*":
                factors.append(self._signed())
            else:
                factors.append(Node("inverse", operator.place, (self._signed("1/2x", "1/(2*x) or (1/2)*x"),)))
        return _gather("product", factors)

    def _signed(self, doubtful: str = "", readings: str = "") -> Node:
        """A factor. After `/` and `^`, a number before a name is `doubtful`, having both `readings`."""
        if sign := self.accept("+", "-", "√"):
            with self._nested():
                inner = self._signed("√2x", "sqrt(2*x) or sqrt(2)*x") if sign.kind == "√" else None
                inner = inner or self._signed(doubtful, readings)
            if sign.kind == "√":
                return Node("builtin", sign.place, (inner,), "sqrt")
            return inner if sign.kind == "+" else Node("negative", sign.place, (inner,))
        after = self.peek(1)
        if self.peek().kind == "number" and after.kind in ("name", "√", *BRACKETS) and not after.is_word(*WORDS):
            if doubtful:
                raise ProblemError(f"like {doubtful}, this can be read two ways. Write {readings}.", after.place)
            number = self._atom()
            return Node("product", number.place, (number, self._signed()))
        base = self._postfix(self._atom())
        if not self.accept("^"):
            return base
        with self._nested():
            exponent = self._signed("a^2x", "a^(2*x) or a^2*x; the square of sin(x) is sin(x)^2")
        return Node("power", base.place, (base, exponent))

    def _atom(self) -> Node:
        token = self.peek()
        if self.accept("number"):
            return Node("number", token.place, text=token.text)
        if token.kind in BRACKETS:
            items = self._bracket()
            return items[0] if len(items) == 1 else Node("tuple", token.place, items)
        if token.kind == "name" and token.text.startswith("d") and (derivative := self._leibniz()):
            return derivative
        name = self.expect("name", "a number, a name or a bracket").text
        while primes := self.accept("primes"):
            name += primes.text
        if self.peek().kind != "(":
            return Node("name", token.place, text=name)
        arguments = self._bracket()
        # A variable may be called `diff`.
        if name in self._named and len(arguments) == 1:
            return Node("call", token.place, arguments, name)
        return call(name, arguments, token.place)

    def _bracket(self) -> tuple[Node, ...]:
        closing = BRACKETS[self.peek().kind]
        with self._nested():
            self.take()
            items = [self.expression()]
            while self.accept(",") and self.peek().kind != closing:
                items.append(self.expression())
        self.expect(closing)
        return tuple(items)

    def _postfix(self, node: Node) -> Node:
        """Primes on a bracket, and SymPy's `.diff(...)` and `.subs(...)`."""
        if self.peek().kind not in ("primes", "."):
            return node
        with self._nested():
            place, token = node.place, self.take()
            if token.kind == "primes":
                order = Node("number", place, text=str(len(token.text)))
                return self._postfix(self._at_point(Node("derivative", place, (node, Node("time", place), order))))
            method = self.take()
            if method.text not in ("diff", "subs") or self.peek().kind != "(":
                message = "only .diff(t) and .subs(t, 0) can follow a point. Write sin(x) for np.sin(x), * for .*"
                raise ProblemError(f"{message}, and no full stop after a statement.", token.place)
            if method.text == "diff" and self.peek(1).kind == ")":
                self.position += 2
                return self._postfix(call("diff", [node], place))
            arguments = (node, *self._bracket())
            if method.text == "subs" and len(arguments) != 3:
                raise ProblemError("subs takes a name and its value, as in .subs(t, 0).", method.place)
            return self._postfix(call("diff" if method.text == "diff" else "Subs", arguments, place))

    def _at_point(self, derivative: Node) -> Node:
        if self.peek().kind != "(":
            return derivative
        first, *others = self._bracket()
        if others:
            raise ProblemError("a derivative is taken at one point. Decimals take a point, not a comma.", first.place)
        return Node("subs", derivative.place, (derivative, derivative.args[1], first), "bracket")

    def _leibniz(self) -> Node | None:
        """dy/dt, d2y/dt2, d^2y/dt^2, d(m*v)/dt and d/dt(m*v); None, with nothing taken, for anything else."""
        start, head = self.position, self.take()
        order, name = _split_order(head.text[1:])
        if head.text == "d" and self.peek().kind == "^" and self.peek(1).text.isdigit():
            order, self.position = self.peek(1).text, self.position + 2
        if not name and self.peek().kind == "name":
            name = self.take().text
        operand = Node("name", head.place, text=name) if name else None
        bracket = self.position if self.peek().kind == "(" else None
        if bracket is not None:
            self._skip_bracket()
        variable = self._differential(order) if self.accept("/") else None
        # In dose/dt the likely fault is a forgotten dt, not a variable called ose.
        if variable is None or (head.text in self._named and len(name) > 1 and name not in self._named):
            self.position = start
            return None
        if bracket is not None:
            end, self.position = self.position, bracket
            inside = self._bracket()
            self.position = end
            operand = call(name, inside, head.place) if name else _gather("tuple", inside)
        count = Node("number", head.place, text=order or "1")
        if operand:
            return self._at_point(Node("derivative", head.place, (operand, variable, count)))
        doubtful = ("^",) if self.peek().kind in BRACKETS else ("^", "*", "/")
        with self._nested():
            operand = self._postfix(self._atom())
        if self.peek().kind in doubtful:
            message = "it is not clear how much of this is differentiated. Write d/dt(y^2), or (dy/dt)^2."
            raise ProblemError(message, self.peek().place)
        return Node("derivative", head.place, (operand, variable, count))

    def _skip_bracket(self) -> None:
        depth = 0
        while (kind := self.take().kind) != "end" and (depth := depth + (kind == "(") - (kind == ")")):
            if depth > limits.NESTING:
                return

    def _differential(self, order: str) -> Node | None:
        """The variable of `dt`, `dt2` or `dt^2`."""
        token = self.take()
        name = token.text[1:]
        if token.kind != "name" or not token.text.startswith("d") or token.text in self._named:
            return None
        if not name and self.peek().kind == "name":
            name = self.take().text
        raised = self.peek().kind == "^"
        bare = name if raised else name.removesuffix(order)
        if not (bare in self._named or (len(bare) == 1 and bare.isalpha())) or "d" + bare in self._named:
            return None
        below = self.peek(1).text if raised else name[len(bare) :]
        if below != order:
            raise ProblemError("the orders above and below differ. Write d^2y/dt^2, or (dy/dt)^2.", token.place)
        self.position += 2 * raised
        return Node("name", token.place, text=bare)

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._nesting += 1
        if self._nesting > limits.NESTING:
            raise ProblemError(f"this is nested past the limit of {limits.NESTING} levels.", self.peek().place)
        yield
        self._nesting -= 1


def _split_order(text: str) -> tuple[str, str]:
    name = re.sub(r"^[0-9]+", "", text)
    return text[: len(text) - len(name)], name


def _gather(op: str, parts: Sequence[Node]) -> Node:
    return parts[0] if len(parts) == 1 else Node(op, parts[0].place, tuple(parts))
