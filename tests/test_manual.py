"""The examples in the manual's pages on the command line and the Python API."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from symode.cli.commands import commands

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert found
    return found


@pytest.fixture(autouse=True)
def beside_the_examples(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "equations", tmp_path / "equations")
    monkeypatch.chdir(tmp_path)


def test_the_python_page_runs_from_top_to_bottom():
    names = {}
    for block in blocks("python.md", "python"):
        exec(block, names)
    assert names["solution"].report.converged


@pytest.mark.parametrize("block", blocks("command-line.md", "sh"), ids=lambda block: block.splitlines()[-1].split()[1])
def test_the_commands_succeed(block):
    for line in block.splitlines():
        result = CliRunner().invoke(commands, shlex.split(line)[1:])
        assert result.exit_code == 0, result.output
