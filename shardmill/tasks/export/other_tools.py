"""What TensorFlow Datasets and DALI need beside exported TFRecord parts."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.csv

from shardmill.formats.tfrecord import RecordError, whole_records
from shardmill.storage.base import Append, Data
from shardmill.store import filenames
from shardmill.store.records import encode_json
from shardmill.store.versions import Version

_FEATURES = "tensorflow_datasets.core.features"
_INDEX_LINES = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ")


def tfds_documents(version: Version) -> dict[str, bytes]:
    """For `tfds.builder_from_directory`. Protobuf's JSON has 64-bit numbers as text."""
    parts = defaultdict(list)
    for part in version.table(filenames.MANIFEST, ["split", "rows", "size"]).to_pylist():
        parts[part["split"]].append(part)
    splits = [
        {
            "name": split,
            "shardLengths": [str(part["rows"]) for part in own],
            "numBytes": str(sum(part["size"] for part in own)),
            "filepathTemplate": "{SPLIT}/part-{SHARD_INDEX}.{FILEFORMAT}",
        }
        for split, own in parts.items()
    ]
    tensors = {
        name: {
            "pythonClassName": f"{_FEATURES}.tensor_feature.Tensor",
            "tensor": {
                "shape": {"dimensions": [str(feature["length"])]},
                "dtype": feature["dtype"],
                "encoding": "none",
            },
        }
        for name, feature in version.metadata["features"].items()
        if feature["length"]  # TensorFlow refuses a fixed length of 0.
    }
    info = {"name": "criteo", "version": f"{version.number}.0.0", "fileFormat": "tfrecord"}
    return {
        "dataset_info.json": encode_json(info | {"splits": splits}),
        "features.json": encode_json(
            {
                "pythonClassName": f"{_FEATURES}.features_dict.FeaturesDict",
                "featuresDict": {"features": tensors},
            }
        ),
    }


class DaliIndex:
    """Given a part's bytes in order, it appends a line for each record: its offset and size."""

    def __init__(self, append: Append) -> None:
        self._append, self._offset, self._rest = append, 0, b""

    def __call__(self, block: Data) -> None:
        data = self._rest + block
        try:
            starts = whole_records(data)
        except RecordError:
            return  # The part then fails its hash, which names it and discards this index.
        lines = pa.BufferOutputStream()
        columns = {"offset": starts[:-1] + self._offset, "size": np.diff(starts)}
        pyarrow.csv.write_csv(pa.table(columns), lines, _INDEX_LINES)
        self._append(lines.getvalue().to_pybytes())
        self._offset, self._rest = self._offset + int(starts[-1]), data[starts[-1] :]
