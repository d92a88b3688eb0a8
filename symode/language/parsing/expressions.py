"""Parses expressions by recursive descent. From loose to tight: or, and, comparison, sum, product, sign, power."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from symode.errors import Place, ProblemError
from symode.language.parsing.cursor import Cursor
from symode.language.parsing.nodes import call_node, derivative_node, gather, subscripted
from symode.language.parsing.tokens import BRACKETS, Token, scan
from symode.language.syntax.expressions import (
    COMPARISONS,
    And,
    Builtin,
    Call,
    Comparison,
    Comprehension,
    Derivative,
    ImplicitProduct,
    Index,
    Inverse,
    Name,
    Negative,
    Node,
    Not,
    Number,
    Or,
    Power,
    Product,
    Substitution,
    Sum,
    Time,
    Tuple,
    Vector,
)
from symode.system import limits

# A number before one of these words does not multiply it.
_KEYWORDS = ("and", "or", "in", "every", "per", "for", "if")
# What may follow a point without brackets.
_ATTRIBUTES = {"T": "transpose", "H": "adjoint"}


class _Ambiguity(NamedTuple):
    """A position in which an implicit product has two readings."""

    example: str
    readings: str


_AFTER_DIVISION = _Ambiguity("1/2x", "1/(2*x) or (1/2)*x")
_AFTER_ROOT = _Ambiguity("√2x", "sqrt(2*x) or sqrt(2)*x")
_AFTER_POWER = _Ambiguity("a^2x", "a^(2*x) or a^2*x; the square of sin(x) is sin(x)^2")


def parse_formula(text: str, place: Place) -> Node:
    """Parse one expression outside a file; `place` says where it was given."""
    parser = _parser_for(text, place)
    node = parser.repeated(parser.expression())
    parser.finish()
    return node


def parse_interval(text: str, place: Place) -> tuple[Node, Node]:
    """Parse the two ends of an interval outside a file."""
    parser = _parser_for(text, place)
    ends = parser.interval()
    parser.finish()
    return ends


def _parser_for(text: str, place: Place) -> "ExpressionParser":
    if len(text) > limits.FILE_CHARACTERS:
        raise ProblemError(f"this text is past the limit of {limits.FILE_CHARACTERS:,} characters.", place)
    tokens = list(scan(Place(place.source, None, text)))
    if not tokens:
        raise ProblemError("a number or a formula is missing.", place)
    return ExpressionParser(tokens)


class ExpressionParser(Cursor):
    """`introduced` holds the names that the file introduces, which tell the derivative dx/dt from a quotient."""

    def __init__(self, tokens: Sequence[Token], introduced: Collection[str] = ()) -> None:
        super().__init__(tokens)
        self._introduced = introduced
        self._nesting = 0

    def expression(self) -> Node:
        """Parse arithmetic, or comparisons joined by `or`, `and` and `not`."""
        return self._joined(Or, "or", "|", self._conjunction)

    def interval(self) -> tuple[Node, Node]:
        """Parse `[a, b]`, `(a, b)` or `a..b`."""
        first = self.sum()
        if self.accept(".."):
            return first, self.sum()
        match first:
            case Tuple((low, high)):
                return low, high
        comma = " Decimals take a point, not a comma." if isinstance(first, Tuple) else ""
        raise ProblemError(f"an interval has two ends, as in [0, 10] or 0..10.{comma}", first.place)

    def sum(self) -> Node:
        """Parse arithmetic, up to any comparison."""
        terms = [self._product()]
        while sign := self.accept("+", "-"):
            term = self._product()
            terms.append(term if sign.kind == "+" else Negative(term, sign.place))
        return gather(Sum, terms)

    def ranges(self) -> tuple[Index, ...]:
        """Parse `for i in 1..N`, any further ranges after a `for` or a comma, and an `if` after each."""
        indices: list[Index] = []
        while self.accept_word("for") or (self.peek(2).is_word("in") and self.accept(",")):
            name = self.expect("name", "an index, as in 'for i in 1..N'")
            if not (self.accept_word("in") or self.accept("=")):
                self.unexpected(f"a range, as in 'for {name.text} in 1..N'")
            low = self.sum()
            if not self.accept(".."):
                hint = "The span is a statement of its own, as in 't in [0, 10]'."
                raise ProblemError(f"the range of an index reads 1..N, and holds both ends. {hint}", low.place)
            if any(index.name == name.text for index in indices):
                raise ProblemError(f"the index {name.text} has two ranges. Rename one.", name.place)
            if len(indices) >= limits.NESTING:
                raise ProblemError(f"this is nested past the limit of {limits.NESTING} levels.", name.place)
            high = self.sum()
            test = self.expression() if self.accept_word("if") else None
            indices.append(Index(name.text, low, high, test, name.place))
        return tuple(indices)

    def repeated(self, body: Node) -> Node:
        """Parse the `for` after an expression, if one follows."""
        return Comprehension(body, self.ranges(), body.place) if self.peek().is_word("for") else body

    def named(self) -> Node:
        """Parse a name with any indices, primes and arguments."""
        token = self.expect("name", "a number, a name or a bracket")
        indices = self._indices()
        primes = 0
        while marks := self.accept("primes"):
            primes += len(marks.text)
            indices += self._indices()
        node: Node = Name(token.text, primes, token.place)
        if self.peek().kind == "(":
            arguments = self._bracket()
            # A variable may be called `diff`.
            is_variable = indices or (token.text in self._introduced and len(arguments) == 1)
            node = (Call if is_variable else call_node)(token.text, primes, arguments, token.place)
        return subscripted(node, indices)

    def _indices(self) -> tuple[Node, ...]:
        """Parse `[i, j]`, `[i][j]` or nothing."""
        indices: tuple[Node, ...] = ()
        while self.peek().kind == "[":
            indices += self._bracket()
        return indices

    def _conjunction(self) -> Node:
        return self._joined(And, "and", "&", self._comparison)

    def _joined(self, kind: type[And | Or], word: str, sign: str, operand: Callable[[], Node]) -> Node:
        operands = [operand()]
        while self.accept(sign) or self.accept_word(word):
            operands.append(operand())
        return gather(kind, operands)

    def _comparison(self) -> Node:
        if self.peek().kind == "~" or (self.peek().is_word("not") and self.peek(1).kind in ("name", "number", "(")):
            place = self.take().place
            with self._nested():
                return Not(self._comparison(), place)
        left = self.sum()
        chain: list[Comparison] = []
        while self.peek().kind in COMPARISONS:
            # Only inequalities form a chain.
            if chain and "=" in (self.peek().kind, chain[0].operator):
                break
            operator = self.take().kind
            right = self.sum()
            chain.append(Comparison(operator, left, right, left.place))
            left = right
        return gather(And, chain) if chain else left

    def _product(self) -> Node:
        factors = [self._factor()]
        while operator := self.accept("*", "/"):
            if operator.kind == "*":
                factors.append(self._factor())
            else:
                factors.append(Inverse(self._factor(_AFTER_DIVISION), operator.place))
        return gather(Product, factors)

    def _factor(self, ambiguity: _Ambiguity | None = None) -> Node:
        """Parse a power with any signs and any number before it. With an `ambiguity`, that number is refused."""
        if root := self.accept("√"):
            with self._nested():
                return Builtin("sqrt", (self._factor(_AFTER_ROOT),), root.place)
        if sign := self.accept("+", "-"):
            with self._nested():
                operand = self._factor(ambiguity)
            return operand if sign.kind == "+" else Negative(operand, sign.place)
        token = self.peek()
        after = self.peek(1)
        if token.kind == "number" and after.kind in ("name", "√", *BRACKETS) and not after.is_word(*_KEYWORDS):
            if ambiguity:
                message = f"like {ambiguity.example}, this can be read two ways. Write {ambiguity.readings}."
                raise ProblemError(message, after.place)
            self.take()
            spaced = after.column != token.column + len(token.text)
            return ImplicitProduct(Number(token.text, token.place), self._factor(), spaced, token.place)
        base = self._postfix(self._atom())
        if not self.accept("^"):
            return base
        with self._nested():
            return Power(base, self._factor(_AFTER_POWER), base.place)

    def _atom(self) -> Node:
        token = self.peek()
        if self.accept("number"):
            return Number(token.text, token.place)
        if token.kind in BRACKETS:
            is_row = token.kind == self.peek(1).kind == "["
            items = self._bracket()
            is_list = len(items) > 1 or isinstance(items[0], Comprehension) or (is_row and isinstance(items[0], Vector))
            if token.kind == "[" and is_list:
                return Vector(items, token.place)
            return items[0] if len(items) == 1 else Tuple(items, token.place)
        if token.kind == "name" and token.text.startswith("d") and (derivative := self._leibniz()):
            return derivative
        return self.named()

    def _bracket(self) -> tuple[Node, ...]:
        """Parse the expressions between a pair of brackets."""
        closing = BRACKETS[self.peek().kind]
        with self._nested():
            self.take()
            items = [self.repeated(self.expression())]
            while self.accept(",") and self.peek().kind != closing:
                items.append(self.expression())
        if closing == "]" and self.peek().kind in (";", "number"):
            message = "a vector reads [1, 2], and a matrix [[1, 2], [3, 4]], with commas."
            raise ProblemError(message, self.peek().place)
        self.expect(closing)
        return tuple(items)

    def _postfix(self, node: Node) -> Node:
        """Parse what may follow an atom: indices, primes on a bracket, `.T`, and SymPy's `.diff` and `.subs`."""
        node = subscripted(node, self._indices())
        token = self.accept("primes", ".")
        if token is None:
            return node
        with self._nested():
            if token.kind == ".":
                return self._postfix(self._method(node, token))
            order = Number(str(len(token.text)), node.place)
            return self._postfix(self._at_point(Derivative(node, Time(node.place), order, node.place)))

    def _method(self, node: Node, point: Token) -> Node:
        method = self.take()
        if method.text in _ATTRIBUTES:
            return Builtin(_ATTRIBUTES[method.text], (node,), node.place)
        if method.text not in ("diff", "subs") or self.peek().kind != "(":
            message = "only .diff(t), .subs(t, 0) and .T can follow a point. Write sin(x) for np.sin(x), * for .*"
            raise ProblemError(f"{message}, and no full stop after a statement.", point.place)
        if method.text == "diff" and self.peek(1).kind == ")":
            self.position += 2
            return derivative_node(node, (), node.place)
        arguments = self._bracket()
        if method.text == "diff":
            return derivative_node(node, arguments, node.place)
        if len(arguments) != 2:
            raise ProblemError("subs takes a name and its value, as in .subs(t, 0).", method.place)
        return Substitution(node, arguments[0], arguments[1], False, node.place)

    def _at_point(self, derivative: Derivative) -> Node:
        """Parse the `(0)` of `dy/dt(0)`, if it follows."""
        if self.peek().kind != "(":
            return derivative
        point, *others = self._bracket()
        if others:
            raise ProblemError("a derivative is taken at one point. Decimals take a point, not a comma.", point.place)
        return Substitution(derivative, derivative.variable, point, True, derivative.place)

    def _leibniz(self) -> Node | None:
        """Parse dy/dt, d2y/dt2, d^2y/dt^2, d(m*v)/dt or d/dt(m*v). For anything else, take nothing and return None."""
        start = self.position
        head = self.peek()
        order, name = self._numerator()
        subscript = self.position if name and self.peek().kind == "[" else None
        while subscript is not None and self.peek().kind == "[":
            self._skip_bracket()
        bracket = self.position if self.peek().kind == "(" else None
        if bracket is not None:
            self._skip_bracket()
        variable: Node | None = self._denominator(order) if self.accept("/") else None
        # In dose/dt the likely fault is a forgotten dt, not a variable called ose.
        is_word = head.text in self._introduced and len(name) > 1 and name not in self._introduced
        if variable is None or is_word:
            self.position = start
            return None
        count = Number(order or "1", head.place)
        if name or bracket is not None:
            variable = subscripted(variable, self._indices())
        if bracket is None and not name:
            return Derivative(self._operand_of_operator(), variable, count, head.place)
        operand: Node = Name(name, 0, head.place)
        end = self.position
        if bracket is not None:
            self.position = bracket
            inside = self._bracket()
            operand = call_node(name, 0, inside, head.place) if name else gather(Tuple, inside)
        if subscript is not None:
            self.position = subscript
            operand = subscripted(operand, self._indices())
        self.position = end
        return self._at_point(Derivative(operand, variable, count, head.place))

    def _numerator(self) -> tuple[str, str]:
        """Take `d`, `dy`, `d2y` or `d^2 y`, and return the order and the name, either of which may be empty."""
        rest = self.take().text[1:]
        name = rest.lstrip("0123456789")
        order = rest.removesuffix(name)
        if not rest and self.peek().kind == "^" and self.peek(1).text.isdigit():
            self.take()
            order = self.take().text
        if not name and self.peek().kind == "name":
            name = self.take().text
        return order, name

    def _denominator(self, order: str) -> Name | None:
        """Take `dt`, `dt2` or `dt^2`, and return its variable; None if this is no differential."""
        token = self.take()
        if token.kind != "name" or not token.text.startswith("d") or token.text in self._introduced:
            return None
        text = token.text[1:]
        if not text and self.peek().kind == "name":
            text = self.take().text
        raised = self.peek().kind == "^"
        name = text if raised else text.removesuffix(order)
        is_letter = len(name) == 1 and name.isalpha()
        if not (is_letter or name in self._introduced) or "d" + name in self._introduced:
            return None
        below = self.peek(1).text if raised else text[len(name) :]
        if below != order:
            raise ProblemError("the orders above and below differ. Write d^2y/dt^2, or (dy/dt)^2.", token.place)
        if raised:
            self.position += 2
        return Name(name, 0, token.place)

    def _operand_of_operator(self) -> Node:
        """Parse what follows a bare `d/dt`."""
        ambiguous = ("^",) if self.peek().kind in BRACKETS else ("^", "*", "/")
        with self._nested():
            operand = self._postfix(self._atom())
        if self.peek().kind in ambiguous:
            message = "it is not clear how much of this is differentiated. Write d/dt(y^2), or (dy/dt)^2."
            raise ProblemError(message, self.peek().place)
        return operand

    def _skip_bracket(self) -> None:
        """Move past a bracket without parsing it, which would take exponential time in nested ones."""
        depth = 0
        while (kind := self.take().kind) != "end":
            depth += {"(": 1, "[": 1, ")": -1, "]": -1}.get(kind, 0)
            if not 0 < depth <= limits.NESTING:
                return

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._nesting += 1
        if self._nesting > limits.NESTING:
            raise ProblemError(f"this is nested past the limit of {limits.NESTING} levels.", self.peek().place)
        yield
        self._nesting -= 1
