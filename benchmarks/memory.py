"""The loader's memory over one epoch of a manifest as long as ImageNet-1k's."""

import json
import tempfile
from pathlib import Path

import numpy as np
import psutil
from measure import in_new_process

import shardmill
from shardmill.cli import demo_data
from shardmill.loaders import Loader, open_dataset
from shardmill.store.manifest import decode_table, encode_table
from shardmill.store.records import sha256

IMAGES = 1_300_000


def publish_long_manifest(folder: Path) -> None:
    """600 small images, each listed many times: the loader holds the rows all the same."""
    demo_data.write_images(folder / "source")
    version = Path(shardmill.publish(folder / "source", folder / "data", prefect=False).path)

    def rewrite(path: Path, data: bytes) -> str:
        path.unlink()
        path.write_bytes(data)
        return sha256(data)

    manifest = decode_table((version / "manifest.parquet").read_bytes())
    longer = encode_table(manifest.take(np.arange(IMAGES) % 600))
    build = json.loads((version / "build.json").read_bytes())
    build["sha256"]["manifest.parquet"] = rewrite(version / "manifest.parquet", longer)
    [record] = (folder / "data/_log").iterdir()
    state = json.loads(record.read_bytes())
    build_hash = rewrite(version / "build.json", json.dumps(build).encode())
    state["versions"][0] |= {"build_sha256": build_hash, "rows": {"train": IMAGES}}
    rewrite(record, json.dumps(state).encode())


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        in_new_process(publish_long_manifest, Path(scratch))
        loader = Loader(open_dataset(f"{scratch}/data"), 250, shuffle=True)
        resident = [psutil.Process().memory_info().rss / 1e6 for _ in loader]
    print(f"\nResident MB over an epoch of {IMAGES:,} images, the most in each tenth:")
    print(*(f"{tenth.max():.0f}" for tenth in np.array_split(resident, 10)))


if __name__ == "__main__":
    main()
