"""Criteo in Parquet."""

import datetime
import decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill
from shardmill import SourceError, UsageError, publish
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.sources.parquet_dictionaries import repetitive_columns
from tests.support.commands import cli
from tests.support.logs import (
    HEADER,
    HUB_HEADER,
    assert_rows,
    expected_rows,
    keys_of,
    log_rows,
    log_table,
    log_text,
    numbering,
    read_rows,
    values_of,
    write_hub_days,
)
from tests.support.readers import open_source, read_clicks
from tests.support.reading import data_files, gate_failure, warned
from tests.support.sources import parquet, write_criteo

ROWS = log_rows(0)
TABLE = log_table(ROWS)
VALUES = values_of(ROWS)


def retyped(label=None, dense=None, ids=None, table=TABLE):
    """Each argument turns the columns of its role into others."""
    changes = [label, *[dense] * 13, *[ids] * 26]
    columns = [change(c) if change else c for change, c in zip(changes, table.columns, strict=True)]
    return pa.table(columns, table.column_names)


def each(convert, kind=None):
    return lambda column: pa.array(
        [x if x is None else convert(x) for x in column.to_pylist()], kind
    )


def with_cell(name, value, table=TABLE, row=30):
    cells = table[name].to_pylist()
    cells[row] = value
    return table.set_column(table.column_names.index(name), name, pa.array(cells))


def write(disk, table, name="part-0.parquet", **options):
    (disk / "raw" / name).write(parquet(table, **{"row_group_size": 9, **options}))
    return disk / "raw"


