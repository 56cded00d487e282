"""Running the command line."""

import io
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

from shardmill.cli import main

COMMAND = [sys.executable, "-m", "shardmill"]


class Ran(NamedTuple):
    code: int
    out: str
    err: str


def cli(*arguments):
    """In this process, which saves the imports. Any exception but an exit fails the test."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["shardmill", *map(str, arguments)]),
        mock.patch.dict("os.environ"),
        mock.patch("gc.set_threshold"),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
    return Ran(code, out.getvalue(), err.getvalue())


def cli_process(*arguments, **options):
    return _run([*COMMAND, *map(str, arguments)], **options)


def python(code, *arguments, **options):
    return _run([sys.executable, "-c", code, *map(str, arguments)], **options)


def _run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    return Ran(done.returncode, done.stdout, done.stderr)
