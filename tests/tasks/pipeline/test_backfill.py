"""Ranges of days, and days that have not fully arrived."""

import gzip
import json
import os
import re
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest

import shardmill
from shardmill import QualityError, SourceError, UsageError, backfill, publish
from shardmill.storage.locations import open_storage
from shardmill.tasks.model.progress import Progress
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline import unattended
from shardmill.tasks.pipeline.days import scheduled_day
from shardmill.tasks.pipeline.executors import ThreadExecutor
from shardmill.tasks.sources import arrival
from tests.support.commands import cli
from tests.support.own_logs import write_table
from tests.support.reading import data_files, metadata, warned
from tests.support.sources import (
    every_layout,
    image_rows,
    shard,
    train_name,
    write_criteo,
    write_images,
)


def day(number):
    return f"2026-01-{number:02d}"


def fill(place, first, last, **options):
    return backfill(place / "raw/{date}", place / "data", day(first), day(last), **options)


@every_layout
def test_a_range_is_one_version_that_skips_current_days_and_keeps_newer_ones(
    place, disk, write, options, conversions
):
    for number in (1, 2, 3, 6, 9):
        write(place / "raw" / day(number), number)
        one_by_one = publish(
            place / "raw" / day(number), disk / "clean", partition=day(number), **options
        )
    for number in (2, 9):
        publish(place / "raw" / day(number), place / "data", partition=day(number), **options)
    conversions.clear()

    result = fill(place, 1, 7)
    assert (result.version, result.published) == (3, (day(1), day(3), day(6)))
    assert (result.current, result.missing) == ((day(2),), (day(4), day(5), day(7)))
    assert f"missing 3 days: {day(4)} to {day(5)}, {day(7)}." in result.warnings[0]
    assert {span.partition for span in conversions} == set(result.published)
    assert data_files(place / "data", result) == data_files(disk / "clean", one_by_one)
    assert metadata(place, result) == metadata(disk, one_by_one)

    again = fill(place, 1, 9)
    assert (again.version, again.changed, again.published, len(again.current)) == (3, False, (), 5)


def test_the_command_takes_formats_single_files_and_a_days_own_figures(disk):
    for number in (1, 2):
        (disk / f"raw/2026/01/0{number}.parquet").write(shard(image_rows(number, 3 * number)))
        (disk / f"figures/{day(number)}.json").write_json({"total_train_samples": 3})
    command = ("backfill", disk / "raw/{date:%Y/%m/%d}.parquet", disk / "data", "--start", day(1))
    failed = cli(*command, "--end", day(2), "--expect", disk / "figures/{date}.json")
    assert f"total_train_samples of partition {day(2)} should be 3, but is 6" in failed.err
    assert day(1) not in failed.err
    printed = json.loads(cli(*command, "--end", day(3), "--json").out)
    assert (printed["rows"], printed["missing"]) == ({"train": 9}, [day(3)])
    assert f"backfill {day(1)} to {day(2)}" in cli("versions", disk / "data").out


@pytest.mark.parametrize(
    ("source", "start", "end", "problem"),
    [
        ("{date}", day(5), day(4), "ends on 2026-01-04, before it starts"),
        ("{date}", "01/02/2026", day(4), "YYYY-MM-DD"),
        ("{date}", day(1), "2026-02-30", "YYYY-MM-DD"),
        ("{date}", "0226-01-01", day(1), "Check the years"),
        ("today", day(1), day(1), "does not differ from day to day"),
        ("{date:%Y-%m}", day(1), day(1), "does not differ from day to day"),
        ("{date:%m-%d}", day(1), day(1), "does not differ from day to day"),
    ],
)
def test_a_wrong_range_or_source_is_refused(disk, source, start, end, problem):
    ran = cli("backfill", disk / source, disk / "data", "--start", start, "--end", end)
    assert (ran.code, problem in ran.err, disk.names()) == (2, True, [])


def test_publish_points_a_dated_source_to_backfill(disk):
    with pytest.raises(UsageError, match="shardmill backfill"):
        publish(disk / "{date}", disk / "data")


