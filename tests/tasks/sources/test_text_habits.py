"""Text as spreadsheets, Hive and people write it reads as a clean file does."""

from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill import SourceError, publish
from shardmill.formats.click_lines import Grammar, parse
from tests.support.logs import HEADER, log_rows, log_text, values_of
from tests.support.readers import read_clicks, read_images
from tests.support.reading import metadata
from tests.support.sources import parquet, write_pictures

ROWS = log_rows(0)
SPELLINGS = {
    "Excel": lambda cell: f"{int(cell):.5E}",
    "NumPy": lambda cell: f"{int(cell):.18e}",
    "short": lambda cell: f"{Decimal(cell).normalize():E}",
    "signed": lambda cell: f"{int(cell):+}",
}


@pytest.mark.parametrize("form", ["day_0", "a.parquet"])
@pytest.mark.parametrize("empty", ["", "\\N"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_numbers_and_nulls_in_other_spellings(source, spelling, empty, form):
    rows = [
        [(SPELLINGS[spelling](c) if at < 14 else c) if c else empty for at, c in enumerate(row)]
        for row in ROWS
    ]
    columns = pa.table([*map(list, zip(*rows, strict=True))], HEADER)
    (source / form).write(log_text(rows) if form == "day_0" else parquet(columns))
    assert read_clicks(source) == values_of(ROWS)


@given(st.from_regex(r"[-+]?[0-9]{1,9}(\.[0-9]{0,6}0*)?([eE][-+]?0?[0-9])?", fullmatch=True))
def test_a_number_is_read_exactly_or_refused_for_not_being_whole(cell):
    lines, _, _ = parse(f"{cell}\n".encode(), 0, 1, Grammar(1, 0, (0,), ord(","), 1, 1, 0, 0, 1))
    found = None if lines.faults[0, 0] else lines.dense[0, 0]
    assert found == (int(Decimal(cell)) if Decimal(cell) % 1 == 0 else None)


@pytest.mark.parametrize("cell", ["1E", "1E+", "E3", "1E19", "1E1000", "1e-1", "\\N5", "+-1", "."])
def test_what_is_no_whole_number_is_a_bad_cell(cell):
    lines, _, _ = parse(f"{cell}\n".encode(), 0, 1, Grammar(1, 0, (0,), ord(","), 1, 1, 0, 0, 1))
    assert lines.faults[0, 0]


@pytest.mark.parametrize("name", ["train.csv", "export.csv"])
@pytest.mark.parametrize("delimiter", ["\t", ",", ";", "\x01"])
@pytest.mark.parametrize(
    "title",
    [[["Clicks, by day"]], [["Clicks", *[""] * 39], [""] * 40], [["Made", "2026-01-01"], [""]]],
    ids=["alone", "padded", "two cells"],
)
def test_a_title_above_a_logs_header(source, title, delimiter, name):
    (source / name).write(log_text([*title, HEADER, *ROWS], delimiter))
    assert read_clicks(source) == values_of(ROWS)


@pytest.mark.parametrize(
    "captions",
    [["a harbour", '"Sunrise" in oils'], ['"Untitled', 'pizza 12"'], ['"Hi"', '"Open quote']],
)
def test_a_tsv_without_quoting_keeps_its_quotes(source, captions):
    files = write_pictures(source, "0.jpg", "1.jpg")
    (source / "train.tsv").write(
        log_text([("filepath", "caption"), *zip(files, captions, strict=True)])
    )
    assert read_images(source)["train"] == [*zip(files.values(), captions, strict=True)]


def test_a_quoted_tsv_is_unquoted_and_one_that_is_cut_is_refused(source):
    files = write_pictures(source, "0.jpg", "1.jpg")
    text = b'filepath\tcaption\n0.jpg\t"""Sunrise"" in oils"\n'
    (source / "train.tsv").write(text)
    assert read_images(source)["train"] == [(files["0.jpg"], '"Sunrise" in oils')]
    (source / "train.tsv").write(text + b'1.jpg\t"A har')
    with pytest.raises(SourceError, match="line 3: unexpected end"):
        read_images(source)


def test_a_label_may_be_spelled_as_a_spreadsheet_does(source):
    write_pictures(source, "0.jpg", "1.jpg", "2.jpg")
    (source / "a.csv").write(b"path,label\n0.jpg,1E+03\n1.jpg,1.20E+01\n2.jpg,\\N\n")
    assert [label for _, label in read_images(source)["train"]] == [1000, 12, -1]


def test_a_label_that_may_have_a_thousands_point_is_named(source, data):
    write_pictures(source, "0.jpg", "1.jpg")
    (source / "a.csv").write(b"path;label\n0.jpg;1.000\n1.jpg;1\n")
    result = publish(source, data)
    assert "Some labels are numbers and some are not (1.000)" in result.warnings[0]
    assert metadata(data, result)["class_names"] == ["1", "1.000"]
