"""Raw click logs, however they are written."""

import gzip
import re

import pytest

import shardmill
from shardmill import SourceError, UsageError, publish
from shardmill.loaders import open_dataset
from shardmill.tasks.model.parts import PartSizes
from tests.support.commands import cli
from tests.support.logs import (
    HEADER,
    assert_rows,
    expected_rows,
    keys_of,
    log_rows,
    log_text,
    numbering,
    read_rows,
    values_of,
)
from tests.support.readers import read_clicks
from tests.support.reading import data_files, gate_failure, manifest, metadata, warned
from tests.support.sources import write_criteo

ROWS = log_rows(0)
PLAIN = log_text(ROWS)
SMALL_PIECES = PartSizes(text_bytes=3000, read_bytes=700, records=17)


def numbered(rows):
    return [[str(10_000_000 + number), *row] for number, row in enumerate(rows)]


def without_empty_ends(text):
    return re.sub(rb"\t+\n", b"\n", text)


FORMS = {
    "tabs": PLAIN,
    "no last newline": PLAIN[:-1],
    "gzip": gzip.compress(PLAIN),
    "gzip in two members": gzip.compress(PLAIN[:999]) + gzip.compress(PLAIN[999:]),
    "empty ends dropped": without_empty_ends(PLAIN),
    "commas": log_text(ROWS, ","),
    "header and id": log_text([["Id", *HEADER], *numbered(ROWS)], ",", "\r\n"),
    "id without a header": log_text(numbered(ROWS), ","),
    "pandas' index": log_text([["", *HEADER], *numbered(ROWS)], ","),
    "pandas' numbers for names": log_text([[*map(str, range(40))], *ROWS], ","),
    "label last, ids first": log_text([row[::-1] for row in [HEADER, *ROWS]], ","),
    "other names": log_text(
        [["click", *(f"int_{n}" for n in range(13)), *(f"cat_{n}" for n in range(26))], *ROWS]
    ),
    "floats": log_text(
        [[f"{c}.0" if c and n < 14 else c for n, c in enumerate(row)] for row in ROWS]
    ),
    "quotes and capitals": log_text(
        [[f'"{cell.upper()}"' for cell in row] for row in [HEADER, *ROWS]], ","
    ),
    "spaces after commas": log_text([HEADER, *ROWS], ", "),
    "a delimiter ends each line": log_text([[*row, ""] for row in ROWS]),
    "spreadsheet": b"\xef\xbb\xbf"
    + log_text([["Clicks", *[""] * 39], [""] * 40, HEADER, *ROWS, [""] * 40], ";"),
    "byte order mark": b"\xef\xbb\xbf" + PLAIN,
    "blank lines": b"\n" + log_text(ROWS, newline="\n\n"),
    "UTF-16": log_text([HEADER, *ROWS], newline="\r\n").decode().encode("utf-16"),
    "carriage returns": log_text(ROWS, newline="\r"),
}


@pytest.fixture
def small_pieces(inject):
    inject(sizes=SMALL_PIECES)


@pytest.mark.parametrize("form", FORMS)
def test_every_way_to_write_a_log_gives_the_same_rows(disk, form):
    source = (disk / "raw/day_0").write(FORMS[form])
    assert read_clicks(source, SMALL_PIECES) == values_of(ROWS)


@pytest.mark.parametrize("form", ["tabs", "gzip", "spreadsheet", "UTF-16"])
def test_a_log_is_published_in_several_parts(disk, form, small_pieces):
    result = publish((disk / "raw/day_0").write(FORMS[form]).rpartition("/")[0], disk / "data")
    assert_rows(read_rows(disk / "data"), expected_rows(ROWS))
    assert (result.warnings, len(manifest(disk, result)) >= 3) == ((), True)
    assert open_dataset(disk / "data").origin(39).row == 39


@pytest.mark.parametrize(
    "text",
    [
        log_text([row[1:] for row in ROWS]),
        without_empty_ends(log_text([row[1:] for row in ROWS])),
        log_text([["Id", *HEADER[1:]], *numbered([row[1:] for row in ROWS])], ","),
        log_text(numbered([row[1:] for row in ROWS]), ","),
        log_text([[row[0], *row[2:]] for row in ROWS]),
    ],
    ids=["tabs", "empty ends dropped", "header and id", "id alone", "I1 is only 0 or 1"],
)
def test_no_column_of_an_unlabelled_log_is_taken_for_the_label(disk, text):
    result = publish((disk / "test.txt").write(text), disk / "data")
    found, expected = read_rows(disk / "data", "test"), expected_rows(ROWS)
    found["dense"], dense = found["dense"][:, 1:], [row[1:] for row in expected["dense"]]
    assert_rows(found, expected | {"label": [-1] * 40, "dense": dense})
    assert (metadata(disk, result)["clicks"], "no label column" in result.warnings[0]) == (
        {"test": 0},
        True,
    )


