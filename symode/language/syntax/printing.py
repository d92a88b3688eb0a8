"""Writes a syntax tree as the text of a formula."""

from collections.abc import Iterable, Sequence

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
    Vector,
    spelling_of,
)

# From loose to tight. Whatever is not listed needs no brackets.
_PRECEDENCE = (Or, And, Not, Comparison, Sum, Negative, Product | ImplicitProduct | Inverse, Power)


def text_of(node: Node) -> str:
    match node:
        case Number(text) | Index(text):
            return text
        case Name():
            return spelling_of(node)
        case Call():
            return f"{spelling_of(node)}({_listed(node.arguments)})"
        case Builtin("transpose", (operand,)):
            return f"{_tight(operand)}.T"
        case Builtin(name, arguments):
            return f"{name}({_listed(arguments)})" if arguments else name
        case Subscript(Name() | Call() as operand, indices):
            return f"{operand.name}[{_listed(indices)}]{text_of(operand).removeprefix(operand.name)}"
        case Subscript(operand, indices):
            return f"{_tight(operand)}[{_listed(indices)}]"
        case Comprehension(body, indices):
            return text_of(body) + ranges_of(indices)
        case Tuple(operands):
            return f"[{_listed(operands)}]" if isinstance(node, Vector) else f"({_listed(operands)})"
        case Derivative(operand, Time(), Number(order)) if len(order) == 1:
            return _tight(operand) + "'" * int(order)
        case Derivative():
            is_first = text_of(node.order) == "1"
            return f"diff({_listed(node.children[:2] if is_first else node.children)})"
        case Substitution(operand, variable, value):
            return f"{_tight(operand)}.subs({_listed([variable, value])})"
    return _operation(node)


def ranges_of(indices: Sequence[Index]) -> str:
    """Write ` for i in 1..N` for each index."""
    ranges = []
    for index in indices:
        test = "" if index.test is None else f" if {text_of(index.test)}"
        ranges.append(f" for {index.name} in {text_of(index.low)}..{text_of(index.high)}{test}")
    return "".join(ranges)


def _operation(node: Node) -> str:
    parts = [text_of(child) if _level(child) > _level(node) else f"({text_of(child)})" for child in node.children]
    match node:
        case Sum():
            return " + ".join(parts).replace("+ -", "- ")
        case Product(factors):
            parts[0] = text_of(factors[0]) if isinstance(factors[0], Negative) else parts[0]
            signed = [
                text_of(factor).removeprefix("1") if isinstance(factor, Inverse) else f"*{part}"
                for factor, part in zip(factors, parts, strict=True)
            ]
            return f"1{''.join(signed)}".removeprefix("1*")
        case ImplicitProduct(_, factor):
            return "".join(parts) if spelling_of(factor) == "j" else "*".join(parts)
        case Negative() | Inverse() | Not():
            return {Negative: "-", Inverse: "1/", Not: "not "}[type(node)] + parts[0]
        case Power():
            return "^".join(parts)
        case Comparison(operator):
            return f" {operator} ".join(parts)
    return (" and " if isinstance(node, And) else " or ").join(parts)


def _level(node: Node) -> int:
    return next((level for level, kind in enumerate(_PRECEDENCE) if isinstance(node, kind)), len(_PRECEDENCE))


def _tight(node: Node) -> str:
    """Write an operand in brackets, unless it needs none anywhere."""
    return text_of(node) if _level(node) == len(_PRECEDENCE) else f"({text_of(node)})"


def _listed(nodes: Iterable[Node]) -> str:
    return ", ".join(map(text_of, nodes))