def test_a_range_with_no_day_or_without_a_required_one_publishes_nothing(disk):
    write_criteo(disk / "raw" / day(1))
    with pytest.raises(SourceError, match=f"missing 2 days: {day(2)} to {day(3)}"):
        fill(disk, 2, 3)
    with pytest.raises(SourceError, match=f"missing 1 day: {day(2)}"):
        fill(disk, 1, 2, require_every_day=True)
    assert not (disk / "data").exists()


def test_a_day_that_left_the_source_stays_in_the_dataset(disk):
    for number in (1, 2):
        write_criteo(disk / "raw" / day(number), number)
    fill(disk, 1, 1)
    disk.fs.rm(disk / "raw" / day(1), recursive=True)
    assert metadata(disk, fill(disk, 1, 2))["partitions"] == [day(1), day(2)]


def test_the_limit_of_rejected_rows_is_each_days_own_and_a_bad_day_fails_the_range(
    disk, conversions
):
    for number, bad in ((1, 1), (2, 2), (3, 1)):
        rows = [*image_rows(number), *[(b"junk", 0)] * bad]
        (disk / "raw" / day(number) / "train.parquet").write(shard(rows))
    with pytest.raises(QualityError, match=f"2 rows of partition {day(2)} cannot") as caught:
        fill(disk, 1, 3, max_rejected=1)
    assert day(1) not in str(caught.value)
    assert (fill(disk, 1, 3, max_rejected=2).rejected, len(conversions)) == (4, 3)


def test_days_of_two_kinds_are_refused(disk):
    write_criteo(disk / "raw" / day(1))
    write_images(disk / "raw" / day(2))
    with pytest.raises(SourceError, match="Backfill them apart"):
        fill(disk, 1, 2)


def test_a_backfill_leaves_out_the_days_that_a_rollback_removed(disk):
    for number in (1, 2, 3):
        write_criteo(disk / "raw" / day(number), number)
    fill(disk, 1, 1), fill(disk, 2, 2)
    shardmill.rollback(disk / "data@1")
    result = fill(disk, 1, 3)
    assert (result.current, result.held, result.published) == ((day(1),), (day(2),), (day(3),))


@pytest.mark.parametrize(
    "sign", ["_temporary/0/part", "train/.label.bin.tmp", "day.zip.crdownload"]
)
def test_a_day_with_a_temporary_file_counts_as_missing(disk, sign):
    for number in (1, 2):
        write_criteo(disk / "raw" / day(number), number)
    (disk / "raw" / day(2) / sign).write(b"")
    result = fill(disk, 1, 2)
    assert (result.missing, f"{sign} is a temporary file" in result.warnings[0]) == (
        (day(2),),
        True,
    )


def test_a_day_with_an_upload_under_way_counts_as_missing(s3):
    for number in (1, 2):
        write_criteo(s3 / "raw" / day(number), number, test=0)
    bucket, _, key = (s3 / "raw" / day(2) / "test/label.bin").removeprefix("s3://").partition("/")
    s3.fs.call_s3("create_multipart_upload", Bucket=bucket, Key=key)
    assert "test/label.bin is being uploaded" in fill(s3, 1, 2).warnings[0]


def test_a_day_without_its_marker_counts_as_missing(place):
    for number in (1, 2):
        write_criteo(place / "raw" / day(number), number)
    (place / "raw" / day(2) / "_SUCCESS").write(b"")
    assert fill(place, 1, 2, marker="_SUCCESS").missing == (day(1),)


@pytest.fixture
def waits(monkeypatch):
    """What happens during each wait, in turn. `slept` has their lengths."""

    class Clock(list):
        slept, time = [], staticmethod(arrival.time.time)

        def sleep(self, seconds):
            self.slept.append(round(seconds, -1))
            if self:
                self.pop(0)()

    monkeypatch.setattr(arrival, "time", clock := Clock())
    monkeypatch.setattr(unattended, "time", clock)
    return clock


def scheduled(source, dataset, retries=2, quiet="0", **options):
    return unattended.publish_on_arrival(
        *(source, dataset, Options(**options), ThreadExecutor(), Progress()),
        arrival=arrival.Arrival.of(None, quiet),
        retries=retries,
        retry_delay=timedelta(minutes=5),
    )


