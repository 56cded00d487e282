"""Reading what was published, with other people's code."""

import tempfile

import numpy as np
import pytest

import shardmill


def manifest(dataset, result):
    return (dataset.at(result.path) / "manifest.parquet").rows()


def metadata(dataset, result):
    return (dataset.at(result.path) / "metadata.json").json()


def images(dataset, result):
    return dataset.at(result.path).contents(".jpg", ".png")


def data_files(dataset, result):
    return {row["name"]: stored_bytes(dataset, row) for row in manifest(dataset, result)}


def stored_bytes(dataset, row):
    data, start = (dataset / row["path"]).read(), row.get("offset")
    return data if start is None else data[start : start + row["size"]]


def labelled_images(dataset, result, split="train"):
    rows = (row for row in manifest(dataset, result) if row["split"] == split)
    return [(stored_bytes(dataset, row), row["label"]) for row in rows]


def read_with_tensorflow(dataset, result, split, *, variable_length=False):
    import tensorflow as tf

    shapes = {"den_fea": (13, tf.float32), "spa_fea": (26, tf.int64), "label": (1, tf.float32)}
    features = {
        name: tf.io.VarLenFeature(kind) if variable_length else tf.io.FixedLenFeature([size], kind)
        for name, (size, kind) in shapes.items()
    }
    with tempfile.NamedTemporaryFile() as joined:
        parts = data_files(dataset, result).items()
        joined.writelines(data for name, data in parts if name.startswith(f"{split}/"))
        joined.flush()
        [records] = tf.data.TFRecordDataset(joined.name).batch(10**6)
    parsed = tf.io.parse_example(records, features)
    return {k: (tf.sparse.to_dense(v) if variable_length else v).numpy() for k, v in parsed.items()}


def assert_same_rows(parsed, rows):
    np.testing.assert_array_equal(parsed["label"][:, 0], rows["label"])
    np.testing.assert_array_equal(parsed["spa_fea"], rows["category"])
    expected = np.log(rows["dense"] + 3.0).astype(np.float32)
    np.testing.assert_array_max_ulp(parsed["den_fea"], expected, 1)


def beside(dataset, report, name):
    return dataset.at(report.removesuffix("report.html") + name)


def gate_failure(source, dataset, check, **options):
    """Publish, and return the message of a gate failure that includes `check`."""
    log_before = (dataset / "_log").names()
    with pytest.raises(shardmill.QualityError) as caught:
        shardmill.publish(source, dataset, **options)
    assert check in caught.value.checks
    assert "every_expectation_ran" not in caught.value.checks
    assert (dataset / "_log").names() == log_before
    assert check.encode() in dataset.at(caught.value.report).read()
    report = beside(dataset, caught.value.report, "quality.json").json()
    assert not report["passed"]
    assert check in [result["name"] for result in report["results"] if not result["success"]]
    return str(caught.value)


def warned(result):
    return [warning.partition(":")[0] for warning in result.warnings]
