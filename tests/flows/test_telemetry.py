"""Prefect reports nothing on shardmill's account, and the user's environment stays theirs.

test_publish_flow.py and test_serve.py look at the servers that shardmill starts.
"""

import os

import pytest

from shardmill.flows._no_telemetry import no_telemetry
from tests.support.commands import python
from tests.support.sources import write_criteo

# Prefect reports only from a terminal. Its reporting library is replaced, so nothing is sent.
WATCHED = """
import os, sys
from unittest import mock

sys.modules["amplitude"] = mock.MagicMock()
sys.stderr.isatty = lambda: True
import cv2  # It sets variables of its own.
before = dict(os.environ)
{program}
changed = sorted({{name for name, _ in os.environ.items() ^ before.items()}})
from prefect._internal.analytics.service import AnalyticsService
print("Changed:", changed, "Reported:", AnalyticsService.instance()._started)
"""
PROGRAMS = {
    "Prefect alone": ("import prefect", True),
    "importing the flows": ("from shardmill.flows import *", False),
    "publishing": ("import shardmill; shardmill.publish('source', 'data')", False),
    "a command": (
        "from shardmill.cli import main\n"
        "sys.argv[1:] = 'serve', 'config.yaml', '--check'\n"
        "try: main()\n"
        "except SystemExit as stop: assert not stop.code",
        False,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("program", "reports"), PROGRAMS.values(), ids=PROGRAMS)
def test_no_event_is_reported_and_no_variable_stays_changed(server, disk, program, reports):
    write_criteo(disk / "source")
    (disk / "config.yaml").write(b"datasets: {a: {source: in, destination: out}}")
    # Without DO_NOT_TRACK, and without the variables by which Prefect knows that it runs in CI.
    kept = ("PATH", "PYTHONPATH", "HOME", "XDG_CACHE_HOME")
    environment = {name: os.environ[name] for name in kept if name in os.environ}
    environment |= {"PREFECT_HOME": disk / "home", "PREFECT_API_URL": server}
    ran = python(WATCHED.format(program=program), env=environment, cwd=disk)
    assert ran.out.endswith(f"Changed: [] Reported: {reports}\n"), ran.err


@pytest.mark.parametrize("own", [None, "0"])
def test_runs_that_overlap_leave_the_users_setting_when_the_last_ends(monkeypatch, own):
    monkeypatch.setenv("DO_NOT_TRACK", own) if own else monkeypatch.delenv("DO_NOT_TRACK")
    first, second = no_telemetry(), no_telemetry()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert os.environ["DO_NOT_TRACK"] == "1"
    assert os.environ.get("DO_NOT_TRACK") == own