def test_a_day_that_never_arrives_is_retried_and_then_fails_clearly(place, waits):
    with pytest.raises(
        SourceError, match=r"not ready after 3 tries, 5m apart(.|\n)*does not exist"
    ):
        scheduled(place / "raw", place / "data")
    assert (waits.slept, place.names()) == ([300, 300], [])


@pytest.mark.parametrize(
    ("in_parts", "days_old", "slept"), [(True, 1, [60]), (False, 1, []), (True, 30, [])]
)
def test_a_slow_upload_is_watched_though_s3_dates_it_from_its_start(
    s3, proxy, waits, in_parts, days_old, slept
):
    file, data = s3 / "raw" / train_name(0, 1), shard(image_rows(0))
    if in_parts:
        bucket, _, key = file.removeprefix("s3://").partition("/")
        where = {"Bucket": bucket, "Key": key}
        where["UploadId"] = s3.fs.call_s3("create_multipart_upload", **where)["UploadId"]
        etag = s3.fs.call_s3("upload_part", PartNumber=1, Body=data, **where)["ETag"]
        parts = {"Parts": [{"PartNumber": 1, "ETag": etag}]}
        s3.fs.call_s3("complete_multipart_upload", MultipartUpload=parts, **where)
    else:
        file.write(data)
    began = f"{datetime.now(UTC) - timedelta(days_old):%Y-%m-%dT%H:%M:%S}".encode()
    proxy.rewrite = lambda _, body: re.sub(rb"(?<=<LastModified>).{19}", began, body)
    found = arrival.Arrival.of(None, "1m").sources([open_storage(s3 / "raw")], None, (), print)
    assert ([*found[0].files], waits.slept) == ([train_name(0, 1)], slept)


def test_a_day_is_published_only_once_its_last_shard_is_whole(place, waits):
    shards = [shard(image_rows(number)) for number in range(2)]
    waits += [
        lambda: (place / "raw" / train_name(0, 2)).write(shards[0]),
        lambda: (place / "raw" / train_name(1, 2)).write(shards[1][:-100]),
        lambda: (place / "raw" / train_name(1, 2)).write(shards[1]),
    ]
    result = scheduled(place / "raw", place / "data", retries=9)
    assert (result.version, result.rows, len(waits.slept)) == (1, {"train": 12}, 3)


def test_files_that_look_whole_are_watched_until_they_stop_changing(place, waits):
    write_criteo(place / "raw", train=100)
    waits.append(lambda: write_criteo(place / "raw", train=200))
    result = scheduled(place / "raw", place / "data", quiet="1000s")
    assert (result.version, result.rows["train"], waits.slept) == (1, 200, [1000, 300, 1000])


def test_a_day_that_shrank_or_lacks_the_later_days_split_is_not_published_unattended(disk):
    for number in range(2, 9):
        write_criteo(disk / "raw" / day(number), number)
    fill(disk, 2, 8)
    write_criteo(disk / "raw" / day(5), train=100)
    write_criteo(disk / "raw" / day(1), test=0)
    for number, check in ((5, "partition_keeps_its_rows"), (1, "partition_has_usual_splits")):
        with pytest.raises(QualityError, match=check):
            fill(disk, number, number)
    assert fill(disk, 1, 8, allow_shrink=True).published == (day(1), day(5))


def test_sparks_empty_work_folder_and_a_named_split_are_waited_for(disk, waits):
    write_criteo(disk / "raw", test=0)
    os.makedirs(disk / "raw/_temporary/0")
    waits += [lambda: os.removedirs(disk / "raw/_temporary/0"), lambda: write_criteo(disk / "raw")]
    result = scheduled(disk / "raw", disk / "data", split={"test": "holdout"})
    assert (result.rows, len(waits.slept)) == ({"train": 200, "holdout": 50}, 2)


def test_bad_rows_are_not_waited_for(disk, waits):
    (disk / "raw/train.parquet").write(shard([*image_rows(0), (b"junk", 0)]))
    with pytest.raises(QualityError, match=r"^The quality gate failed"):
        scheduled(disk / "raw", disk / "data")
    assert waits.slept == []


