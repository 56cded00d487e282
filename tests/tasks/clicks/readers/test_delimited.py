"""Delimited text under a declared schema, as people and programs save it."""

import csv
import gzip

import pytest

from shardmill import SourceError
from shardmill.tasks.model.parts import PartSizes
from tests.support.own_logs import as_csv
from tests.support.readers import click_chunks, open_source

SCHEMA = {"label": "clicked", "dense": ["unit price"], "categorical": ["city"]}
ROWS = [
    {"clicked": "1", "unit price": "1.5", "city": "Köln, NRW", "note": 'a "b"'},
    {"clicked": "0", "unit price": "", "city": "", "note": ""},
    {"clicked": "0", "unit price": "-20", "city": "NA", "note": "x"},
]
CLEAN = as_csv(ROWS)
EXPECTED = [(1, 1.5, "Köln, NRW"), (0, 0, None), (0, -20, "NA")]


def read(source, data, sizes=None, schema=SCHEMA):
    [shard] = open_source((source / "a.csv").write(data), sizes, schema=schema).shards
    rows, errors = [], []
    for chunk in click_chunks(shard.group.open()):
        bad = [False] * len(chunk) if chunk.unreadable is None else chunk.unreadable
        values = zip(chunk.labels, chunk.dense[:, 0], chunk.keys[0].to_pylist(), strict=True)
        rows += [row for row, is_bad in zip(values, bad, strict=True) if not is_bad]
        errors += [chunk.why_unreadable(at) for at, is_bad in enumerate(bad) if is_bad]
    return rows, errors


SAVED = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN),
    "tabs": as_csv(ROWS, delimiter="\t"),
    "hive": as_csv(ROWS, delimiter="\x01").replace(b"\x01\x01\x01", b"\x01\\N\x01\\N\x01"),
    "german": as_csv(ROWS, delimiter=";").replace(b"1.5", b"1,5"),
    "all quoted": as_csv(ROWS, quoting=csv.QUOTE_ALL),
    "windows": b"\xef\xbb\xbf" + as_csv(ROWS, lineterminator="\r\n"),
    "old mac": as_csv(ROWS, lineterminator="\r"),
    "utf-16": CLEAN.decode().encode("utf-16"),
    "title": b"Clicks by city\nsep=,\n\n" + CLEAN,
    "empty rows": CLEAN.replace(b"\n", b"\n\n,,,\n  \n"),
    "no last newline": CLEAN[:-1],
    "a delimiter ends each line": CLEAN.replace(b"\n", b",\n"),
    "a delimiter ends each row": CLEAN.replace(b"\n", b",\n").replace(b"note,", b"note"),
    "other case": CLEAN.replace(b"clicked,unit price", b"Clicked,UNIT_PRICE"),
    "spaces": as_csv(ROWS, delimiter="|").replace(b"|", b" | "),
}


@pytest.mark.parametrize("name", SAVED)
@pytest.mark.parametrize("sizes", [None, PartSizes(text_bytes=70, read_bytes=5)])
def test_it_is_read_alike_however_it_is_saved_and_cut(source, name, sizes):
    assert read(source, SAVED[name], sizes) == (EXPECTED, [])


def test_a_file_without_a_header_takes_the_schemas(source):
    schema = SCHEMA | {"header": list(ROWS[0])}
    for data in (CLEAN, CLEAN.partition(b"\n")[2]):
        assert read(source, data, schema=schema) == (EXPECTED, [])
    with pytest.raises(SourceError, match="has 2 columns, but the schema's header names 4"):
        read(source, b"1,2\n", schema=schema)
    with pytest.raises(SourceError, match=r"no header with clicked, .* under `header`"):
        read(source, CLEAN.partition(b"\n")[2])


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b"1,2,a", "has 3 cells, not 4"),
        (b"1,2,a,b,c", "has 5 cells, not 4"),
        (b'1,2,"a,b', "has a quote that does not close"),
        (b'1,2,a,"b', "has a quote that does not close"),
        (b"1,2,a\rb,c", "has a quote that does not close, or a line break in a cell"),
        (b"1,2,K\xf6ln,b", "is not UTF-8"),
        (b"1,$2,a,b", "has '$2' for unit price, not a number"),
        (b",,,b", "has an empty cell for clicked"),
        (b"clicked,unit price,city,note", "has 'clicked' for clicked"),
    ],
)
@pytest.mark.parametrize("sizes", [None, PartSizes(text_bytes=50, read_bytes=20)])
def test_a_bad_line_is_named_and_takes_no_other_with_it(source, line, problem, sizes):
    header, _, rows = CLEAN.partition(b"\n")
    found, errors = read(source, b"\n".join([header, rows, line, rows + line, b""]), sizes)
    assert found == EXPECTED * 2
    assert [error.split()[1] for error in errors] == ["6", "10"]
    assert all(problem in error for error in errors)


def test_a_point_in_a_file_of_decimal_commas_is_not_guessed_at(source):
    _, [error] = read(source, b"clicked;unit price;city\n1;1,5;a\n0;1.234;b\n")
    assert error.startswith("line 3 has '1.234' for unit price, not a number with a decimal comma")


def test_commas_that_could_all_group_thousands_are_not_guessed_at(source):
    rows, errors = read(source, b"clicked\tunit price\tcity\n1\t1,234\ta\n0\t999\tb\n")
    assert (rows, errors) == ([(0, 999, "b")], ["line 2 has '1,234' for unit price, not a number"])


def test_a_column_that_is_there_twice_is_refused(source):
    with pytest.raises(SourceError, match="has the column city twice"):
        read(source, b"clicked,unit price,city,city\n1,2,a,b\n")
