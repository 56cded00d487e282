"""Workers and caches follow a container's limits. The host and its cgroups are made up."""

import os

import proclimits
import pytest
from proclimits import _cgroup

from shardmill._threads import usable_cores, usable_memory
from shardmill.loaders.datasets.decoding import open_decoded_cache
from shardmill.tasks.pipeline.executors import default_workers
from tests.support.commands import python

GIGABYTE = 2**30
HOST_MEMORY = 512 * GIGABYTE
V2 = ("0::/job/step", "1 0 0:1 / {} rw - cgroup2 cgroup2 rw")
V1 = ("1:cpu,memory:/job/step", "1 0 0:1 / {} rw - cgroup cgroup rw,cpu,memory")
UNLIMITED = {
    V2: {"cpu.max": "max 100000", "memory.max": "max", "memory.current": 1},
    V1: {"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 100000}
    | {"memory.limit_in_bytes": 2**63 - 4096, "memory.usage_in_bytes": 1},
}


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Call it to put this process below a cgroup with these files, on a host with 64 cores."""

    def enter(version, limits):
        files = UNLIMITED[version] | {"memory.stat": "inactive_file 0\ntotal_inactive_file 0"}
        (tmp_path / "job/step").mkdir(parents=True)
        for folder, own in (("job", limits), ("job/step", {})):
            for name, value in (files | own).items():
                (tmp_path / folder / name).write_text(f"{value}\n")
        for name, text in {
            "_PROC_SELF_CGROUP": version[0],
            "_PROC_SELF_MOUNTINFO": version[1].format(tmp_path),
            "_PROC_MEMINFO": f"MemTotal: {HOST_MEMORY // 1024} kB",
            "_SYS_CPU_ONLINE": "0-63",
        }.items():
            (tmp_path / name).write_text(f"{text}\n")
            monkeypatch.setattr(_cgroup, name, tmp_path / name)
        host = {"SC_PHYS_PAGES": HOST_MEMORY // 4096, "SC_PAGE_SIZE": 4096}
        monkeypatch.setattr(
            os, "sysconf", lambda name, real=os.sysconf: host.get(name) or real(name)
        )
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
        proclimits.clear_cache()

    yield enter
    proclimits.clear_cache()


@pytest.mark.parametrize(
    ("version", "limits", "cores", "workers", "memory"),
    [
        (V2, {}, 64, 72, HOST_MEMORY),
        (V1, {}, 64, 72, HOST_MEMORY),
        (V2, {"cpu.max": "200000 100000"}, 2, 4, HOST_MEMORY),
        (V1, {"cpu.cfs_quota_us": 250000}, 3, 6, HOST_MEMORY),
        (V2, {"cpu.max": "10000 100000"}, 1, 2, HOST_MEMORY),
        (V2, {"memory.max": 2 * GIGABYTE}, 8, 8, 2 * GIGABYTE),
        (V1, {"memory.limit_in_bytes": GIGABYTE // 8}, 1, 1, GIGABYTE // 8),
    ],
)
def test_the_defaults_follow_a_limit_above_this_process(
    container, version, limits, cores, workers, memory
):
    container(version, limits)
    assert (usable_cores(), default_workers(), usable_memory()) == (cores, workers, memory)


def test_the_decoded_cache_takes_half_of_the_limit_unless_it_is_given_one(container, tmp_path):
    container(V2, {"memory.max": GIGABYTE // 4})
    for asked, size in ((tmp_path / "a", 2**27), ((tmp_path / "b", 2**29), 2**29)):
        open_decoded_cache(asked).get(bytes(16))
        assert size in [file.stat().st_size for file in tmp_path.glob("?/*.bin")]


UNDER_A_QUOTA = """
import os, sys, proclimits
os.sched_getaffinity, proclimits.get_cpu_limit = lambda _: range(64), lambda: 3.0
{}
import pyarrow
print(pyarrow.cpu_count(), os.environ.get("OMP_NUM_THREADS"))
"""
COMMAND = """
import contextlib, shardmill.cli
with contextlib.suppress(SystemExit):
    shardmill.cli.main()
"""
TRAINER = """
import pyarrow; pyarrow.set_cpu_count(7)
from shardmill.loaders import Loader
assert len(list(Loader(range(8), 2))) == 4
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "chosen", "printed"),
    [(COMMAND, {}, "3 3"), (COMMAND, {"OMP_NUM_THREADS": "5"}, "5 5"), (TRAINER, {}, "7 None")],
    ids=["command", "user's choice", "trainer"],
)
def test_only_the_command_sizes_the_libraries_pools(program, chosen, printed):
    env = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
    ran = python(UNDER_A_QUOTA.format(program), "--version", env=env | chosen)
    assert ran.out.splitlines()[-1:] == [printed], ran.err