def test_a_day_without_a_usual_split_is_waited_for_when_unattended_and_else_a_warning(disk, waits):
    for number in (1, 2):
        write_criteo(disk / "raw" / day(number), number)
    fill(disk, 1, 2)
    write_criteo(disk / "late", 3, test=0)
    with pytest.raises(QualityError, match=f"3 tries(.|\n)*{day(3)} has no test split"):
        scheduled(disk / "late", disk / "data", partition=day(3))
    result = publish(disk / "late", disk / "data", partition=day(3))
    assert warned(result) == ["partition_has_usual_splits"]


@pytest.mark.parametrize(
    ("moment", "zone", "lag", "expected"),
    [
        ("2026-01-31T23:30", "UTC", 0, "2026-01-31"),
        ("2026-01-31T23:30", "Europe/Berlin", 0, "2026-02-01"),
        ("2026-01-01T03:00", "America/Los_Angeles", 1, "2025-12-30"),
        ("2026-03-29T22:30", "Europe/Berlin", 1, "2026-03-29"),  # That day had 23 hours.
    ],
)
def test_the_day_is_the_scheduled_times_in_its_zone(moment, zone, lag, expected):
    scheduled_at = datetime.fromisoformat(moment).replace(tzinfo=UTC)
    assert scheduled_day(scheduled_at, zone, lag) == date.fromisoformat(expected)


def test_a_pattern_with_a_gap_in_its_series_is_waited_for_unless_that_is_meant(disk, waits):
    write_images(disk / "raw")
    (disk / "raw" / train_name(1)).remove()
    with pytest.raises(QualityError, match=r"3 tries(.|\n)*pattern_takes_whole_series"):
        scheduled(disk / "raw/*.parquet", disk / "data")
    assert scheduled(disk / "raw/*.parquet", disk / "data", allow_shrink=True).rows["train"] == 12


def write_day(disk, number, bad=0):
    rows = [*image_rows(number), *[(b"junk", 0)] * bad]
    (disk / "raw" / day(number) / "train.parquet").write(shard(rows))


def test_a_day_keeps_the_tolerance_that_it_was_accepted_with_until_its_data_changes(disk):
    for number, bad in ((1, 0), (2, 2), (3, 0)):
        write_day(disk, number, bad)
    fill(disk, 2, 2, max_rejected=2)
    assert not fill(disk, 2, 2).changed
    assert not scheduled(disk / "raw" / day(2), disk / "data", partition=day(2)).changed
    later = fill(disk, 1, 3)
    assert (later.published, later.current, later.new_rows) == (
        (day(1), day(3)),
        (day(2),),
        {"train": 12},
    )
    assert fill(disk, 1, 3, rebuild=True).rows == {"train": 18}
    write_day(disk, 2, bad=1)
    with pytest.raises(QualityError, match=f"1 row of partition {day(2)} cannot"):
        fill(disk, 1, 3)


def test_a_day_that_was_accepted_without_a_split_passes_when_it_is_checked_again(disk):
    for number in (1, 2, 3):
        write_criteo(disk / "raw" / day(number), number, test=50 * (number < 3))
    fill(disk, 1, 3, allow_shrink=True)
    assert fill(disk, 1, 3, max_rejected=1).current == (day(1), day(2), day(3))


def cut_parquet(folder):
    (folder / "train.parquet").write(shard(image_rows(50))[:-100])


def junk_rows(folder):
    (folder / "train.parquet").write(shard([*image_rows(50), (b"junk", 0)]))


def no_rows(folder):
    (folder / "train.parquet").write(shard([]))


def cut_binary(folder):
    (folder / "train/label.bin").write((folder / "train/label.bin").read()[:-4])


def cut_gzip(folder):
    (folder / "train.tsv.gz").write((folder / "train.tsv.gz").read()[:-20])


def junk_line(folder):
    lines = gzip.decompress((folder / "train.tsv.gz").read())
    (folder / "train.tsv.gz").write(gzip.compress(lines + b"junk\n"))


def write_parquet(folder, seed):
    (folder / "train.parquet").write(shard(image_rows(seed)))


