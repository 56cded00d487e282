"""Results that a host's processes compute once between them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from shardmill.loaders.cache.host import once_per_host


@pytest.fixture(autouse=True)
def _home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))


def test_callers_that_come_together_compute_once():
    calls, together = [], threading.Barrier(4)

    def compute():
        calls.append(None)
        return np.arange(100_000)

    def call(_):
        together.wait()
        return once_per_host("abc", compute).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(call, range(4))] == [[*range(100_000)]] * 4
    assert len(calls) == 1


def test_a_failure_or_a_damaged_entry_is_computed_again(tmp_path):
    with pytest.raises(OSError, match="mine"):
        once_per_host("abc", (tmp_path / "mine").read_bytes)
    once_per_host("abc", lambda: np.array([1]))
    [entry] = tmp_path.glob("home/shardmill/views/*/*/*")
    entry.write_bytes(entry.read_bytes()[:-1] + b"\x07")
    assert once_per_host("abc", lambda: np.array([2])).tolist() == [2]


def test_a_folder_that_cannot_be_written_only_warns(tmp_path, caplog):
    (tmp_path / "home").touch()
    assert once_per_host("abc", lambda: np.array([1])).tolist() == [1]
    assert "Set XDG_CACHE_HOME" in caplog.text