def test_a_labelled_log_whose_every_line_drops_its_last_cell_keeps_its_label(disk):
    rows = [[*row[:38], "0000abcd", ""] for row in ROWS]
    publish((disk / "day_0").write(without_empty_ends(log_text(rows))), disk / "data")
    assert_rows(read_rows(disk / "data"), expected_rows(rows))


def test_days_are_picked_share_one_numbering_and_record_their_rules(place):
    days = [log_rows(day) for day in range(4)]
    for day, rows in enumerate(days):
        (place / f"raw/day_{day}.gz").write(gzip.compress(log_text(rows)))
    (place / "raw/readme.txt").write(b"Label, integers, and ids.\n")
    assert cli("publish", place / "raw", place / "data", "--train", "0,1", "--test", "3").code == 0
    tables = numbering(days[0] + days[1] + days[3])
    assert_rows(read_rows(place / "data"), expected_rows(days[0] + days[1], tables))
    assert_rows(read_rows(place / "data", "test"), expected_rows(days[3], tables))

    result = publish(place / "raw", place / "data", train=range(2), test=3)
    described = metadata(place, result)
    assert (result.changed, described["vocab_sizes"]) == (False, [*map(len, tables)])
    rules = {"ids": "vocabulary", "modulo": 40_000_000, "dense_missing": 0, "dense_add": 1}
    assert described["rules"] == rules | {"clip_dense": False}
    saved = (place.at(result.path) / "vocabulary.parquet").rows()
    assert [tuple(row.values()) for row in saved] == [
        (column, id, key) for column, table in enumerate(tables) for key, id in table.items()
    ]
    assert publish(place / "raw", place / "rest", test="3").rows == {"train": 120, "test": 40}


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"train": "0-3"}, SourceError, "has no day 1, 3; it has 0, 2"),
        ({"train": "0,2", "test": "2"}, UsageError, "Day 2 is in `train` and in `test`"),
        ({"train": "2-0"}, UsageError, "such as 0,1,2"),
        ({"modulo": 2**32}, UsageError, "give 1 to 200,000,000"),
        ({"resize": 8}, UsageError, "does not apply"),
    ],
)
def test_wrong_options_are_named(disk, options, error, cause):
    for day in (0, 2):
        (disk / f"raw/day_{day}").write(PLAIN)
    with pytest.raises(error, match=cause):
        publish(disk / "raw", disk / "data", **options)


def test_a_gap_in_the_days_is_a_warning(disk):
    for day in (0, 3):
        (disk / f"raw/day_{day}").write(log_text(log_rows(day)))
    assert "no day 1 to 2" in gate_failure(
        disk / "raw", disk / "data", "no_missing_days", fail_on=["no_missing_days"]
    )
    assert warned(publish(disk / "raw", disk / "data")) == ["no_missing_days"]


def test_each_rule_is_an_option(disk):
    options = {"modulo": 97, "dense_missing": -2, "dense_add": 3}
    publish((disk / "day_0").write(PLAIN), disk / "data", **options)
    assert_rows(read_rows(disk / "data"), expected_rows(ROWS, missing=-2, add=3, modulo=97))


def test_plain_modulo_ids_need_no_vocabulary(disk):
    result = publish((disk / "day_0").write(PLAIN), disk / "data", ids="modulo", modulo=2**32)
    ids = [[max(key, 0) for key in keys] for keys in keys_of(ROWS, 2**32)]
    assert_rows(read_rows(disk / "data"), expected_rows(ROWS) | {"ids": ids})
    assert metadata(disk, result)["vocab_sizes"] == [2**32] * 26
    assert "vocabulary.parquet" not in disk.at(result.path).names()


