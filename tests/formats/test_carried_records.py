import os
import struct

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from shardmill.formats.carried_features import CarriedLayout
from shardmill.formats.carried_records import as_strings, same_rows, zeros
from shardmill.formats.click_records import Rows, decode, encode, gather
from shardmill.formats.example import parse_example
from shardmill.formats.tfrecord import RecordBlock, RecordError
from tests.support.commands import python

NUMBERS = {name: name for name in ("int64", "uint64", "float32", "float64", "bool")}
NUMBERS["timestamp"] = "datetime64[ns]"
# These carry the nested lengths across 128 and 16,384, where each takes another byte.
SIZES = st.integers(100, 130) | st.integers(16_350, 16_390) | st.just(65_535)
TEXTS = st.text(max_size=9) | SIZES.map("x".__mul__)
NAMES = st.text(max_size=4) | st.sampled_from(["a", "a_float64_bits", "a_float64_bits_", "n" * 130])


def texts(cells):
    return pa.array(["before", *cells], pa.large_string())[1:]


def some_rows(count, dense=2, ids=3):
    return Rows(
        np.arange(count * dense, dtype=np.float32).reshape(count, dense),
        np.arange(count * ids).reshape(count, ids) * 1000,
        np.arange(count, dtype=np.float32) / 3,
    )


@st.composite
def any_columns(draw):
    count, dtypes = draw(st.integers(1, 3)), st.sampled_from([*NUMBERS, "text"])
    dtypes = draw(st.dictionaries(NAMES, dtypes, min_size=1, max_size=6))
    values = {
        name: texts(draw(st.lists(TEXTS, min_size=count, max_size=count)))
        if dtype == "text"
        else draw(arrays(NUMBERS[dtype], count))
        for name, dtype in dtypes.items()
    }
    widths = draw(st.sampled_from([(0, 0), (0, 3), (2, 0), (13, 26)]))
    return some_rows(count, *widths), CarriedLayout(dtypes), values


def exactly(values):
    return (values.dtype, values.tobytes()) if isinstance(values, np.ndarray) else values.tolist()


@settings(max_examples=60)
@given(any_columns(), st.data())
def test_protobuf_reads_the_values_and_they_decode_back_bit_for_bit(columns, data):
    rows, layout, values = columns
    count, widths = len(rows.labels), (rows.dense.shape[1], rows.ids.shape[1])
    records, described = encode(rows, layout, values)[0].tobytes(), layout.described()
    block = RecordBlock(records, count)
    for row in range(count):
        expected = {"den_fea": rows.dense[row], "spa_fea": rows.ids[row]}
        expected["label"] = rows.labels[row : row + 1]
        for name, dtype in layout.dtypes.items():
            cell = values[name][row : row + 1]
            if dtype == "text":
                expected[name] = np.array([cell[0].as_py().encode()], object)
            else:
                with np.errstate(all="ignore"):
                    expected[name] = cell.astype("f4" if "float" in dtype else "i8")
            if dtype == "float64":
                assert described[name]["bits"] not in layout.dtypes
                expected[described[name]["bits"]] = np.array(struct.unpack("q", cell.tobytes()))
        parsed = parse_example(block.payload(row))
        assert parsed.keys() == expected.keys() == {"den_fea", "spa_fea", "label", *described}
        for name, cell in expected.items():
            np.testing.assert_array_equal(parsed[name], cell, strict=True)

    decoded = Rows.empty(count, *widths)
    carried = decode(records, decoded, layout)
    assert [*map(exactly, decoded)] == [*map(exactly, rows)]
    assert {n: exactly(v) for n, v in carried.items()} == {n: exactly(v) for n, v in values.items()}

    names, order = data.draw(st.lists(st.sampled_from([*values]))), np.arange(count)[::-1].copy()
    gathered, carried = gather([block], np.zeros(count, np.int64), order, *widths, layout, names)
    assert [*map(exactly, gathered)] == [*map(exactly, rows.take(order))]
    assert {n: exactly(v) for n, v in carried.items()} == {
        n: exactly(values[n].take(order)) for n in names
    }


@pytest.mark.parametrize(
    "read",
    [
        {},
        {"a": "int64"},
        {"a": "int64", "c": "text"},
        {"a": "float32", "b": "text"},
        {"b": "text", "a": "int64"},
        {"a": "int64", "b": "text", "c": "bool"},
    ],
)
def test_records_are_refused_by_a_reader_of_other_carried_columns(read):
    written = CarriedLayout({"a": "int64", "b": "text"})
    with pytest.raises(RecordError, match="not a Criteo example"):
        decode(
            encode(some_rows(1), written, zeros(written, 1))[0], some_rows(1), CarriedLayout(read)
        )


@pytest.mark.parametrize("values", [np.zeros(1, "i8"), np.zeros(2, "i4"), texts("ab")])
def test_values_of_another_length_or_dtype_never_reach_a_kernel(values):
    with pytest.raises(ValueError, match="2 values of int64"):
        encode(some_rows(2), CarriedLayout({"a": "int64"}), {"a": values})


def test_a_nan_equals_itself_and_any_other_change_is_found():
    ours = {"a": np.array([np.nan, 0.0, 1, 1]), "b": texts("abcd")}
    theirs = {"a": np.array([np.nan, -0.0, 1, 1]), "b": texts("abxd")}
    assert same_rows(ours, theirs, 4).tolist() == [True, False, False, True]


def test_text_that_is_not_utf_8_can_still_be_read():
    cells = pa.array([b"a\xff", "é".encode()], pa.large_binary()).view(pa.large_string())
    assert as_strings(cells) == ["a\ufffd", "é"]


@pytest.mark.slow
def test_damage_behind_a_right_crc_is_never_read_out_of_bounds(tmp_path):
    code = """
import numba, numpy as np, pyarrow as pa, struct
from shardmill.formats.carried_features import CarriedLayout
from shardmill.formats.carried_records import zeros
from shardmill.formats.click_records import Rows, decode, encode
from shardmill.formats.crc32c import masked_crc
from shardmill.formats.tfrecord import RecordError

def framed(payload):
    parts = struct.pack("<Q", len(payload)), payload
    crcs = (masked_crc_of(np.frombuffer(part, np.uint8)) for part in parts)
    return b"".join(part + struct.pack("<I", crc) for part, crc in zip(parts, crcs))

masked_crc_of = numba.njit(lambda data: masked_crc(data, 0, len(data)))
layout = CarriedLayout({"a": "text", "b": "float64", "c": "float32", "d": "int64", "e": "text"})
values = zeros(layout, 1) | {"a": pa.array(["hello"], pa.large_string()), "d": np.array([-1])}
rows = Rows(np.zeros((1, 1), "f4"), np.zeros((1, 0), "i8"), np.zeros(1, "f4"))
whole = encode(rows, layout, values)[0].tobytes()[12:-4]
decode(framed(whole), rows, layout)
refused = 0
patches = [bytes([byte]) for byte in range(256)]
patches += [b"\\xff" * 9 + b"\\x01", b"\\xff" * 8 + b"\\x7f"]  # The varints -1 and 2**63 - 1.
for at in range(len(whole)):
    for payload in [whole[:at], *(whole[:at] + p + whole[at + len(p) :] for p in patches)]:
        try:
            assert decode(framed(payload), rows, layout)["a"].nbytes < len(whole)
        except RecordError:
            refused += 1
print(refused > 100 * len(whole))
"""
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    ran = python(code, env=os.environ | checked)
    assert ran.out.strip() == "True", ran.err
