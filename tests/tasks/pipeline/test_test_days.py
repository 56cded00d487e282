"""A backfill that holds its last days out as test."""

from collections import defaultdict

import pytest

from shardmill import QualityError, SourceError, backfill, publish, rollback
from tests.support.commands import cli
from tests.support.logs import (
    assert_rows,
    expected_rows,
    log_rows,
    log_text,
    numbering,
    read_rows,
)
from tests.support.reading import data_files, manifest, warned
from tests.support.sources import write_criteo, write_images

NEWEST = "test_is_the_newest_days"


def day(number):
    return f"2026-01-{number:02d}"


def fill(disk, first, last, **options):
    return backfill(disk / "raw/{date}", disk / "data", day(first), day(last), **options)


def write_days(disk, *numbers, train=200, test=0):
    for number in numbers:
        write_criteo(disk / "raw" / day(number), number, train=train, test=test)


def days_by_split(data, result):
    found = defaultdict(set)
    for row in manifest(data, result):
        found[row["split"]].add(int(row["partition"][-2:]))
    return found


@pytest.mark.parametrize("layout", ["tree", "shared"])
def test_yesterdays_test_images_become_train_without_a_conversion(disk, data, layout, conversions):
    for number in range(1, 6):
        write_images(disk / "raw" / day(number), number, shards=1, others=())
    clean = backfill(disk / "raw/{date}", disk / "clean", day(1), day(5), test_days=2)
    first = fill(disk, 1, 4, test_days=2, layout=layout)
    assert days_by_split(data, first) == {"train": {1, 2}, "test": {3, 4}}
    conversions.clear()

    result = fill(disk, 2, 5, test_days=2)
    assert days_by_split(data, result) == {"train": {1, 2, 3}, "test": {4, 5}}
    assert ({span.partition for span in conversions}, result.warnings) == ({day(5)}, ())
    assert data_files(data, result) == data_files(disk / "clean", clean)
    assert not fill(disk, 2, 5, test_days=2).changed


def test_a_window_of_logs_moves_on_even_to_a_much_smaller_test_day(disk, data, conversions):
    logs = {number: log_rows(number, 20 if number == 4 else 40) for number in (1, 2, 3, 4)}
    for number, rows in logs.items():
        (disk / "raw" / day(number) / "clicks.tsv").write(log_text(rows))
    fill(disk, 1, 3, test_days=1, keep_partitions=3)
    conversions.clear()

    fill(disk, 2, 4, test_days=1, keep_partitions=3)
    tables = numbering(*logs.values())
    assert_rows(read_rows(data), expected_rows(logs[2] + logs[3], tables))
    assert_rows(read_rows(data, "test"), expected_rows(logs[4], tables))
    assert {span.partition for span in conversions} == {day(4)}


def test_published_train_days_can_become_test_and_back(disk, data):
    write_days(disk, 1, 2, 3)
    fill(disk, 1, 3)
    assert fill(disk, 1, 3, test_days=2).rows == {"train": 200, "test": 400}
    assert fill(disk, 1, 3, test_days=1).rows == {"train": 400, "test": 200}
    with pytest.raises(QualityError, match="test had 200 rows in version 3, and now has 0"):
        fill(disk, 1, 3)


def test_a_day_that_loses_rows_as_it_changes_sides_fails(disk):
    write_days(disk, 1, 2, 3)
    fill(disk, 1, 2, test_days=1)
    write_days(disk, 2, train=100)
    with pytest.raises(QualityError, match=f"{day(2)} had 200 rows in version 1, and now has 100"):
        fill(disk, 1, 3, test_days=1)


def test_a_test_day_goes_whole_and_other_days_keep_their_own_test_files(disk):
    write_days(disk, 1, 2, 3, 4, test=50)
    result = fill(disk, 1, 3, test_days=1)
    assert result.rows == {"train": 400, "test": 50 + 50 + 250}
    assert f"the test split has rows of {day(1)}, {day(2)}." in " ".join(result.warnings)
    assert fill(disk, 1, 4, test_days=1).rows == {"train": 600, "test": 3 * 50 + 250}


@pytest.mark.parametrize(
    ("present", "problem"), [((1, 2, 4), f"needs {day(3)} for test"), ((3, 4), "no day for train")]
)
def test_a_missing_test_day_or_no_train_day_publishes_nothing(disk, data, present, problem):
    write_days(disk, *present)
    with pytest.raises(SourceError, match=problem):
        fill(disk, 1, 4, test_days=2)
    assert not data.exists()


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("--test-days 3", "--test-days 3 leaves no day for train: the range has 3 days"),
        ("--test-days 2 --keep-partitions 2", "in the window of --keep-partitions 2"),
        ("--test-days 1 --as-split test", "Give --test-days or --as-split, not both"),
        ("--test-days 1 --split-column set", "Give --test-days or --split-column, not both"),
        ("--test-days 0", "--test-days"),
    ],
)
def test_options_that_cannot_work_are_refused_at_once(disk, data, flags, problem):
    ran = cli("backfill", disk / "{date}", data, "--start", day(1), "--end", day(3), *flags.split())
    assert (ran.code, problem in ran.err, disk.names()) == (2, True, [])


def test_a_train_day_after_the_test_days_is_warned_of(disk, data):
    write_days(disk, 1, 2, 3)
    assert NEWEST not in warned(fill(disk, 1, 2, test_days=1))
    result = publish(disk / "raw" / day(3), data, partition=day(3))
    assert f"it has {day(2)}, and train has {day(3)}." in " ".join(result.warnings)
    assert NEWEST not in warned(fill(disk, 1, 3, test_days=1))


def test_a_test_day_outside_the_range_stays_test_with_a_warning(disk, data):
    write_days(disk, 1, 2, 3, 4)
    fill(disk, 1, 2, test_days=1)
    result = fill(disk, 3, 4, test_days=1)
    assert days_by_split(data, result) == {"train": {1, 3}, "test": {2, 4}}
    assert f"the test split has rows of {day(2)}." in " ".join(result.warnings)


def test_a_test_day_that_was_rolled_back_does_not_return_as_train(disk, data):
    write_days(disk, 1, 2, 3, 4)
    fill(disk, 1, 2, test_days=1)
    fill(disk, 1, 3, test_days=1)
    rollback(data + "@1")
    result = fill(disk, 1, 4, test_days=1)
    assert days_by_split(data, result) == {"train": {1}, "test": {2, 4}}
    assert result.held == (day(2), day(3))


def test_a_held_test_day_does_not_leave_the_dataset_without_test(disk, data):
    write_days(disk, 1, 2, 3)
    fill(disk, 1, 2, test_days=1)
    publish(disk / "raw" / day(3), data, partition=day(3))
    rollback(data + "@1")
    with pytest.raises(QualityError, match="test had 200 rows in version 3, and now has 0"):
        fill(disk, 1, 3, test_days=1)