def test_later_days_only_add_ids_through_backfills_replacements_drops_and_vacuums(place):
    days = {day: log_rows(day) for day in (5, 1, 2, 9)}
    for day, rows in days.items():
        (place / f"raw/2026-01-0{day}.tsv").write(log_text(rows))
    data = place / "data"
    for first, last in ((5, 5), (1, 2)):
        shardmill.backfill(place / "raw/{date}.tsv", data, f"2026-01-0{first}", f"2026-01-0{last}")
    shardmill.drop(data, "2026-01-02")
    shardmill.vacuum(data, 1, "0")
    result = publish(place / "raw/2026-01-09.tsv", data, partition="2026-01-05")
    tables = numbering(*days.values())
    assert_rows(read_rows(data), expected_rows(days[1] + days[9], tables))
    assert (metadata(place, result)["vocab_sizes"], cli("verify", data).code) == (
        [*map(len, tables)],
        0,
    )


def test_a_new_day_in_the_same_folder_reads_no_earlier_day(s3, proxy):
    days = [log_rows(day, 3000) for day in range(2)]
    for day, rows in enumerate(days):
        (s3 / f"raw/day_{day}").write(log_text(rows))
        proxy.requests.clear()
        result = publish(s3 / "raw", s3 / "data")
    assert (result.converted, result.reused, (s3 / "data/_work/parts").names()) == (1, 1, [])
    reads = [sum(r.path.endswith(f"day_{day}") for r in proxy.requests) for day in range(2)]
    assert reads[0] <= 4 < reads[1]  # Only its first lines, to know its form.
    assert_rows(read_rows(s3 / "data"), expected_rows(days[0] + days[1], numbering(*days)))


def test_the_loser_of_a_race_converts_again_with_the_winners_ids(place, steps):

    days = [log_rows(day) for day in range(2)]
    files = [(place / f"{day}.txt").write(log_text(rows)) for day, rows in enumerate(days)]
    steps.before("commit", lambda: publish(files[1], place / "data", partition="1"))
    publish(files[0], place / "data", partition="0")
    assert_rows(read_rows(place / "data"), expected_rows(days[0] + days[1], numbering(*days[::-1])))


def test_the_bytes_do_not_depend_on_workers_or_compression(disk, small_pieces):
    results = [
        (disk / name, publish((disk / f"{name}.txt").write(text), disk / name, workers=workers))
        for name, text, workers in (
            ("a", PLAIN, 1),
            ("b", PLAIN, 5),
            ("c", gzip.compress(PLAIN), 2),
        )
    ]
    assert len({b"".join(data_files(*result).values()) for result in results}) == 1


@pytest.mark.parametrize(
    ("cell", "value", "check", "reason"),
    [
        (0, "", "lines_parse", "line 33 has '' for the label, not a whole number"),
        (0, "2", "labels_are_binary", "line 33 has 2, not 0 or 1"),
        (3, "1.5", "lines_parse", "line 33 has '1.5' for I3, not a whole number"),
        (3, "9" * 19, "lines_parse", "for I3"),
        (3, "-4", "dense_is_finite", "line 33 has -4 in column 2, so log(x + 4) is not finite"),
        (20, "5.84E+10", "lines_parse", "line 33 has '5.84E+10' for C7, not a hexadecimal id"),
        (20, "a\tb\tc", "lines_parse", "line 33 has 42 cells, not 40"),
        (slice(30, 40), [], "lines_parse", "line 33 has 30 cells, not 40"),
    ],
)
def test_a_bad_line_is_named_and_can_be_left_out(disk, small_pieces, cell, value, check, reason):
    rows = [[*row] for row in ROWS]
    rows[30][39] = "0000000a"
    rows[30][cell] = value
    source = (disk / "day_0").write(log_text([HEADER, [], *rows]))
    message = gate_failure(source, disk / "data", check)
    assert ("row 30: " in message, reason in message) == (True, True)
    assert publish(source, disk / "data", max_rejected=1).rows == {"train": 39}
    assert read_rows(disk / "data")["label"].tolist() == [int(r[0]) for r in ROWS[:30] + ROWS[31:]]


def test_low_dense_values_can_be_clipped(disk):
    rows = [[row[0], "-70", *row[2:]] for row in ROWS]
    result = publish((disk / "day_0").write(log_text(rows)), disk / "data", clip_dense=True)
    assert_rows(read_rows(disk / "data"), expected_rows([[r[0], "-3", *r[2:]] for r in rows]))
    assert metadata(disk, result)["clipped_values"] == 40


