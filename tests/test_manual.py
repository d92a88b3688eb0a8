"""The examples in the README and the manual. Each page runs from top to bottom, beside the bundled equations.

A `text` block is an equation file, and must converge. One whose first comment starts with a file's name, as a `csv`
block's does, is saved under that name for the examples after it. An `output` block holds lines that the example before
it prints, in their order.
"""

import re
import shlex
import shutil
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner

import symode
from symode.cli.commands import commands
from symode.compiler.passes.registry import PASSES
from symode.system.function_table import FUNCTIONS

ROOT = Path(__file__).parents[1]
# These install, or run the tests and the benchmarks.
NOT_RUN = re.compile(r"(python3? -m )?(pip|venv|pytest)\b|uv |git |cd |\. |source |(\./)?\.ci/|python benchmarks/")
NUMBER = re.compile(r"(\d+\.?(\d*)(?:e([-+]\d+))?)")
# A number with an exponent that is below this is an error or a drift, whose digits depend on the machine.
SMALL = 1e-6
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    text = page.read_text(encoding="utf-8")
    return re.findall(r"^```(python|sh|text|csv|output)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def run_commands(block):
    for line in re.split(r"\n|&&", block.replace("\\\n", " ").replace(".venv/bin/", "")):
        words = shlex.split(line, comments=True)
        if words and not NOT_RUN.match(line.strip()):
            assert words[0] == "symode", line
            result = CliRunner().invoke(commands, words[1:])
            assert result.exit_code == 0, result.output
            print(result.output)


def run_file(block):
    named = re.match(r"# (\w+\.(txt|csv))", block)
    file = Path("equations", named[1] if named else "example.txt")
    file.write_text(block, encoding="utf-8")
    if not named:
        print(symode.solve(file))


def is_shown_as(printed, shown):
    """Tell whether two lines have the same words, and the same numbers but for rounding."""
    if NUMBER.sub("#", printed).split() != NUMBER.sub("#", shown).split():
        return False
    for (value, _, _), (text, decimals, exponent) in zip(NUMBER.findall(printed), NUMBER.findall(shown), strict=True):
        if exponent and float(text) < SMALL:
            margin = 100 * float(text)
        else:
            last_digit = 10.0 ** (int(exponent or 0) - len(decimals)) if decimals else 0.0
            margin = last_digit + 1e-4 * float(text)
        if abs(float(value) - float(text)) > margin:
            return False
    return True


def check_output(printed, block):
    lines = iter(printed.splitlines())
    for shown in block.splitlines():
        if not shown.startswith("  time "):
            assert any(is_shown_as(line, shown) for line in lines), f"{shown!r} is not in:\n{printed}"


@mock.patch.dict(FUNCTIONS)
@mock.patch.dict(PASSES)
@pytest.mark.parametrize("page", [page for page in MANUAL if examples(page)], ids=lambda page: page.name)
def test_the_examples_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "equations", tmp_path / "equations")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, block in examples(page):
        printed = capsys.readouterr().out
        if language == "output":
            check_output(printed, block)
        elif language == "python":
            exec(block, names)
        elif language == "sh":
            run_commands(block)
        else:
            run_file(block)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def links(page):
    """Yield the file and the anchor of each link within the project."""
    for target in re.findall(r"\]\(([^():]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """List the anchors that GitHub gives the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_link_leads_somewhere():
    found = [(page.name, *link) for page in (*MANUAL, ROOT / "CHANGELOG.md") for link in links(page)]
    assert [link for link in found if not link[1].exists()] == []
    assert [(name, file.name, anchor) for name, file, anchor in found if anchor and anchor not in anchors(file)] == []


def test_the_readme_lists_every_page():
    assert set(MANUAL[1:]) <= {file for file, _ in links(MANUAL[0])}
