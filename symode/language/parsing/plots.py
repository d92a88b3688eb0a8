"""Parses `plot: y vs x, z`."""

from collections.abc import Collection, Sequence

from symode.errors import Place, ProblemError
from symode.language.parsing.expressions import ExpressionParser
from symode.language.parsing.splitting import list_items
from symode.language.parsing.tokens import Token, scan
from symode.language.syntax.expressions import Node
from symode.language.syntax.statements import Plot
from symode.system import limits


def parse_plot(tokens: list[Token], introduced: Collection[str], place: Place) -> list[Plot]:
    """Parse the curves of one panel, which follow the keyword at `place`."""
    curves = []
    for item in list_items(tokens):
        split = next((index for index, token in enumerate(item) if index and token.is_word("vs")), len(item))
        if split == len(item) - 1:
            raise ProblemError("something must follow 'vs', as in 'plot: y vs x'.", item[split].place)
        ordinate = item[:split]
        abscissa = item[split + 1 :]
        against = _parsed(abscissa, introduced) if abscissa else None
        curves.append(Plot(_parsed(ordinate, introduced), against, _text(ordinate), _text(abscissa), place))
    if not curves:
        raise ProblemError("there is nothing to plot. Write 'plot: y', or 'plot: y vs x'.", place)
    return curves


def parse_plot_text(text: str, place: Place) -> list[Plot]:
    """Parse the same outside a file; `place` says where it was given."""
    if len(text) > limits.FILE_CHARACTERS:
        raise ProblemError(f"this text is past the limit of {limits.FILE_CHARACTERS:,} characters.", place)
    return parse_plot(list(scan(Place(place.source, None, text))), (), place)


def _parsed(tokens: list[Token], introduced: Collection[str]) -> Node:
    parser = ExpressionParser(tokens, introduced)
    node = parser.expression()
    parser.finish()
    return node


def _text(tokens: Sequence[Token]) -> str:
    """Join tokens for a label, with a space wherever they had one."""
    parts = []
    for token in tokens:
        is_spaced = token.line.text[: token.column][-1:].isspace()
        parts.append(f" {token.text}" if is_spaced else token.text)
    return "".join(parts).strip()
