"""Publishing beside its peers: python benchmarks/publish.py --photos FOLDER"""

import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import data
import s3_server
import writers
from measure import (
    Measurement,
    Results,
    in_new_process,
    interleaved,
    parse_arguments,
    print_comparison,
    timed,
)
from writers import shardmill_publish

Case = tuple[Callable[[Path, Any], int], str]  # A writer, and the name of its source.


def main() -> None:
    parts = {"images": images, "s3": images_to_s3, "criteo": criteo}
    arguments = parse_arguments(__doc__, images=10_000, rows=20_000_000, parts=list(parts))
    for name in arguments.only:
        size = arguments.rows if name == "criteo" else arguments.photos and arguments.images
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
            if size:
                parts[name](Path(scratch), arguments.photos, size, arguments.repeats)


def write_photos(photos: Path, folder: Path, count: int) -> None:
    for name, size in {"all": count, "all-tiny": 10}.items():
        # `datasets` writes images in row groups of 100.
        in_new_process(data.write_photos, photos, folder / name, size, -(-size // 1000), 100)


def publish_for_copying(folder: Path) -> None:
    for end in ("", "-tiny"):
        in_new_process(shardmill_publish, folder / f"all{end}", folder / f"published{end}")
    for part in folder.glob(
        "published/shards/*/*"
    ):  # Publishing leaves them out of the page cache.
        part.read_bytes()


def images(folder: Path, photos: Path, count: int, repeats: int) -> None:
    write_photos(photos, folder, count)
    publish_for_copying(folder)
    cases = {
        "Decode-and-re-encode script": (writers.reencode_script, "all"),
        "`datasets`": (writers.with_datasets, "all"),
        "A bare copy of the output": (writers.bare_copy, "published"),
        "shardmill": (shardmill_publish, "all"),
        "shardmill, `--validate header`": (partial(shardmill_publish, validate="header"), "all"),
    }
    print_comparison(f"{count:,} photos", run_all(folder, cases, repeats))


def images_to_s3(folder: Path, photos: Path, count: int, repeats: int) -> None:
    write_photos(photos, folder, count := count // 2)
    cases = {
        "The script, with s3fs uploads": (writers.reencode_script_to_s3, "all"),
        "shardmill": (shardmill_publish, "all"),
    }
    with s3_server.s3(folder / "s3"):
        print_comparison(f"{count:,} photos to S3", run_all(folder, cases, repeats, s3_server.ROOT))


def criteo(folder: Path, _: Path, rows: int, repeats: int) -> None:
    for name, size in {"all": rows, "tenth": rows // 10, "few": rows // 2000}.items():
        in_new_process(data.write_criteo, folder / name, size)
        in_new_process(data.write_criteo, folder / f"{name}-tiny", 100)
    publish_for_copying(folder)
    cases = {
        "Tuned `tf.train.Example` writer": (writers.example_writer, "all"),
        "That on all cores, a tenth of the rows": (writers.example_writer_on_all_cores, "tenth"),
        f"Row-by-row script, {rows // 2000:,} rows": (writers.row_by_row_script, "few"),
        "A bare copy of the output": (writers.bare_copy, "published"),
        "shardmill": (shardmill_publish, "all"),
    }
    print_comparison(f"{rows:,} Criteo rows", run_all(folder, cases, repeats))


def run_all(folder: Path, cases: Mapping[str, Case], repeats: int, remote: str = "") -> Results:
    def run(case: Case) -> Measurement:
        (folder / "out").mkdir()
        try:
            return in_new_process(run_once, case, folder, remote)
        finally:
            shutil.rmtree(folder / "out")

    return interleaved({name: partial(run, case) for name, case in cases.items()}, repeats)


def run_once(case: Case, folder: Path, remote: str) -> Measurement:
    os.environ["XDG_CACHE_HOME"] = str(folder / "out/cache")  # So the source is hashed each time.

    def write(source: str) -> int:
        name = uuid.uuid4().hex
        return case[0](folder / source, f"{remote}/{name}" if remote else folder / "out" / name)

    return timed(partial(write, f"{case[1]}-tiny"), partial(write, case[1]))


if __name__ == "__main__":
    main()