FULL_LAST_LINE = log_text([*ROWS, [*ROWS[0][:39], "0badf00d"]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (gzip.compress(PLAIN)[:-20], "is cut short"),
        (gzip.compress(PLAIN)[:-6] + bytes(6), "is damaged"),
        (FULL_LAST_LINE[:-60], "ends in the middle of a line"),
        (FULL_LAST_LINE[:-4], "ends in the middle of a line"),
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<html><title>404</title>", "is a web page"),
        (b"\xfd7zXZ\0", "compressed with xz"),
        (PLAIN + b"1\t" + b"7" * 200_000 + b"\n", "a line over the limit of 65,536 bytes"),
        (log_text([[*row, "5", "6", "7"] for row in ROWS]), "which is which cannot be told"),
        (
            log_text([row[:14] + [str(int(c or "0", 16) % 999) for c in row[14:]] for row in ROWS]),
            "ids are decimal",
        ),
        (log_text([["Clicked?", *HEADER[1:]], *ROWS]), "the label cannot be told"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_whole_log_is_refused_whatever_may_be_rejected(
    disk, text, cause, small_pieces
):
    (disk / "raw/day_0").write(PLAIN)
    bad = (disk / "raw/day_1").write(text)
    with pytest.raises(SourceError, match=f"{bad} .*{cause}"):
        publish(disk / "raw", disk / "data", max_rejected="100%")


def test_rows_that_may_be_there_twice_or_half_labelled_are_refused(disk):
    (disk / "raw/day_0").write(PLAIN)
    twin = (disk / "raw/day_0.gz").write(gzip.compress(PLAIN))
    with pytest.raises(SourceError, match="probably the same rows"):
        publish(disk / "raw", disk / "data")
    twin.remove()
    (disk / "raw/day_1").write(log_text([row[1:] for row in ROWS]))
    gate_failure(disk / "raw", disk / "data", "logs_agree_on_labels")
    write_criteo(disk / "raw")
    with pytest.raises(SourceError, match=r"split binaries .* and click logs"):
        publish(disk / "raw", disk / "data")


def test_partitions_under_other_rules_are_refused(disk):
    publish((disk / "a.txt").write(PLAIN), disk / "data", partition="a")
    other = (disk / "b.txt").write(log_text(log_rows(1)))
    gate_failure(other, disk / "data", "partitions_agree_on_ids", partition="b", modulo=1000)
    gate_failure(other, disk / "data", "partitions_agree_on_dense", partition="b", dense_add=3)


def test_a_damaged_vocabulary_is_found_and_never_replaced_by_other_ids(disk):
    result = publish((disk / "a.txt").write(PLAIN), disk / "data", partition="a")
    file = disk.at(result.path) / "vocabulary.parquet"
    file.write(file.read()[:-1])
    assert cli("verify", disk / "data").out == f"altered: {file}\n"
    with pytest.raises(shardmill.DatasetError, match="ids cannot be given as before"):
        publish((disk / "b.txt").write(log_text(log_rows(1))), disk / "data", partition="b")


def test_a_dry_run_counts_the_rows_and_writes_nothing(disk):
    result = publish((disk / "day_0").write(PLAIN), disk / "data", dry_run=True)
    assert (result.rows, disk.names()) == ({"train": 40}, ["day_0"])


def test_a_stray_delimiter_is_noticed_even_if_it_only_pushes_out_an_empty_cell(disk):
    rows = [*ROWS, [*ROWS[0][:5], "", *ROWS[0][5:39], ""]]
    source = (disk / "day_0").write(log_text(rows))
    assert "line 41 has 41 cells" in gate_failure(source, disk / "data", "lines_parse")


def test_no_file_is_passed_over_in_silence(disk):
    for number in range(60):
        (disk / f"raw/x{chr(103 + number // 10)}{chr(103 + number % 10)}").write(
            log_text(log_rows(number, 5))
        )
    (disk / "raw/notes.txt").write(b"Hello")
    result = publish(disk / "raw", disk / "data", ids="modulo")
    assert (result.rows, result.warnings) == ({"train": 300}, ("Passed over notes.txt.",))
    for name in ("train.txt.00", "day_1.gz.1", "test_data.txt"):
        odd = (disk / "raw" / name).write(b"version https://git-lfs")
        with pytest.raises(SourceError, match=f"{name} is named like data"):
            publish(disk / "raw", disk / "data")
        odd.remove()


def test_a_numbering_that_starts_anew_warns_and_an_unlabelled_day_cannot_join(disk):
    source = (disk / "day_0").write(PLAIN)
    publish(source, disk / "data", partition="a")
    assert warned(publish(source, disk / "data", partition="a", modulo=999)) == [
        "ids_keep_their_meaning"
    ]
    source.write(log_text([row[1:] for row in ROWS]))
    gate_failure(source, disk / "data", "logs_agree_on_labels", partition="b", modulo=999)
