"""Each split's metadata.jsonl, as Hugging Face's imagefolder loader reads it."""

import json
from collections import defaultdict

import pyarrow as pa

CAPTIONS_FILE = "metadata.jsonl"


def caption_files(manifest: pa.Table) -> dict[str, bytes]:
    files: dict[str, bytearray] = defaultdict(bytearray)
    for batch in manifest.select(["split", "name", "text"]).to_batches(2**16):
        for split, name, text in zip(*batch.to_pydict().values(), strict=True):
            # In ASCII, since some readers also end a line at characters such as U+2028.
            line = json.dumps({"file_name": name.removeprefix(f"{split}/"), "text": text})
            files[f"{split}/{CAPTIONS_FILE}"] += f"{line}\n".encode()
    return {name: bytes(data) for name, data in files.items()}