FORMS = {
    "the Hub's names": TABLE,
    "I1 and C1": TABLE.rename_columns(HEADER),
    "lower case": TABLE.rename_columns([name.lower() for name in HEADER]),
    "sorted by name": TABLE.rename_columns(HEADER).select(sorted(HEADER)),
    "pandas' floats and index": retyped(
        dense=lambda c: c.cast(pa.float64()).fill_null(float("nan"))
    ).append_column("__index_level_0__", [range(40)]),
    "boolean label": retyped(label=each(bool)),
    "float label, decimal counts": retyped(
        label=each(float, pa.float32()), dense=each(decimal.Decimal)
    ),
    "all text": retyped(label=each(str), dense=lambda c: each(str)(c).fill_null("")),
    "empty text for null": retyped(ids=lambda c: c.fill_null("")),
    "large strings": retyped(ids=lambda c: c.cast(pa.large_string())),
    "string views": retyped(ids=lambda c: c.cast(pa.string_view())),
    "categories": retyped(ids=lambda c: c.dictionary_encode()),
    "capitals, spaces and no zeros": retyped(ids=each(lambda x: f" {int(x, 16):X}")),
    "ids as integers": retyped(ids=each(lambda x: int(x, 16))),
    "ids as signed 32 bits": retyped(ids=each(lambda x: (int(x, 16) ^ 2**31) - 2**31, pa.int32())),
    "ids as pandas' floats": retyped(ids=each(lambda x: float(int(x, 16)))),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_to_write_the_rows_gives_the_same_values(disk, form):
    assert read_clicks(write(disk, FORMS[form]), PartSizes(records=20)) == VALUES


def test_a_column_with_no_value_and_a_file_with_no_row_have_no_type(disk):
    table = TABLE.set_column(1, HUB_HEADER[1], pa.nulls(40)).set_column(
        39, HUB_HEADER[39], pa.nulls(40)
    )
    write(disk, pa.table({name: pa.nulls(0) for name in HUB_HEADER}), "part-1.parquet")
    found = read_clicks(write(disk, table), dense_missing=5)
    assert ([row[0] for row in found["dense"]], [row[25] for row in found["keys"]]) == (
        [6] * 40,
        [-1] * 40,
    )


def test_ids_of_64_bits_are_taken_modulo_as_in_text(disk):
    rows = [[*row[:14], *(cell * 2 for cell in row[14:])] for row in ROWS]
    as_integers = retyped(ids=each(lambda x: int(x, 16), pa.uint64()), table=log_table(rows))
    for table in (log_table(rows), as_integers):
        assert read_clicks(write(disk, table), modulo=997)["keys"] == keys_of(rows, 997)


def test_parts_are_whole_row_groups_and_a_large_group_is_one(disk):
    def ranges(records):
        [shard] = open_source(write(disk, TABLE), PartSizes(records=records)).shards
        return shard.group.open().ranges()

    assert ranges(20) == [(0, 18), (18, 36), (36, 40)]
    assert ranges(5) == [(0, 9), (9, 18), (18, 27), (27, 36), (36, 40)]


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        (with_cell("label", None), "it has '' for label, not a whole number"),
        (
            with_cell("integer_feature_3", 1.5),
            "it has '1.5' for integer_feature_3, not a whole number",
        ),
        (
            with_cell("integer_feature_3", float("inf")),
            "it has 'inf' for integer_feature_3, not a whole number",
        ),
        (
            with_cell("integer_feature_3", "x", FORMS["all text"]),
            "it has 'x' for integer_feature_3, not a whole number",
        ),
        (
            with_cell("categorical_feature_7", "5.84E+10"),
            "it has '5.84E+10' for categorical_feature_7, not a hexadecimal id",
        ),
        (
            with_cell("categorical_feature_7", "ü" * 4),
            "it has 'üüüü' for categorical_feature_7, not a hexadecimal id",
        ),
        (
            with_cell("categorical_feature_7", "a" * 17),
            f"it has '{'a' * 17}' for categorical_feature_7, not a hexadecimal id",
        ),
    ],
    ids=lambda value: value[7:40] if isinstance(value, str) else "",
)
def test_a_bad_cell_spoils_only_its_row(disk, table, reason):
    found = read_clicks(write(disk, table), PartSizes(records=20))
    assert found.pop("errors") == {30: reason}
    assert all(found[k][:30] + found[k][31:] == VALUES[k][:30] + VALUES[k][31:] for k in found)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (retyped(dense=each(lambda x: x / 1000.5)), "already encoded: its dense values are scaled"),
        (retyped(ids=each(lambda x: str(int(x, 16) % 999))), "its ids are decimal"),
        (
            retyped(ids=each(lambda x: [x])),
            "list<.* in categorical_feature_1, not one number or id",
        ),
        (TABLE.rename_columns(["Clicked?", *HEADER[1:]]), "the label cannot be told"),
        (
            TABLE.drop_columns(HUB_HEADER[-1]),
            "(?s)Its columns are: label.*26 named like C1.*Criteo in Parquet: label",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_table_is_refused_with_the_cause(disk, table, cause):
    with pytest.raises(SourceError, match=cause):
        read_clicks(write(disk, table))


@pytest.mark.parametrize("name", ["part-0.parquet", "part-2.parquet"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (parquet(TABLE)[:-9], "is cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (parquet(TABLE.select(range(30))), "(is not a click log|has no image column)"),
    ],
    ids=["cut short", "pointer", "other columns"],
)
def test_one_odd_file_among_sound_ones_is_named(disk, name, content, cause):
    (write(disk, TABLE, "part-1.parquet") / name).write(content)
    with pytest.raises(SourceError, match=f"{name} .*{cause}"):
        read_clicks(disk / "raw")


@pytest.mark.parametrize(
    "options", [{}, {"ids": "modulo", "modulo": 1000, "dense_missing": -2, "dense_add": 3}]
)
def test_the_records_are_those_of_the_same_rows_as_text(disk, options, inject):
    inject(sizes=PartSizes(records=17))
    sources = write(disk, TABLE), (disk / "day_0").write(log_text(ROWS))
    results = [(disk / f"{n}", publish(s, disk / f"{n}", **options)) for n, s in enumerate(sources)]
    assert len({b"".join(data_files(*result).values()) for result in results}) == 1
    assert results[0][1].warnings == ()


def test_day_folders_are_picked_by_date_and_a_new_day_converts_only_itself(place):
    days = write_hub_days(place / "raw", 15, 16, 17)
    ran = cli("publish", place / "raw", place / "data", "--test", "2015-02-17")
    tables = numbering(days[15] + days[16] + days[17])
    assert (ran.code, "warning:" in ran.err.lower()) == (0, False)
    assert_rows(read_rows(place / "data"), expected_rows(days[15] + days[16], tables))
    assert_rows(read_rows(place / "data", "test"), expected_rows(days[17], tables))
    write_hub_days(place / "raw", 18)
    result = publish(
        place / "raw",
        place / "data",
        train="2015-02-15..2015-02-17",
        test=datetime.date(2015, 2, 18),
    )
    assert (result.rows, result.converted, result.reused) == ({"train": 120, "test": 40}, 2, 6)


def test_folders_for_year_month_and_day_make_a_date_and_hadoops_markers_are_hidden(disk):
    for month in (2, 3):
        write(disk, TABLE, f"year=2015/month={month}/day=10/part-0.parquet")
        (disk / f"raw/year=2015/month={month}/day=10_$folder$").write(b"")
    source = open_source(disk / "raw", test="2015-03-10")
    assert [shard.split for shard in source.shards] == ["train", "test"]
    with pytest.raises(SourceError, match="no day 10; it has 2015-02-10, 2015-03-10"):
        open_source(disk / "raw", test=10)


def test_a_hash_that_float32_has_rounded_is_no_id(disk):
    found = read_clicks(write(disk, retyped(ids=each(lambda x: float(int(x, 16)), pa.float32()))))
    assert sorted(found["errors"]) == [*range(40)]


def test_absent_days_are_named(disk):
    write_hub_days(disk / "raw", 15, 18)
    with pytest.raises(
        SourceError, match="no day 2015-02-16 to 2015-02-17; it has 2015-02-15, 2015-02-18"
    ):
        publish(disk / "raw", disk / "data", train="2015-02-15..2015-02-18")
    with pytest.raises(SourceError, match="no day 23; it has 2015-02-15"):
        publish(disk / "raw", disk / "data", test=23)
    result = publish(disk / "raw", disk / "data")
    assert warned(result) == ["no_missing_days"]
    assert "no day 2015-02-16 to 2015-02-17" in result.warnings[0]


def test_a_backfill_makes_each_day_folder_a_partition(disk):
    days = write_hub_days(disk / "raw", 15, 16)
    result = shardmill.backfill(
        disk / "raw/data/day={date}", disk / "data", "2015-02-15", "2015-02-16"
    )
    assert result.published == ("2015-02-15", "2015-02-16")
    assert_rows(
        read_rows(disk / "data"), expected_rows(days[15] + days[16], numbering(*days.values()))
    )


def test_a_bad_row_is_named_and_can_be_left_out_and_other_columns_are_named(disk):
    source = write(disk, with_cell("label", 2).append_column("user", [["a"] * 40]))
    assert "part-0.parquet, row 30: it has 2, not 0 or 1" in gate_failure(
        source, disk / "data", "labels_are_binary"
    )
    result = publish(source, disk / "data", max_rejected=1)
    assert (result.rows, "left out: user" in result.warnings[0]) == ({"train": 39}, True)


def test_a_series_with_a_gap_fails_and_a_test_split_may_lack_labels(disk):
    write(disk, TABLE, "train-00000-of-00002.parquet")
    source = write(disk, TABLE.drop_columns("label"), "test-00000-of-00001.parquet")
    assert "train-00001-of-00002" in gate_failure(source, disk / "data", "series_is_complete")
    publish(write(disk, log_table(log_rows(1)), "train-00001-of-00002.parquet"), disk / "data")
    assert read_rows(disk / "data", "test")["label"].tolist() == [-1] * 40


def test_a_dry_run_counts_the_rows_and_options_for_images_are_refused(disk):
    result = publish(write(disk, TABLE), disk / "data", dry_run=True)
    assert (result.rows, disk.names()) == ({"train": 40}, ["raw/part-0.parquet"])
    with pytest.raises(UsageError, match="does not apply"):
        publish(disk / "raw", disk / "data", resize=8)


def test_binaries_beside_the_parquet_that_they_came_from_are_published_and_it_is_named(disk):
    write_criteo(write(disk, TABLE))
    result = publish(disk / "raw", disk / "data", kind="criteo")
    assert (result.rows["train"], result.warnings) == (200, ("Passed over part-0.parquet.",))


@pytest.mark.parametrize("use_dictionary", [True, False])
@pytest.mark.parametrize("odd", ["ABCDEF01", "ff", "\\N", "0123456g", "\0" * 8])
def test_one_odd_id_in_a_long_file_changes_only_its_own_row(disk, use_dictionary, odd):
    table = with_cell(HUB_HEADER[20], odd, pa.concat_tables([TABLE] * 250), row=9000)
    raw = write(disk, table, row_group_size=10_000, use_dictionary=use_dictionary)
    file = pq.ParquetFile(pa.BufferReader((raw / "part-0.parquet").read()))
    assert (HUB_HEADER[20] in repetitive_columns(file, [0], HUB_HEADER)) == use_dictionary
    found, expected = read_clicks(raw), values_of(ROWS * 250)
    expected["keys"][9000][6] = {"ABCDEF01": 0xABCDEF01 % 40_000_000, "ff": 255}.get(odd, -1)
    assert list(found["errors"]) == ([9000] if odd in ("0123456g", "\0" * 8) else [])
    assert found | {"errors": {}} == expected


def test_ids_may_have_a_delta_encoding(disk):
    encodings = dict.fromkeys(HUB_HEADER[14:], "DELTA_BYTE_ARRAY")
    table = pa.concat_tables([TABLE[:1]] * 500)
    raw = write(disk, table, row_group_size=500, use_dictionary=False, column_encoding=encodings)
    assert read_clicks(raw) == values_of(ROWS[:1] * 500)
