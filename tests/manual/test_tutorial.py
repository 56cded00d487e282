"""The tutorial, run from top to bottom as a reader would."""

import io
import re
import shlex
from contextlib import redirect_stdout

import pytest

from tests.support.commands import cli
from tests.support.manual import ROOT

pytestmark = pytest.mark.slow


def run_command(line):
    program, *arguments = shlex.split(line)
    ran = cli(*arguments)
    assert (program, ran.code) == ("shardmill", 0), f"{line}\n{ran.err}"
    return ran.out


def test_each_step_of_the_tutorial_prints_what_the_page_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, session, printed = (ROOT / "docs/tutorial.md").read_text(), {}, ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.S):
        if language == "python":
            with redirect_stdout(io.StringIO()) as out:
                exec(block, session)
            printed = out.getvalue()
        elif language == "sh":
            printed = "".join(map(run_command, block.splitlines()))
        else:
            assert set(block.splitlines()) <= set(printed.splitlines())
    assert session["right"] == 20
    assert "<h1>Passed</h1>" in (tmp_path / "report.html").read_text()
