import os
import struct
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from shardmill.formats.click_records import Rows, decode, encode, gather
from shardmill.formats.dense import dense_features
from shardmill.formats.tfrecord import RecordBlock, RecordError
from tests.support.commands import python

EDGES = [sign * 2**bits + step for bits in range(63) for sign in (1, -1) for step in (-1, 0)]
IDS = st.integers(-(2**63), 2**63 - 1) | st.sampled_from([*EDGES, 2**63 - 1, -(2**63)])
FLOATS = st.floats(width=32, allow_nan=False)


@st.composite
def any_rows(draw):
    count, columns = draw(st.integers(1, 4)), draw(st.sampled_from([26, 26, 26, 1, 214, 2000]))
    return Rows(
        draw(arrays(np.float32, (count, 13), elements=FLOATS)),
        draw(arrays(np.int64, (count, columns), elements=IDS)),
        draw(arrays(np.float32, count, elements=FLOATS)),
    )


def some_rows(count=300, dense_columns=13, id_columns=26):
    random, shape = np.random.default_rng(0), (count, id_columns)
    ids = random.integers(-(2**63), 2**63, shape) >> random.integers(0, 64, shape)
    dense = random.random((count, dense_columns), np.float32)
    return Rows(dense, ids, random.random(count, np.float32))


def tensorflow_file(rows, path, names=("den_fea", "spa_fea", "label")):
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path)) as writer:
        for dense, ids, label in zip(*rows, strict=True):
            feature = {
                names[0]: tf.train.Feature(float_list={"value": dense.tolist()}),
                names[1]: tf.train.Feature(int64_list={"value": ids.tolist()}),
                names[2]: tf.train.Feature(float_list={"value": [float(label)]}),
            }
            example = tf.train.Example(features=tf.train.Features(feature=feature))
            writer.write(example.SerializeToString(deterministic=True))
    return path.read_bytes()


@pytest.mark.slow
@given(rows=any_rows())
def test_records_are_byte_equal_to_protobufs_and_decode_back(rows, tmp_path_factory):
    expected = tensorflow_file(rows, tmp_path_factory.getbasetemp() / "expected.tfrecord")
    assert encode(rows)[0].tobytes() == expected

    decoded = Rows.empty(*rows.dense.shape, rows.ids.shape[1])
    decode(expected, decoded)
    assert [a.tobytes() for a in decoded] == [a.tobytes() for a in rows]


# A length takes a second byte at 128 and a third at 16,384. These widths carry each of the nested
# lengths across both limits, since a float takes four bytes and a small id takes one.
DENSE_WIDTHS = [*range(40), *range(4080, 4100)]
ID_WIDTHS = [*range(132), *range(16_270, 16_390)]


@pytest.mark.slow
def test_any_number_of_columns_is_byte_equal_to_protobufs_and_decodes_back(tmp_path):
    shapes = [(dense, ids) for dense in DENSE_WIDTHS for ids in (0, 1, 26)]
    shapes += [(dense, ids) for dense in (0, 13) for ids in ID_WIDTHS]
    for shape in shapes:
        rows = some_rows(2, *shape)
        rows.ids[0] &= 0x7F
        expected = tensorflow_file(rows, tmp_path / "expected")
        assert encode(rows)[0].tobytes() == expected, shape

        decoded = Rows.empty(2, *shape)
        decode(expected, decoded)
        block, first = RecordBlock(expected, 2), np.zeros(2, np.int64)
        gathered, _ = gather([block], first, np.arange(2), *shape)
        for read in (decoded, gathered):
            assert [a.tobytes() for a in read] == [a.tobytes() for a in rows], shape


def test_records_are_refused_by_a_reader_of_any_other_shape():
    shapes = [(dense, ids) for dense in (0, 1, 12, 13, 14, 40) for ids in (0, 1, 26)]
    for written, read in permutations(shapes, 2):
        with pytest.raises(RecordError, match="not a Criteo example"):
            decode(encode(some_rows(1, *written))[0], Rows.empty(1, *read))