def write_log(folder, seed):
    lines = ("\t".join([str(n % 2), *["1"] * 13, *[f"{seed}{n:07x}"] * 26]) for n in range(30))
    (folder / "train.tsv.gz").write(gzip.compress("\n".join([*lines, ""]).encode()))


@pytest.mark.parametrize(
    ("write", "damage"),
    [
        (write_parquet, cut_parquet),
        (write_parquet, junk_rows),
        (write_parquet, no_rows),
        (write_criteo, cut_binary),
        (write_log, cut_gzip),
        (write_log, junk_line),
    ],
)
def test_damaged_days_fail_with_an_offer_to_skip_them_which_publishes_the_rest(disk, write, damage):
    for number in range(1, 5):
        write(disk / "raw" / day(number), number)
        if number % 2:
            write(disk / "clean/raw" / day(number), number)
        else:
            damage(disk / "raw" / day(number))
    with pytest.raises(shardmill.ShardmillError, match="To publish the other days, give `skip_dam"):
        fill(disk, 1, 4)
    result = fill(disk, 1, 4, skip_damaged=True)
    assert (result.published, result.damaged) == ((day(1), day(3)), (day(2), day(4)))
    assert result.warnings[0].startswith(f"{day(2)} is damaged, and was skipped. ")
    clean = fill(disk / "clean", 1, 4)
    assert data_files(disk / "data", result) == data_files(disk / "clean/data", clean)
    assert verdict(result) == ("Incomplete", f"2 days are damaged: {day(2)}, {day(4)}.")


def test_days_that_all_need_a_schema_are_not_called_damaged(disk):
    for number in (1, 2):
        write_table(disk / "raw" / day(number) / "part.parquet", user=["a", "b"])
    with pytest.raises(SourceError, match="Every run needs it") as caught:
        fill(disk, 1, 2)
    assert "is damaged" not in str(caught.value)


def test_skipping_never_leaves_no_day_or_takes_another_day_as_test(disk):
    write_day(disk, 1), write_day(disk, 2), write_day(disk, 3, bad=1)
    for first, options in ((3, {}), (1, {"test_days": 1})):
        with pytest.raises(QualityError) as caught:
            fill(disk, first, 3, skip_damaged=True, **options)
        assert "skip_damaged" not in str(caught.value)
    with pytest.raises(UsageError, match="not both"):
        fill(disk, 1, 3, skip_damaged=True, require_every_day=True)


def verdict(result):
    """The report's heading, and the days that the line below it names."""
    page = Path(result.report).read_text()
    assert "no gap" not in page
    gaps = re.search(r'class="outcome">.*?([0-9]+ days? (is|are) .*)?</p>', page)[1]
    return re.search("<h1>(.*)</h1>", page)[1], gaps


def test_the_report_and_the_summary_name_a_missing_day_whether_or_not_a_version_is_made(disk):
    for number in (1, 3):
        write_criteo(disk / "raw" / day(number), number)
    assert verdict(fill(disk, 1, 3)) == ("Incomplete", f"1 day is missing: {day(2)}.")
    assert verdict(fill(disk, 3, 5)) == ("Incomplete", f"2 days are missing: {day(4)} to {day(5)}.")
    heading, gaps = verdict(fill(disk, 1, 1))
    assert (heading.startswith("Passed"), gaps) == (True, None)
    command = ("backfill", disk / "raw/{date}", disk / "data", "--start", day(1), "--end", day(3))
    assert cli(*command).out.startswith("Incomplete. Nothing changed")
    with pytest.raises(QualityError, match="range_is_complete"):
        fill(disk, 1, 3, fail_on=["range_is_complete"], rebuild=True)


def test_a_summary_gives_the_runs_day_and_rows_apart_from_the_datasets(disk):
    for number in (1, 2):
        write_criteo(disk / "raw" / day(number), number, train=100 * number)
        ran = cli("publish", disk / "raw" / day(number), disk / "data", "--partition", day(number))
    fields = dict(re.findall(r"^  (\S.*?)  +(.*)", ran.out, re.MULTILINE))
    assert (fields["day"], fields["rows of this run"], fields["rows in the dataset"]) == (
        day(2),
        "train 200, test 50",
        "train 300, test 100",
    )
