"""The rolling window of `keep_partitions`."""

import json

import pytest

from shardmill import QualityError, UsageError, backfill, drop, publish, rollback
from shardmill.loaders import open_dataset
from tests.support.commands import cli
from tests.support.reading import data_files, gate_failure, metadata
from tests.support.sources import every_layout, write_criteo


def day(number):
    return f"2026-01-{number:02d}"


def days(*numbers):
    return tuple(map(day, numbers))


def fill(disk, first, last, **options):
    return backfill(disk / "raw/{date}", disk / "data", day(first), day(last), **options)


def add(disk, number, **options):
    return publish(disk / "raw" / day(number), disk / "data", partition=day(number), **options)


def kept(disk, result):
    return tuple(metadata(disk, result)["partitions"])


def changes(data):
    return [version["change"] for version in json.loads(cli("versions", data, "--json").out)]


@pytest.fixture
def raw(disk):
    """Five days of 200 train rows and 50 test rows."""
    for number in range(1, 6):
        write_criteo(disk / "raw" / day(number), number)


@every_layout
def test_the_version_that_adds_a_day_drops_the_oldest(disk, data, write, options, conversions):
    for number in (1, 2, 3):
        write(disk / "raw" / day(number), number)
    clean = backfill(disk / "raw/{date}", disk / "clean", day(2), day(3))
    fill(disk, 1, 2, **options)
    conversions.clear()

    result = add(disk, 3, keep_partitions=2)
    assert (result.version, kept(disk, result), result.dropped) == (2, days(2, 3), days(1))
    assert {span.partition for span in conversions} == {day(3)}
    assert data_files(data, result) == data_files(disk / "clean", clean)
    assert f"publish {day(3)}, drop {day(1)}" in changes(data)
    assert not add(disk, 3, keep_partitions=2).changed


@every_layout
def test_a_run_with_nothing_new_trims_however_many_rows_leave(disk, data, write, options):
    for number in (1, 2, 3):
        write(disk / "raw" / day(number), number)
    fill(disk, 1, 3, **options)
    result = add(disk, 3, keep_partitions=1)
    assert (result.changed, result.converted, kept(disk, result)) == (True, 0, days(3))
    assert f"drop {day(1)}, {day(2)}" in changes(data)
    assert cli("verify", data).code == 0


def test_names_are_in_natural_order_and_the_summary_names_what_left(source, data):
    for number in (9, 10):
        write_criteo(source, number)
        ran = cli("publish", source, data, "--partition", f"day_{number}", "--keep-partitions", "1")
    assert ["dropped", "day_9"] in [line.replace(":", "").split() for line in ran.out.splitlines()]


def test_a_day_older_than_the_window_is_named_and_not_converted(disk, data, raw, conversions):
    fill(disk, 2, 3)
    conversions.clear()
    result = add(disk, 1, keep_partitions=2)
    assert (result.version, result.changed, result.too_old, conversions) == (1, False, days(1), [])
    assert f"older than the window: {day(1)}." in result.warnings[0]
    late = ("publish", disk / "raw" / day(1), data, "--partition", day(1), "--keep-partitions", "2")
    assert "the newest is still version 1" in cli(*late).out


def test_a_backfill_accounts_for_each_day_once(disk, raw, conversions):
    add(disk, 2)
    add(disk, 4)
    conversions.clear()
    result = fill(disk, 1, 6, keep_partitions=2)
    assert (result.too_old, result.current) == (days(1, 2, 3), days(4))
    assert (result.published, result.missing, result.dropped) == (days(5), days(6), days(2))
    assert {span.partition for span in conversions} == {day(5)}
    assert not fill(disk, 1, 6, keep_partitions=2).changed


def test_a_loss_in_a_day_that_stays_still_fails(disk, data, raw):
    fill(disk, 1, 3)
    write_criteo(disk / "raw" / day(3), 3, train=100)
    options = {"partition": day(3), "keep_partitions": 2}
    message = gate_failure(disk / "raw" / day(3), data, "splits_keep_their_rows", **options)
    assert "train had 400 rows in version 1, and now has 300." in message


def test_a_short_window_still_notices_a_day_without_its_usual_splits(disk, raw):
    fill(disk, 1, 2)
    write_criteo(disk / "raw" / day(6), 6, test=0)
    with pytest.raises(QualityError, match=f"{day(6)} has no test split"):
        fill(disk, 6, 6, keep_partitions=2)


def test_pushing_out_a_whole_split_needs_allow_shrink(disk, data, conversions):
    for number in (1, 2, 3):
        write_criteo(disk / "raw" / day(number), number, test=50 * (number == 1))
    fill(disk, 1, 2)
    conversions.clear()
    options = {"partition": day(3), "keep_partitions": 2}
    message = gate_failure(disk / "raw" / day(3), data, "splits_keep_their_rows", **options)
    assert f"would drop {day(1)}, and with that the whole test split" in message
    assert conversions == []
    assert add(disk, 3, keep_partitions=2, allow_shrink=True).rows == {"train": 400}


def test_rows_without_a_partition_are_refused_and_never_dropped(disk, data, raw):
    with pytest.raises(UsageError, match="Give `partition='KEY'`"):
        publish(disk / "raw" / day(1), data, keep_partitions=2)
    publish(disk / "raw" / day(1), data)
    with pytest.raises(UsageError, match="publish a partition without it, and then remove"):
        add(disk, 2, keep_partitions=1)
    add(disk, 2)
    drop(data, "")
    assert kept(disk, add(disk, 3, keep_partitions=1)) == days(3)


@pytest.mark.parametrize(
    ("ours", "theirs", "left", "too_old"), [(4, (3, 3), (3, 4), ()), (3, (4, 5), (4, 5), (3,))]
)
def test_a_run_that_loses_a_race_finds_the_window_again(
    disk, raw, steps, ours, theirs, left, too_old
):
    fill(disk, 1, 2)
    steps.before("commit", lambda: fill(disk, *theirs, keep_partitions=2))
    result = add(disk, ours, keep_partitions=2)
    assert (kept(disk, result), result.too_old) == (days(*left), days(*too_old))


def test_a_day_that_a_rollback_holds_pushes_nothing_out(disk, data, raw):
    fill(disk, 1, 2)
    add(disk, 3, keep_partitions=2)
    rollback(data + "@1")
    result = add(disk, 3, keep_partitions=2)
    assert (result.changed, result.held, kept(disk, result)) == (False, days(3), days(1, 2))
    assert kept(disk, add(disk, 4, keep_partitions=2)) == days(2, 4)
    assert kept(disk, fill(disk, 1, 4, keep_partitions=4)) == days(1, 2, 4)


def test_a_dry_run_names_what_would_leave_and_changes_nothing(disk, data, raw):
    fill(disk, 1, 3)
    result = add(disk, 4, keep_partitions=2, dry_run=True)
    assert (result.dropped, result.rows) == (days(1, 2), {"train": 400, "test": 100})
    assert (open_dataset(data).version, len(open_dataset(data))) == (1, 600)


def test_a_window_that_drops_nothing_builds_the_same_version(disk, raw):
    plain = backfill(disk / "raw/{date}", disk / "plain", day(1), day(2))
    windowed = fill(disk, 1, 2, keep_partitions=5)
    assert windowed.path.removeprefix(disk / "data") == plain.path.removeprefix(disk / "plain")
    assert not fill(disk, 1, 2).changed
