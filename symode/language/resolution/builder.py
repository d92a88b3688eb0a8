"""Trees to SymPy expressions, with every name looked up."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import sympy as sp

from symode.errors import Place, ProblemError, suggestion
from symode.language.draft import Node
from symode.language.resolution.hints import undefined_hint
from symode.language.resolution.quantities import Quantities
from symode.language.resolution.roles import Roles
from symode.system import arithmetic, functions

Scope = Mapping[str, sp.Expr]

_INFINITY = ("inf", "oo", "Inf", "infinity", "Infinity")
_FORMS = ("Piecewise", "piecewise", "integrate", "Integral")
PARTIAL = "symode solves ordinary differential equations in one independent variable, not partial ones."


@contextmanager
def placed(place: Place) -> Iterator[None]:
    """Gives a place to the refusals of the algebra, which know none."""
    try:
        yield
    except ProblemError as error:
        raise (error if error.place else ProblemError(error.message, place)) from None


class Builder:
    def __init__(self, roles: Roles) -> None:
        self.roles = roles
        self.quantities = Quantities(roles.time)
        self.gauge = self.quantities.gauge
        # What the declared names stand for: a value, a function with its formal arguments, or an unknown function.
        self.values: dict[str, sp.Expr] = {roles.time: self.quantities.time}
        self.functions: dict[str, tuple[tuple[sp.Dummy, ...], sp.Expr]] = {}
        self.terms: dict[str, sp.FunctionClass] = {}
        self._declare()

    def _declare(self) -> None:
        for name, entry in self.roles.declared.items():
            if entry.kind == "fit" and entry.nodes[0].op == "call":
                self.terms[name] = sp.Function(name, real=True)
            elif entry.kind in ("fit", "vary", "data", "input"):
                self.values[name] = symbol = sp.Symbol(name, real=True)
                (self.quantities.inputs if entry.kind == "input" else self.quantities.parameters).add(symbol)
        for name in self.roles.in_order():
            formal = {argument: sp.Dummy(argument, real=True) for argument in self.roles.arguments(name)}
            body = self.build(self.roles.definitions[name].nodes[1], formal)
            if formal:
                self.functions[name] = tuple(formal.values()), body
            else:
                self.values[name] = body

    def build(self, node: Node, scope: Scope | None = None) -> sp.Expr:
        try:
            return self.gauge.check(self._operation(node, scope or {}))
        except ProblemError as error:
            raise (error if error.place else ProblemError(error.message, node.place)) from None

    def difference(self, left: Node, right: Node) -> sp.Expr:
        with placed(left.place):
            return self.gauge.check(arithmetic.subtract(self.build(left), self.build(right)))

    def test(self, node: Node, scope: Scope) -> sp.Basic:
        """A comparison, or several joined."""
        if node.op == "compare":
            with placed(node.place):
                return functions.compare(node.text, *(self.build(side, scope) for side in node.args))
        if node.op in ("and", "or", "not"):
            return getattr(sp, node.op.title())(*(self.test(part, scope) for part in node.args))
        if node.op in ("name", "builtin") and node.text.lower() in ("true", "false", "otherwise"):
            return sp.false if node.text.lower() == "false" else sp.true
        raise ProblemError("expected a comparison here, such as t < 10, or True.", node.place)

    def number(self, node: Node, what: str, *, infinite: bool = False) -> float:
        """The value of a constant expression; `what` names it in a refusal."""
        if infinite and node.op == "negative":
            return -self.number(node.args[0], what, infinite=True)
        if infinite and node.text in _INFINITY and not node.args and node.name not in self.roles.declared:
            return float("inf")
        value = self.build(node)
        if not value.is_number:
            self.refuse_undefined(value, self.roles.differentiated)
            other = min(symbol.name for symbol in value.free_symbols) if value.free_symbols else value
            raise ProblemError(f"{what} must be a number or a known constant, but depends on {other}.", node.place)
        return float(value)

    def refuse_undefined(self, expression: sp.Basic, variables: set[str]) -> None:
        for symbol in self.quantities.states(expression):
            if symbol.name in self.quantities.seen and symbol.name not in variables:
                raise self.undefined(symbol.name)

    def undefined(self, name: str, remark: str = "") -> ProblemError:
        place = self.quantities.seen[name]
        return ProblemError(f"'{name}' is not defined. {undefined_hint(name, place, self.roles)}{remark}", place)

    def _operation(self, node: Node, scope: Scope) -> sp.Expr:
        match node.op:
            case "number":
                return arithmetic.literal(node.text)
            case "time":
                return self.quantities.time
            case "name":
                return self.quantities.derivative(self._name(node, scope), node.primes, node.place)
            case "call":
                return self._call(node, scope)
            case "builtin":
                return self._builtin(node, scope)
            case "sum":
                return arithmetic.add([self.build(part, scope) for part in node.args])
            case "product":
                return arithmetic.multiply([self.build(part, scope) for part in node.args])
            case "negative":
                return -self.build(node.args[0], scope)
            case "inverse":
                return arithmetic.power(self.build(node.args[0], scope), sp.S.NegativeOne)
            case "power":
                return self._power(node, scope)
            case "derivative":
                return self._derivative(node, scope)
            case "subs":
                return self._subs(node, scope)
            case "tuple":
                raise ProblemError("expected one value here, not a list. Decimals take a point, not a comma.")
        raise ProblemError("a comparison is not a number. Use Heaviside(t - 1), or Piecewise((1, t > 1), (0, True)).")

    def _name(self, node: Node, scope: Scope) -> sp.Expr:
        name = node.name
        if name in scope or name in self.values:
            return scope[name] if name in scope else self.values[name]
        if name in self.terms and self.roles.subject(self.roles.declared[name].nodes[0]):
            return self.terms[name](self.quantities.time)
        if name in self.functions or name in self.terms:
            raise ProblemError(f"'{name}' is a function. Give its arguments, as in {name}(y).")
        if name in ("pi", "π", *_INFINITY) and name not in self.roles.differentiated:
            return self._builtin(node, scope)
        return self.quantities.jet(name, 0, node.place)

    def _power(self, node: Node, scope: Scope) -> sp.Expr:
        base, exponent = node.args[0], self.build(node.args[1], scope)
        taken = base.text in scope or base.text in self.roles.declared or self._is_variable(base.text)
        if base.op == "name" and base.text in ("e", "E") and not taken and not self.quantities.is_fixed(exponent):
            return functions.apply("exp", [exponent])
        return arithmetic.power(self.build(base, scope), exponent)

    def _is_variable(self, name: str) -> bool:
        """Whether an undeclared name is used as a variable. diff(sin(t), t) alone does not make `sin` one."""
        roles = self.roles
        differentiated = name in roles.differentiated and (name not in functions.NAMES or name in roles.conditioned)
        return differentiated or name in roles.bare

    def _builtin(self, node: Node, scope: Scope) -> sp.Expr:
        name = node.text
        if name in _INFINITY:
            raise ProblemError("this must be finite. For a span without an end, choose one far enough out.")
        if name in ("pi", "π"):
            return sp.pi
        if name in ("Piecewise", "piecewise"):
            if not all(piece.op == "tuple" and len(piece.args) == 2 for piece in node.args):
                raise ProblemError("Piecewise takes pairs, as in Piecewise((1, t < 10), (0, True)).")
            pairs = (piece.args for piece in node.args)
            return functions.piecewise((partial(self.build, v, scope), self.test(test, scope)) for v, test in pairs)
        if name in _FORMS:
            return self._integral(node, scope)
        if name == "DiracDelta":
            raise ProblemError("DiracDelta is not supported. State an impulse as an event: at t = 1: y' = y' + 1")
        if name not in functions.NAMES:
            hint = suggestion(name, functions.NAMES) or " Define it, as in 'f(u) = u^2', or write * to multiply."
            raise ProblemError(f"'{name}' is not a known function.{hint}")
        return functions.apply(name, [self.build(argument, scope) for argument in node.args])

    def _integral(self, node: Node, scope: Scope) -> sp.Expr:
        limits = node.args[1].args if len(node.args) == 2 and node.args[1].op == "tuple" else ()
        if len(limits) != 3 or limits[0].op != "name":
            raise ProblemError(f"an integral reads integrate(y^2, ({self.roles.time}, 0, 1)).")
        integrand = self.build(node.args[0], {**scope, limits[0].text: self.quantities.time})
        if not self.roles.is_time(limits[0]) and any(map(self.roles.is_time, node.args[0].walk())):
            raise ProblemError(
                f"an integral is taken over {self.roles.time} alone; integral equations are unsupported."
            )
        start, end = (self.build(bound, scope) for bound in limits[1:])
        return self.quantities.integral(integrand, start, end)

    def _call(self, node: Node, scope: Scope) -> sp.Expr:
        name = node.name
        ours = name in scope or name in self.roles.declared or self._is_variable(name) or node.primes
        special = name in (*_FORMS, "DiracDelta")
        if not ours and (special or (name in functions.NAMES and not self._shadows(node))):
            return self._builtin(node, scope)
        arguments = [self.build(self._point(argument), scope) for argument in node.args]
        if name not in scope and (name in self.functions or name in self.terms):
            return self._apply(node, arguments)
        if len(arguments) > 1:
            if self.quantities.time in arguments and all(argument.is_Symbol for argument in arguments):
                raise ProblemError(f"'{name}' is not defined as a function of {len(arguments)} arguments. {PARTIAL}")
            if not ours:
                return self._builtin(node, scope)
            raise ProblemError(f"'{name}' takes one point in its bracket. Decimals take a point, not a comma.")
        value = self.quantities.derivative(self._name(node, scope), node.primes, node.place)
        of_time = name not in scope and name in self.roles.definitions and self.roles.definitions[name].nodes[0].args
        if of_time and self.gauge.symbols(value) <= {self.quantities.time, *self.quantities.parameters}:
            return self.gauge.substitute(value, {self.quantities.time: arguments[0]})
        # r(t - 1), for r = sin(t), may as well be a product; only r(t) = sin(t) makes it a function.
        shifts = arguments[0].is_number or arguments[0] == self.quantities.time or self.quantities.states(value)
        moves = name not in scope and name != self.roles.time and not self.quantities.is_fixed(value)
        if moves and (shifts or value in self.quantities.inputs):
            moved = self.quantities.at(value, arguments[0], node.place)
            if moved is not None:
                return moved
        if not ours and name not in ("pi", "π"):
            return self._builtin(node, scope)
        if node.args[0].op == "name":
            self.refuse_undefined(arguments[0], self.roles.differentiated)
        raise ProblemError(self._not_a_function(node.text, arguments[0], moves))

    def _point(self, node: Node) -> Node:
        """The 0 of y(t = 0)."""
        named = node.op == "compare" and node.text == "=" and self.roles.is_time(node.args[0])
        return node.args[1] if named else node

    def _shadows(self, node: Node) -> bool:
        """zeta(t) is a variable, since the function of that name takes constants only; so is the likes of Ci(t)."""
        unlikely = node.name not in functions.OF_TIME or len(node.name) <= 2
        return node.name in functions.CONSTANT_ONLY and unlikely and bool(self.roles.subject(node))

    def _not_a_function(self, name: str, argument: sp.Expr, moves: bool) -> str:
        message = f"'{name}' is not a function. To multiply, write {name}*(...)."
        if moves and self.quantities.is_fixed(argument):
            return f"{message} The point of a condition must be a known constant, not one that is fitted or varied."
        if moves and argument.has(self.quantities.time):
            return (
                f"{message} A delay must be constant, and a function of time is defined as f({self.roles.time}) = ..."
            )
        return message

    def _apply(self, node: Node, arguments: list[sp.Expr]) -> sp.Expr:
        name = node.name
        wanted = len(self.roles.declared[name].nodes[0].args)
        if len(arguments) != wanted:
            raise ProblemError(f"'{name}' takes {wanted} argument{'s' * (wanted > 1)}, not {len(arguments)}.")
        if node.primes and (wanted > 1 or name in self.terms):
            raise ProblemError(f"a prime applies to a defined function of one argument, which '{name}' is not.")
        if name in self.terms:
            return self.terms[name](*arguments)
        formal, body = self.functions[name]
        body = self.quantities.derivative(body, node.primes, node.place, formal[0])
        return self.gauge.substitute(body, dict(zip(formal, arguments, strict=True)))

    def _derivative(self, node: Node, scope: Scope) -> sp.Expr:
        operand, variable, count = node.args
        if operand.op == "name" and operand.text in self.functions:
            # In dV/dx, V stands for V(x) as it was defined.
            operand = operand._replace(op="call", args=self.roles.definitions[operand.text].nodes[0].args)
        expression, by, order = (self.build(part, scope) for part in (operand, variable, count))
        if not order.is_Integer or order < 0:
            raise ProblemError("the order of a derivative must be a whole number.")
        if by == self.quantities.time and self.quantities.samples_in(expression):
            return self._slope_at_point(expression, int(order), node.place)
        if by == self.quantities.time:
            return self.quantities.derivative(expression, int(order), node.place)
        by_variable = by in self.quantities.jets and by.name.rstrip("'") in self.roles.differentiated
        if (by.is_Dummy or by_variable) and (expression == by or expression not in self.quantities.jets):
            return self.quantities.derivative(expression, int(order), node.place, by)
        name = variable.text or by
        raise ProblemError(f"this is a derivative by {name}, but the span names '{self.roles.time}'. {PARTIAL}")

    def _slope_at_point(self, value: sp.Expr, order: int, place: Place) -> sp.Expr | None:
        """dy(0)/dt is the slope at 0, and not that of a constant."""
        quantities = self.quantities
        if value not in quantities.points:
            raise ProblemError("this differentiates a value at a fixed point. The slope at a point reads y'(0).")
        slope = quantities.derivative(quantities.samples[value].expression, order, place)
        return quantities.at(slope, quantities.points[value], place)

    def _subs(self, node: Node, scope: Scope) -> sp.Expr:
        expression, variable, value = (self.build(part, scope) for part in node.args)
        if variable == self.quantities.time:
            moved = self.quantities.at(expression, value, node.place)
            if moved is not None:
                return moved
        elif variable.is_Symbol and not node.text:
            return self.gauge.substitute(expression, {variable: value})
        raise ProblemError("a value is taken at a fixed point or a constant delay ago. To multiply, write *.")
