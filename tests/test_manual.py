"""The examples in the README and the manual. Each page runs from top to bottom, beside the bundled equations.

A `text` block is an equation file, and must converge.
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


def examples(page):
    return re.findall(r"^```(python|sh|text)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def run_commands(block):
    for line in re.split(r"\n|&&", block.replace("\\\n", " ").replace(".venv/bin/", "")):
        words = shlex.split(line, comments=True)
        if words and not NOT_RUN.match(line.strip()):
            assert words[0] == "symode", line
            result = CliRunner().invoke(commands, words[1:])
            assert result.exit_code == 0, result.output


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if examples(page)]


@mock.patch.dict(FUNCTIONS)
@mock.patch.dict(PASSES)
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "equations", tmp_path / "equations")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, block in examples(page):
        if language == "python":
            exec(block, names)
        elif language == "sh":
            run_commands(block)
        else:
            (file := Path("equations/example.txt")).write_text(block, encoding="utf-8")
            assert symode.solve(file).report.converged
