"""What a rollback keeps out, and the ids that it must not give away."""

import json

import pytest

from shardmill import publish, rollback, vacuum
from tests.support.logs import assert_rows, expected_rows, log_rows, log_text, numbering, read_rows
from tests.support.reading import warned
from tests.support.sources import table, write_pictures


def add(source, name, seed):
    if name.endswith(".parquet"):
        return (source / name).write(table(seed, 2**seed))
    return (source / name).write(log_text(log_rows(seed, 2**seed)))


def roll_back_b(source, data, ending=".parquet"):
    """Shard a has 2 rows, b has 4, and c has 8."""
    for seed, name in enumerate("ab", 1):
        add(source, f"train-{ord(name)}{ending}", seed)
        publish(source, data)
    rollback(f"{data}@1")
    add(source, f"train-99{ending}", 3)


@pytest.mark.parametrize("ending", [".parquet", ".txt"])
def test_a_rollback_holds_each_shard_until_that_shard_changes(source, data, ending):
    roll_back_b(source, data, ending)
    for is_new in (True, False):
        result = publish(source, data)
        assert (result.rows, result.changed, result.held) == ({"train": 10}, is_new, ())
        assert f"without train-98{ending}: the rollback in version 3" in result.warnings[-1]
    vacuum(data, keep=1, grace="0")
    add(source, f"train-100{ending}", 4)
    assert publish(source, data).rows == {"train": 26}
    add(source, f"train-98{ending}", 5)
    result = publish(source, data)
    assert result.rows == {"train": 58}
    assert not any("rollback" in warning for warning in result.warnings)


def test_a_held_shard_is_known_under_any_name_and_a_rebuild_takes_it(source, data):
    roll_back_b(source, data)
    (source / "train-7.parquet").write((source / "train-98.parquet").read())
    (source / "train-98.parquet").remove()
    assert publish(source, data).rows == {"train": 10}
    assert publish(source, data, rebuild=True).rows == {"train": 14}
    assert not publish(source, data).changed


def test_a_hold_that_lists_no_shards_holds_them_too(source, data):
    roll_back_b(source, data)
    record = (data / "_log/00000003.json").json()
    del record["holds"][0]["shards"]
    (data / "_log/00000003.json").write(json.dumps(record).encode())
    assert publish(source, data).rows == {"train": 10}


@pytest.mark.parametrize("form", ["parquet", "folders"])
def test_leaving_a_held_shard_out_never_loses_the_rows_that_it_replaced(source, data, form):
    for seed in (1, 2):
        add(source, "train-1.parquet", seed) if form == "parquet" else write_pictures(
            source, f"train/cat/{seed}.jpg", "train/dog/0.jpg"
        )
        publish(source, data)
    rollback(f"{data}@1")
    add(source, "test.parquet", 3) if form == "parquet" else write_pictures(
        source, "test/cat/3.jpg"
    )
    result = publish(source, data)
    assert (result.rows, result.changed, result.held) == ({"train": 2}, False, ("",))
    assert "was not published, because it has train" in result.warnings[-1]


def publish_day(source, data, day):
    return publish((source / "day.txt").write(log_text(log_rows(day))), data, partition=f"day{day}")


@pytest.mark.parametrize("vacuums", [0, 2])
def test_an_id_that_any_version_gave_out_is_never_given_to_another_key(source, data, vacuums):
    for day in range(3):
        publish_day(source, data, day)
    rollback(f"{data}@2")
    rollback(f"{data}@1")
    for _ in range(vacuums):
        vacuum(data, keep=1, grace="0")
    assert "ids_keep_their_meaning" not in warned(publish_day(source, data, 3))
    every_id = numbering(*map(log_rows, range(4)))
    assert_rows(read_rows(data), expected_rows(log_rows(0) + log_rows(3), every_id))
    vacuum(data, keep=1, grace="0")
    assert len((data / "versions").contents("vocabulary.parquet")) == 1


def test_ids_that_cannot_be_kept_warn(source, data):
    publish_day(source, data, 0)
    (data.at(publish_day(source, data, 1).path) / "vocabulary.parquet").write(b"junk")
    rollback(f"{data}@1")
    assert "rolled-back version 2 is damaged" in " ".join(publish_day(source, data, 2).warnings)
