"""TensorFlow reads the stored parts back. None of shardmill's codec or transform takes part."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow.compute as pc
import tensorflow as tf
from numpy.typing import NDArray

from shardmill.store.storage import FileInfo, Storage
from shardmill.tasks.criteo.binaries import Binaries
from shardmill.tasks.kind import Output, Plan
from shardmill.tasks.quality.checks import Check, Row, Table, between

_BATCH_ROWS = 65536
_FEATURES = {
    "den_fea": tf.io.FixedLenFeature([13], tf.float32),
    "spa_fea": tf.io.FixedLenFeature([26], tf.int64),
    "label": tf.io.FixedLenFeature([1], tf.float32),
}


def tensorflow_check(plan: Plan, output: Output) -> Check:
    results = []
    for part in output.manifest.filter(pc.field("partition").isin([*plan.incoming])).to_pylist():
        own = (pc.field("partition") == part["partition"]) & (pc.field("shard") == part["shard"])
        left_out = output.rejected.filter(own)["row"]
        candidates = np.arange(part["row"], part["row"] + part["rows"] + len(left_out))
        rows = np.setdiff1d(candidates, left_out.to_numpy(), assume_unique=True)[: part["rows"]]
        with _on_disk(plan.dataset, part) as path:
            problem = _first_problem(path, plan.details(part["partition"], part["shard"]), rows)
        url = plan.dataset.url(part["path"])
        results.append({"url": url, "problem": problem, "problems": int(bool(problem))})
    return Check(
        "tensorflow_reads_parts",
        Table.of("tensorflow", results),
        between("problems", 0, 0),
        lambda row: f"{row['url']}: {row['problem']}.",
        "Run again with --rebuild.",
    )


@contextmanager
def _on_disk(storage: Storage, part: Row) -> Iterator[str]:
    if storage.is_local:
        yield storage.url(part["path"])
        return
    with tempfile.NamedTemporaryFile() as copy:  # TensorFlow cannot open s3:// itself.
        copy.writelines(storage.read_blocks(FileInfo(part["path"], part["size"], "")))
        copy.flush()
        yield copy.name


def _first_problem(path: str, binaries: Binaries, rows: NDArray[np.int64]) -> str:
    done = 0
    try:
        for records in tf.data.TFRecordDataset(path).batch(_BATCH_ROWS):
            batch = rows[done : done + len(records)]
            done += len(records)
            if len(batch) == len(records):
                wrong = batch[~_matches(tf.io.parse_example(records, _FEATURES), binaries, batch)]
                if len(wrong):
                    return f"TensorFlow reads other values than source row {wrong[0]} has"
    except tf.errors.OpError as error:
        return f"TensorFlow cannot read it ({type(error).__name__} after {done:,} records)"
    return "" if done == len(rows) else f"TensorFlow reads {done:,} records, not {len(rows):,}"


def _matches(parsed: Any, binaries: Binaries, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
    first, last = int(rows[0]), int(rows[-1])
    labels, dense, ids = (values[rows - first] for values in binaries.read(first, last + 1))
    expected = tf.cast(dense, tf.float32)
    if binaries.declared.dense_log:
        # In doubles: for fractions near 1, its float32 log is further off than the tolerance.
        expected = tf.cast(tf.math.log(tf.cast(expected + 3, tf.float64)), tf.float32)
    one_ulp = np.spacing(np.abs(expected.numpy())) if binaries.declared.dense_log else 0
    close = np.abs(parsed["den_fea"].numpy() - expected.numpy()) <= one_ulp
    same = [close, parsed["spa_fea"].numpy() == ids, parsed["label"].numpy() == labels]
    return np.asarray(np.hstack(same).all(axis=1))
