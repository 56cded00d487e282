"""Each split's metadata file, as Hugging Face's imagefolder loader reads it."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.formats.arrow_types import is_list
from shardmill.store.manifest import encode_table, row_ranges

CAPTIONS_FILE = "metadata.jsonl"


def caption_files(manifest: pa.Table) -> dict[str, bytes]:
    files: dict[str, bytearray] = defaultdict(bytearray)
    for batch in manifest.select(["split", "name", "text"]).to_batches(2**16):
        for split, name, text in zip(*batch.to_pydict().values(), strict=True):
            # In ASCII, since some readers also end a line at characters such as U+2028.
            line = json.dumps({"file_name": name.removeprefix(f"{split}/"), "text": text})
            files[f"{split}/{CAPTIONS_FILE}"] += f"{line}\n".encode()
    return {name: bytes(data) for name, data in files.items()}


def column_files(
    images: pa.Table,
    columns: Sequence[str],
    class_names: Sequence[str],
    features: Mapping[str, Any],
) -> dict[str, bytes]:
    """Write these columns of the table of images as Parquet, which keeps their types."""
    table, features = images.select(columns), dict(features)
    if "caption" in columns and "text" not in columns:  # As metadata.jsonl names it.
        table = table.rename_columns({"caption": "text"})
    if "label" in columns and len({*class_names}) == len(class_names) > 0:
        label = {"_type": "ClassLabel", "names": class_names}
        is_several = is_list(table["label"].type)
        features["label"] = {"_type": "Sequence", "feature": label} if is_several else label
    described = {"huggingface": json.dumps({"info": {"features": features}})}
    files = {}
    for (split,), rows in row_ranges(images, "split").items():
        names = pc.utf8_slice_codeunits(images["name"].slice(*rows), len(split) + 1)
        own = table.slice(*rows).add_column(0, "file_name", names)
        files[f"{split}/metadata.parquet"] = encode_table(own.replace_schema_metadata(described))
    return files
