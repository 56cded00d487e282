"""TensorFlow reads the stored parts back. Neither shardmill's codec nor its log takes part."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import pyarrow.compute as pc
import tensorflow as tf
from numpy.typing import NDArray

from shardmill._spelling import option
from shardmill.features.id_columns import UNKNOWN_ID
from shardmill.formats.dense import CLIPPED_TO
from shardmill.storage.base import FileInfo, Storage
from shardmill.tasks.clicks.carried_check import carried_matches
from shardmill.tasks.clicks.chunks import Chunk
from shardmill.tasks.clicks.part import ClickConversion
from shardmill.tasks.clicks.record_features import record_features
from shardmill.tasks.clicks.rules import UNLABELLED
from shardmill.tasks.clicks.validate import ids_of, too_low
from shardmill.tasks.model.checks import Check, Row, Table, none_of
from shardmill.tasks.model.plan import Output

_BATCH_ROWS = 65536


def tensorflow_check(conversions: Iterable[ClickConversion], output: Output) -> Check:
    results = []
    for conversion in conversions:
        span, dataset = conversion.span, conversion.target.dataset
        own = (pc.field("partition") == span.partition) & (pc.field("shard") == span.shard)
        own &= (pc.field("row") >= span.start) & (pc.field("row") < span.stop)
        if files := output.manifest.filter(own).to_pylist():
            left_out = output.rejected.filter(own)["row"].to_numpy()
            problem = _first_problem(_records(dataset, files), conversion, left_out)
            url = dataset.url(files[0]["path"])
            results.append({"url": url, "problem": problem, "problems": int(bool(problem))})
    return Check(
        "tensorflow_reads_parts",
        Table.of("tensorflow", results),
        none_of("problems", "misread part(s)"),
        lambda row: f"{row['url']}: {row['problem']}.",
        f"Run again with {option('rebuild', True)}.",
    )


def _records(storage: Storage, files: list[Row]) -> Iterator[bytes]:
    for file in files:
        with _on_disk(storage, file) as path:
            for batch in tf.data.TFRecordDataset(path).batch(_BATCH_ROWS):
                yield from batch.numpy()


@contextmanager
def _on_disk(storage: Storage, file: Row) -> Iterator[str]:
    if storage.is_local:
        yield storage.url(file["path"])
        return
    with tempfile.NamedTemporaryFile() as copy:  # TensorFlow cannot open s3:// itself.
        copy.writelines(storage.read_blocks(FileInfo(file["path"], file["size"], "")))
        copy.flush()
        yield copy.name


def _parse(records: list[bytes], features: dict[str, dict[str, Any]]) -> dict[str, Any]:
    spec, empty = {}, {}
    for name, feature in features.items():
        if feature["length"]:
            spec[name] = tf.io.FixedLenFeature([feature["length"]], feature["dtype"])
        else:  # TensorFlow refuses a fixed length of 0.
            empty[name] = tf.zeros([len(records), 0], feature["dtype"])
    return {**tf.io.parse_example(tf.constant(records, tf.string), spec), **empty}


def _first_problem(
    records: Iterator[bytes], conversion: ClickConversion, left_out: NDArray[Any]
) -> str:
    features = record_features(conversion.shard.schema)
    done = 0
    try:
        for chunk in conversion.chunks():
            kept = np.setdiff1d(np.arange(len(chunk.ids)), left_out - chunk.first_row)
            batch = list(islice(records, len(kept)))
            done += len(batch)
            if len(batch) < len(kept):
                return f"TensorFlow reads only {done:,} records"
            parsed = _parse(batch, features)
            if len(wrong := kept[~_matches(parsed, chunk, kept, conversion)]):
                row = chunk.first_row + wrong[0]
                return f"TensorFlow reads other values than source row {row} has"
        return f"TensorFlow reads more than {done:,} records" if next(records, None) else ""
    except tf.errors.OpError as error:
        return f"TensorFlow cannot read it ({type(error).__name__} after {done:,} records)"


def _matches(
    parsed: Any, chunk: Chunk, kept: NDArray[Any], conversion: ClickConversion
) -> NDArray[np.bool_]:
    rules, dense = conversion.shard.rules, chunk.dense[kept]
    if (low := too_low(dense, rules)) is not None:
        dense = np.where(low, CLIPPED_TO, dense)
    expected = tf.cast(dense, tf.float32)
    if rules.dense_log:
        # In doubles: for fractions near 1, its float32 log is further off than the tolerance.
        expected = tf.cast(tf.math.log(tf.cast(expected + 3, tf.float64)), tf.float32)
    one_ulp = np.spacing(np.abs(expected.numpy())) if rules.dense_log else 0
    ids = parsed["spa_fea"].numpy()
    same = [
        np.abs(parsed["den_fea"].numpy() - expected.numpy()) <= one_ulp,
        (ids == ids_of(chunk, rules, conversion.vocabulary)[kept])
        # A key may have got its id after these rows were published.
        | ((ids == UNKNOWN_ID) & rules.leaves_keys_out),
        parsed["label"].numpy()
        == (UNLABELLED if chunk.labels is None else chunk.labels[kept, None]),
        *carried_matches(parsed, chunk, kept),
    ]
    return np.asarray(np.hstack(same).all(axis=1))
