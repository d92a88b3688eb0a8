"""Builds SymPy expressions from the syntax tree, with every name looked up."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import assert_never

import sympy as sp

from symode.errors import Place, ProblemError, suggestion
from symode.language.notation.sharing import SHARED_FORMULA
from symode.language.resolution.derivatives import NOT_PARTIAL, derivative, substitution
from symode.language.resolution.hints import undefined_hint
from symode.language.resolution.imaginary import IMAGINARY_UNIT, has_suffix_j
from symode.language.resolution.literals import literal
from symode.language.resolution.memory import CAPUTO, INFINITY, INTEGRAL, MemoryTerms
from symode.language.resolution.other_times import OtherTimes
from symode.language.resolution.quantities import Quantities
from symode.language.resolution.roles import Roles
from symode.language.syntax.expressions import (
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
    Subscript,
    Substitution,
    Sum,
    Time,
    Tuple,
    spelling_of,
)
from symode.language.syntax.statements import MeasuredInput, Observations, Unknown, Varied
from symode.system import arithmetic, canonical, complex_numbers, functions
from symode.system.records import Statement

# The names that are bound locally: the formal arguments of a function, or the variable of an integral.
Scope = Mapping[str, sp.Expr]

# Functions of time whose names are also common for variables, such as a concentration Ci.
VARIABLE_LIKE_FUNCTIONS = ("Ci", "Ei", "Si")
_LEFT = sp.Dummy("left", real=True)
_VECTOR = "A vector takes square brackets."
_PI = ("pi", "π")
_PIECEWISE = ("Piecewise", "piecewise")
_SPECIAL_FORMS = (*_PIECEWISE, *INTEGRAL, CAPUTO, "DiracDelta")


@lru_cache(maxsize=8)
def _left_minus(formula: sp.Expr) -> sp.Expr:
    """Subtract the right side of a repeated equation once, for all its copies."""
    return arithmetic.subtract(_LEFT, formula)


@contextmanager
def placed(place: Place) -> Iterator[None]:
    """Give a place to the refusals of the algebra, which know none."""
    try:
        yield
    except ProblemError as error:
        raise (error if error.place else ProblemError(error.message, place)) from None


class Builder:
    """Knows what each declared name stands for. Any other name is taken for a variable, and noted in `quantities`.

    `variable_like` lists the functions of time that are read as variables when they are called as `Ci(t)`.

    Attributes:
        values: the expression of each constant, parameter, input, and definition without arguments.
        functions: the formal arguments and the body of each definition with arguments.
        terms: the unknown functions.
        settable: the constants that events set, each by its symbol, with its first value.
    """

    def __init__(self, roles: Roles, variable_like: Sequence[str]) -> None:
        self.roles = roles
        self.quantities = Quantities(roles.time)
        self.gauge = self.quantities.gauge
        self.memory = MemoryTerms(self)
        self.values: dict[str, sp.Expr] = {roles.time: self.quantities.time}
        self.functions: dict[str, tuple[tuple[sp.Dummy, ...], sp.Expr]] = {}
        self.terms: dict[str, sp.FunctionClass] = {}
        self.settable: dict[sp.Symbol, Statement] = {}
        self._other_times = OtherTimes(roles, self.quantities, self.settable)
        self._variable_like = variable_like
        self.quantities.parameters.add(complex_numbers.UNIT)
        self._declare_symbols()
        behind_span = roles.definitions_behind_span()
        definitions = roles.definitions_in_order()
        self._build_definitions([name for name in definitions if name in behind_span])
        self.quantities.ends = self.moment(roles.span.low), self.moment(roles.span.high)
        self._build_definitions([name for name in definitions if name not in behind_span])

    def _declare_symbols(self) -> None:
        for name, declaration in self.roles.declared.items():
            match declaration.entry:
                case Unknown(Call()):
                    self.terms[name] = sp.Function(name, real=True)
                case Unknown() | Varied() | Observations():
                    self.values[name] = sp.Symbol(name, real=True)
                    self.quantities.parameters.add(self.values[name])
                    self._keep_settable(name)
                case MeasuredInput():
                    self.values[name] = sp.Symbol(name, real=True)
                    self.quantities.inputs.add(self.values[name])

    def _build_definitions(self, names: Sequence[str]) -> None:
        for name in names:
            formal = {argument: sp.Dummy(argument, real=True) for argument in self.roles.arguments(name)}
            body = self.build(self.roles.definitions[name].right, formal)
            if formal:
                self.functions[name] = tuple(formal.values()), body
            else:
                self.values[name] = body
                self._keep_settable(name)

    def _keep_settable(self, name: str) -> None:
        """Let a constant stay a symbol if an event sets it."""
        value = self.values[name]
        if name in self.roles.assigned and self.quantities.is_fixed(value):
            first = value.xreplace({symbol: constant.expression for symbol, constant in self.settable.items()})
            self.values[name] = symbol = sp.Symbol(name, real=True)
            self.quantities.parameters.add(symbol)
            self.settable[symbol] = Statement(first, self.roles.declared[name].entry.place, name)

    def varies(self, expression: sp.Basic) -> bool:
        """Tell whether it changes along the solution, if only by events."""
        symbols = self.gauge.symbols(expression)
        return not self.quantities.is_fixed(expression) or not symbols.isdisjoint(self.settable)

    def build(self, node: Node, scope: Scope | None = None) -> sp.Expr:
        """Return the expression of a node, checked against the limits on size."""
        # This is `placed`, written out because it runs for every node.
        try:
            return self.gauge.check(self._expression(node, scope or {}))
        except ProblemError as error:
            raise (error if error.place else ProblemError(error.message, node.place)) from None

    def difference(self, left: Node, right: Node) -> sp.Expr:
        with placed(left.place):
            minuend = self.build(left)
            if minuend.is_Symbol and isinstance(right, Call) and right.name.startswith(SHARED_FORMULA):
                formal, body = self.functions[right.name]
                values = dict(zip(formal, map(self.build, right.arguments), strict=True))
                return self.gauge.substitute(_left_minus(body), {_LEFT: minuend, **values})
            return self.gauge.check(arithmetic.subtract(minuend, self.build(right)))

    def test(self, node: Node, scope: Scope) -> sp.Basic:
        """Return the Boolean expression of a comparison, or of several joined."""
        match node:
            case Comparison(operator, left, right):
                with placed(node.place):
                    return functions.compare(operator, self.build(left, scope), self.build(right, scope))
            case And(operands):
                return sp.And(*(self.test(operand, scope) for operand in operands))
            case Or(operands):
                return sp.Or(*(self.test(operand, scope) for operand in operands))
            case Not(operand):
                return sp.Not(self.test(operand, scope))
            case Name(name, 0) | Builtin(name) if name.lower() in ("true", "false", "otherwise"):
                return sp.false if name.lower() == "false" else sp.true
        raise ProblemError("expected a comparison here, such as t < 10, or True.", node.place)

    def moment(self, node: Node, scope: Scope | None = None) -> sp.Expr:
        """Return the expression of a time or a bound, which may also be `inf` or `-inf`."""
        match node:
            case Negative(operand):
                return -self.moment(operand, scope)
            case Name(name, 0) if name in INFINITY and name not in {*self.roles.declared, *self.roles.differentiated}:
                return sp.oo
            case Builtin(name, ()) if name in INFINITY:
                return sp.oo
        return self.build(node, scope)

    def number(self, node: Node, what: str, *, infinite: bool = False) -> float:
        """Return the value of a constant expression, which may be `infinite` if so allowed. `what` is for messages."""
        value = self.moment(node) if infinite else self.build(node)
        if not value.is_number:
            self.refuse_undefined(value, self.roles.differentiated)
            other = min(symbol.name for symbol in value.free_symbols) if value.free_symbols else value
            raise ProblemError(f"{what} must be a number or a known constant, but depends on {other}.", node.place)
        return float(value)

    def refuse_undefined(self, expression: sp.Basic, variables: set[str]) -> None:
        """Refuse a name in the expression that was taken for a variable, but is not one of these."""
        for symbol in self.quantities.states(expression):
            if symbol.name in self.quantities.seen and symbol.name not in variables:
                raise self.undefined(symbol.name)

    def undefined(self, name: str, remark: str = "") -> ProblemError:
        """Return the error for an undefined name, at its first use."""
        place = self.quantities.seen[name]
        return ProblemError(f"'{name}' is not defined. {undefined_hint(name, place, self.roles)}{remark}", place)

    def _expression(self, node: Node, scope: Scope) -> sp.Expr:
        match node:
            case Name():
                return self._primed_name(node, scope)
            case Number(text):
                return literal(text)
            case ImplicitProduct(number) if has_suffix_j(node) and not self.roles.j_is_a_name:
                return arithmetic.multiply([self.build(number), complex_numbers.UNIT])
            case Product() | ImplicitProduct():
                return functions.product([self.build(factor, scope) for factor in node.children])
            case Sum(terms):
                return arithmetic.add([self.build(term, scope) for term in terms])
            case Negative(operand):
                return canonical.negative(self.build(operand, scope))
            case Inverse(operand):
                return arithmetic.power(self.build(operand, scope), sp.S.NegativeOne)
            case Power():
                return self._power(node, scope)
            case Call():
                return self._call(node, scope)
            case Builtin(name, arguments):
                return self._builtin(name, arguments, scope)
            case Time():
                return self.quantities.time
            case Derivative():
                return derivative(self, node, scope)
            case Substitution():
                return substitution(self, node, scope)
            case Tuple():
                raise ProblemError(
                    "expected one value here, not a list. Decimals take a point, not a comma. " + _VECTOR
                )
            case Comparison() | And() | Or() | Not():
                return functions.piecewise([(lambda: sp.S.One, self.test(node, scope)), (lambda: sp.S.Zero, sp.true)])
            case Subscript() | Index() | Comprehension():
                raise ProblemError("an index cannot stand here.")
            case _:
                assert_never(node)

    def _primed_name(self, node: Name | Call, scope: Scope) -> sp.Expr:
        return self.quantities.derivative(self._name(node, scope), node.primes, node.place)

    def _name(self, node: Name | Call, scope: Scope) -> sp.Expr:
        name = node.name
        if name in scope:
            return scope[name]
        if name in self.values:
            return self.values[name]
        if name in self.terms and self.roles.subject(self.roles.declared[name].target):
            return self.terms[name](self.quantities.time)
        if name in self.functions or name in self.terms:
            raise ProblemError(f"'{name}' is a function. Give its arguments, as in {name}(y).")
        if name in (*_PI, *INFINITY) and name not in self.roles.differentiated:
            return self._builtin(spelling_of(node), (), scope)
        return self.quantities.jet(name, 0, node.place)

    def _power(self, node: Power, scope: Scope) -> sp.Expr:
        exponent = self.build(node.exponent, scope)
        match node.base:
            case Name("e" | "E" as name, 0) if not self._is_users(name, scope) and not self.quantities.is_fixed(
                exponent
            ):
                return self._function("exp", [exponent])
        power = complex_numbers.raised if self.roles.is_complex else arithmetic.power
        return power(self.build(node.base, scope), exponent)

    def _function(self, name: str, arguments: list[sp.Expr]) -> sp.Expr:
        """Apply a function of the table, or take a part of a complex number."""
        if self.roles.is_complex:
            return complex_numbers.apply(name, arguments)
        if name in complex_numbers.PART_FUNCTIONS:
            return complex_numbers.Splitter({})(complex_numbers.apply(name, arguments)).real
        return functions.apply(name, arguments)

    def _is_users(self, name: str, scope: Scope) -> bool:
        """Tell whether the name is declared or used as a variable. diff(sin(t), t) alone does not make `sin` one."""
        roles = self.roles
        if name in scope or name in roles.declared or name in roles.bare:
            return True
        return name in roles.differentiated and (name not in functions.NAMES or name in roles.conditioned)

    def _builtin(self, name: str, arguments: Sequence[Node], scope: Scope) -> sp.Expr:
        if name in INFINITY:
            raise ProblemError("this must be finite. Infinity can be an end of the span, as in [0, inf] and y(inf).")
        if name in _PI:
            return sp.pi
        if name == IMAGINARY_UNIT and not arguments:
            return complex_numbers.UNIT
        if name in _PIECEWISE:
            return self._piecewise(arguments, scope)
        if name in INTEGRAL:
            return self._integral(arguments, scope)
        if name == CAPUTO:
            return self.memory.caputo(arguments, scope)
        if name == "DiracDelta":
            raise ProblemError("DiracDelta is not supported. State an impulse as an event: at t = 1: y' = y' + 1")
        if name not in functions.NAMES and name not in complex_numbers.PART_FUNCTIONS:
            hint = suggestion(name, functions.NAMES) or " Define it, as in 'f(u) = u^2', or write * to multiply."
            raise ProblemError(f"'{name}' is not a known function.{hint}")
        return self._function(name, [self.build(argument, scope) for argument in arguments])

    def _piecewise(self, pieces: Sequence[Node], scope: Scope) -> sp.Expr:
        if not all(isinstance(piece, Tuple) and len(piece.operands) == 2 for piece in pieces):
            raise ProblemError("Piecewise takes pairs, as in Piecewise((1, t < 10), (0, True)).")
        pairs = (piece.children for piece in pieces)
        return functions.piecewise((partial(self.build, value, scope), self.test(test, scope)) for value, test in pairs)

    def _integral(self, arguments: Sequence[Node], scope: Scope) -> sp.Expr:
        time = self.roles.time
        match arguments:
            case [body, Tuple((Name() as variable, start, end))]:
                if (term := self.memory.integral(body, variable, (start, end), scope)) is not None:
                    return term
                integrand = self.build(body, {**scope, spelling_of(variable): self.quantities.time})
                return self.quantities.integral(integrand, self.moment(start, scope), self.moment(end, scope))
        raise ProblemError(f"an integral reads integrate(y^2, ({time}, 0, 1)).")

    def _call(self, node: Call, scope: Scope) -> sp.Expr:
        """Build `name(...)`: a function of the table, a function of the user's, or a value at another time."""
        name = node.name
        is_users = bool(node.primes) or self._is_users(name, scope)
        is_function = name in functions.NAMES and not self._reads_as_variable(node)
        # re(t) and im(0) are a variable's values, since nobody takes the parts of a time.
        is_part = name in complex_numbers.PART_FUNCTIONS and not self.roles.subject(node)
        if not is_users and (name in _SPECIAL_FORMS or is_function or (is_part and name not in self.roles.conditioned)):
            return self._builtin(name, node.arguments, scope)
        is_applied = name not in scope and (name in self.functions or name in self.terms)
        build = self.build if is_applied else self.moment
        arguments = [build(self._without_label(argument), scope) for argument in node.arguments]
        if is_applied:
            return self._apply(node, arguments)
        if len(arguments) > 1:
            if self.quantities.time in arguments and all(argument.is_Symbol for argument in arguments):
                message = f"'{name}' is not defined as a function of {len(arguments)} arguments."
                raise ProblemError(f"{message} {NOT_PARTIAL}")
            if is_users:
                raise ProblemError(f"'{name}' takes one point in its bracket. Decimals take a point, not a comma.")
            return self._builtin(name, node.arguments, scope)

        value = self._primed_name(node, scope)
        varies = name not in scope and name != self.roles.time and self.varies(self._name(node, scope))
        moved = self._at_time(node, value, arguments[0], varies) if name not in scope else None
        if moved is not None:
            return moved
        if not is_users and name not in _PI:
            return self._builtin(name, node.arguments, scope)
        if isinstance(node.arguments[0], Name):
            self.refuse_undefined(arguments[0], self.roles.differentiated)
        raise ProblemError(self._not_a_function(spelling_of(node), arguments[0], varies))

    def _at_time(self, node: Call, value: sp.Expr, time: sp.Expr, varies: bool) -> sp.Expr | None:
        """Return `value`, for which the called name stands, at another time; None if the call cannot mean that."""
        quantities = self.quantities
        definition = self.roles.definitions.get(node.name)
        is_function_of_time = definition is not None and isinstance(definition.left, Call)
        # In v[i-1](t - 1), the entry v[0] may be given where the others are variables.
        is_function_of_time |= self.roles.is_beside_variables(node.name) and quantities.is_fixed(quantities.time - time)
        is_known = self.gauge.symbols(value) <= {quantities.time, *quantities.parameters}
        if is_function_of_time and is_known and not time.is_infinite:
            return self.gauge.substitute(value, {quantities.time: time})
        # r(t - 1), for r = sin(t), may as well be a product; only r(t) = sin(t) makes it a function.
        is_unambiguous = quantities.is_point(time) or time == quantities.time or quantities.states(value)
        if varies and (is_unambiguous or time.is_Dummy or value in quantities.inputs):
            past = self.memory.at(value, time)
            return self._other_times.at(node, value, time) if past is None else past
        return None

    def _without_label(self, argument: Node) -> Node:
        """Return the 0 of y(t = 0), and any other argument as it is."""
        match argument:
            case Comparison("=", left, right) if self.roles.is_time(left):
                return right
        return argument

    def _reads_as_variable(self, node: Call) -> bool:
        """Tell whether `name(t)` is a variable in spite of its name: zeta(t) is, since zeta takes constants only."""
        takes_no_time = node.name in functions.CONSTANT_ONLY and node.name not in functions.OF_TIME
        return (takes_no_time or node.name in self._variable_like) and bool(self.roles.subject(node))

    def _not_a_function(self, name: str, argument: sp.Expr, varies: bool) -> str:
        message = f"'{name}' is not a function. To multiply, write {name}*(...)."
        if varies and self.quantities.is_fixed(argument):
            time = self.roles.time
            return (
                f"the point in {name}(...) must be a known constant, or an unknown end of the span. For the value at a "
                f"time T that is fitted or varied, keep it in a constant: c = 0, then 'at {time} = T: c = {name}', "
                f"and read c at the end of the span. To multiply, write {name}*(...)."
            )
        if varies and argument.has(self.quantities.time):
            delay = "" if self.roles.has_history else " A delay needs a 'history:'."
            return f"{message}{delay} A function of time is defined as f({self.roles.time}) = ..."
        return message

    def _apply(self, node: Call, arguments: list[sp.Expr]) -> sp.Expr:
        """Apply a function that the user defined, or declared as unknown."""
        name = node.name
        wanted = len(self.roles.declared[name].target.children)
        if len(arguments) != wanted:
            noun = "arguments" if wanted > 1 else "argument"
            raise ProblemError(f"'{name}' takes {wanted} {noun}, not {len(arguments)}.")
        if node.primes and (wanted > 1 or name in self.terms):
            raise ProblemError(f"a prime applies to a defined function of one argument, which '{name}' is not.")
        if name in self.terms:
            return self.terms[name](*arguments)
        formal, body = self.functions[name]
        body = self.quantities.derivative(body, node.primes, node.place, formal[0])
        return self.gauge.substitute(body, dict(zip(formal, arguments, strict=True)))