@pytest.mark.slow
def test_the_portable_build_writes_tensorflows_bytes_and_the_same_logs(tmp_path):
    rows = some_rows()
    np.savez(tmp_path / "rows.npz", *rows)
    code = """
import sys, numpy as np
from shardmill.formats import crc32c, dense
from shardmill.formats import click_records as records
rows = records.Rows(*np.load("rows.npz").values())
data = records.encode(rows)[0]
records.decode(data, records.Rows.empty(len(rows.ids), 13, 26))
data.tofile("portable")
dense.dense_features(np.arange(-2, 2**31, 9973), log=True).tofile("logs")
print(crc32c.uses_cpu_instruction())
"""
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    ran = python(code, cwd=tmp_path, env=os.environ | generic | {"NUMBA_BOUNDSCHECK": "1"})
    assert ran.out.strip() == "False", ran.err
    assert (tmp_path / "portable").read_bytes() == tensorflow_file(rows, tmp_path / "expected")
    here = dense_features(np.arange(-2, 2**31, 9973), log=True)
    assert (tmp_path / "logs").read_bytes() == here.tobytes()


def test_the_cpus_crc_instruction_is_used_where_there_is_one():
    from llvmlite.binding import get_host_cpu_features

    from shardmill.formats.crc32c import uses_cpu_instruction

    features = get_host_cpu_features()
    assert uses_cpu_instruction() == bool(features.get("sse4.2") or features.get("crc"))


def test_starts_are_where_the_records_begin():
    data, starts = encode(some_rows(20))
    at = 0
    for start in starts:
        assert start == at
        at += 16 + struct.unpack_from("<Q", data, at)[0]
    assert at == len(data)


def test_every_flipped_bit_and_every_cut_is_noticed():
    data, starts = encode(some_rows(2))
    for bit in range(8 * len(data)):
        damaged = data.copy()
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(RecordError) as caught:
            decode(damaged, Rows.empty(2, 13, 26))
        assert caught.value.index == (bit // 8 >= starts[1])
    for size in range(len(data)):
        with pytest.raises(RecordError, match="cut short"):
            decode(data[:size], Rows.empty(2, 13, 26))
    with pytest.raises(RecordError, match="followed by"):
        decode(data, Rows.empty(1, 13, 26))


@pytest.mark.slow
@pytest.mark.parametrize(
    "names", [("den_fex", "spa_fea", "label"), ("den_fea", "spa_feb", "label")]
)
def test_another_kind_of_example_is_refused(names, tmp_path):
    with pytest.raises(RecordError, match="not a Criteo example"):
        decode(tensorflow_file(some_rows(1), tmp_path / "other", names), Rows.empty(1, 13, 26))


@pytest.mark.parametrize("columns", [25, 27])
def test_a_record_with_another_number_of_ids_is_refused(columns):
    with pytest.raises(RecordError, match="not a Criteo example"):
        decode(encode(some_rows(1))[0], Rows.empty(1, 13, columns))


@pytest.mark.slow
def test_the_dense_transform_is_within_one_ulp_of_tensorflows():
    import tensorflow as tf

    large = np.random.default_rng(0).integers(0, 2**31, 10**6)
    raw = np.concatenate([np.arange(-2, 2**20), large]).astype(np.int32)
    expected = tf.math.log(tf.cast(raw, tf.float32) + 3).numpy()
    np.testing.assert_array_max_ulp(dense_features(raw, log=True), expected, 1)


def test_the_dense_transform_of_fractions_is_the_rounded_double_log():
    # Not against TensorFlow, whose float32 log is itself up to 3 ULP off for x + 3 near 1.
    raw = (np.exp(np.random.default_rng(0).uniform(-10, 80, 10**6)) - 2.999).astype(np.float32)
    expected = np.log((raw + np.float32(3)).astype(np.float64)).astype(np.float32)
    np.testing.assert_array_max_ulp(dense_features(raw, log=True), expected, 1)


def test_the_dense_transform_is_not_finite_where_the_log_is_not():
    raw = np.array([-3, -4, np.inf, -np.inf, np.nan, -2], np.float32)
    assert np.isfinite(dense_features(raw, log=True)).tolist() == [False] * 5 + [True]
