"""Runs that publish to one dataset at once."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardmill import publish
from tests.support.commands import COMMAND, cli
from tests.support.reading import data_files, metadata
from tests.support.sources import both_kinds, every_layout, write_criteo, write_images


@both_kinds
def test_the_loser_of_a_race_joins_the_winner_without_converting_again(
    place, write, steps, conversions
):
    for day in (1, 2):
        write(place / f"day_{day}", day)
    steps.before("commit", lambda: publish(place / "day_1", place / "data", partition="day_1"))
    loser = publish(place / "day_2", place / "data", partition="day_2")
    assert (loser.version, loser.reused) == (2, 0)
    assert metadata(place, loser)["partitions"] == ["day_1", "day_2"]
    assert len(conversions) == len(set(conversions))
    assert cli("verify", place / "data").code == cli("verify", place / "data@1").code == 0


@both_kinds
def test_two_runs_of_one_source_make_one_version(place, write, steps):
    write(place / "source")
    steps.before("commit", lambda: publish(place / "source", place / "data", max_rejected=3))
    loser = publish(place / "source", place / "data")
    assert (loser.version, loser.changed) == (1, False)
    assert cli("verify", place / "data").code == 0


@every_layout
def test_eight_racing_publishers_all_land_in_natural_order(racing_place, disk, write, options):
    small = {"shards": 1, "others": ()} if write is write_images else {}
    for day in range(8):
        write(disk / f"{day}", day, **small)
        in_turn = publish(disk / f"{day}", disk / "in turn", partition=f"day_{day + 5}")
    data, start = racing_place / "data", threading.Barrier(8)

    def race(day):
        start.wait()
        return publish(disk / f"{day}", data, partition=f"day_{day + 5}", **options)

    with ThreadPoolExecutor(8) as pool:
        results = sorted(pool.map(race, range(8)), key=lambda result: result.version)
    assert [result.version for result in results] == [1, 2, 3, 4, 5, 6, 7, 8]
    assert metadata(data, results[-1])["partitions"] == [f"day_{day}" for day in range(5, 13)]
    assert data_files(data, results[-1]) == data_files(disk / "in turn", in_turn)
    assert [cli("verify", f"{data}@{number}").code for number in range(1, 9)] == [0] * 8


@pytest.mark.slow
def test_racing_processes_all_land(racing_place):
    data, days = racing_place / "data", range(3)
    for day in days:
        write_criteo(racing_place / f"{day}", day)
    commands = [
        [*COMMAND, "publish", racing_place / f"{d}", data, "--partition", f"{d}"] for d in days
    ]
    racers = [subprocess.Popen(command) for command in commands]
    assert [racer.wait() for racer in racers] == [0, 0, 0]
    result = publish(racing_place / "0", data, partition="0")
    assert (result.version, result.rows) == (3, {"train": 600, "test": 150})
