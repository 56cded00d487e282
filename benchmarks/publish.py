"""Publishing beside its peers: python benchmarks/publish.py --photos FOLDER"""

import os
import shutil
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import data
import s3_server
import writers
from measure import Bench, Case, Measurement, in_new_process, run_parts, timed
from writers import shardmill_publish

Job = tuple[Callable[[Path, Any], int], str]  # A writer, and the name of its source.


def write_photos(photos: Path, folder: Path, count: int) -> None:
    for name, size in {"all": count, "all-tiny": 10}.items():
        # `datasets` writes images in row groups of 100.
        in_new_process(data.write_photos, photos, folder / name, size, -(-size // 1000), 100)


def publish_for_copying(bench: Bench) -> None:
    if bench.against:
        return
    for end in ("", "-tiny"):
        source, dataset = bench.folder / f"all{end}", bench.folder / f"published{end}"
        in_new_process(shardmill_publish, source, dataset)
        data.read_into_page_cache(dataset)


def images(bench: Bench) -> None:
    if not bench.images:
        return
    write_photos(bench.photos, bench.folder, bench.images)
    publish_for_copying(bench)
    peers = {
        "Decode-and-re-encode script": (writers.reencode_script, "all"),
        "`datasets`": (writers.with_datasets, "all"),
        "A bare copy of the output": (writers.bare_copy, "published"),
    }
    ours = {
        "shardmill": (shardmill_publish, "all"),
        "shardmill, `--validate header`": (partial(shardmill_publish, validate="header"), "all"),
    }
    bench.compare(f"{bench.images:,} photos", cases(bench, ours), cases(bench, peers))


def images_to_s3(bench: Bench) -> None:
    if not (count := bench.images // 2):
        return
    write_photos(bench.photos, bench.folder, count)
    peers = {"The script, with s3fs uploads": (writers.reencode_script_to_s3, "all")}
    ours = {"shardmill": (shardmill_publish, "all")}
    with s3_server.s3(bench.folder / "s3"):
        title, root = f"{count:,} photos to S3", s3_server.ROOT
        bench.compare(title, cases(bench, ours, root), cases(bench, peers, root))


def criteo(bench: Bench) -> None:
    if not (rows := bench.rows):
        return
    sizes = {"all": rows} | ({} if bench.against else {"tenth": rows // 10, "few": rows // 2000})
    for name, size in sizes.items():
        in_new_process(data.write_criteo, bench.folder / name, size)
        in_new_process(data.write_criteo, bench.folder / f"{name}-tiny", 100)
    publish_for_copying(bench)
    peers = {
        "Tuned `tf.train.Example` writer": (writers.example_writer, "all"),
        "The tuned writer on all cores, a tenth of the rows": (
            writers.example_writer_on_all_cores,
            "tenth",
        ),
        f"Row-by-row script, {rows // 2000:,} rows": (writers.row_by_row_script, "few"),
        "A bare copy of the output": (writers.bare_copy, "published"),
    }
    ours = {"shardmill": (shardmill_publish, "all")}
    bench.compare(f"{rows:,} Criteo rows", cases(bench, ours), cases(bench, peers))


def cases(bench: Bench, jobs: Mapping[str, Job], remote: str = "") -> dict[str, Case]:
    def run(job: Job) -> Measurement:
        (bench.folder / "out").mkdir()
        try:
            return in_new_process(run_once, job, bench.folder, remote)
        finally:
            shutil.rmtree(bench.folder / "out")

    return {name: partial(run, job) for name, job in jobs.items()}


def run_once(job: Job, folder: Path, remote: str) -> Measurement:
    os.environ["XDG_CACHE_HOME"] = str(folder / "out/cache")  # So the source is hashed each time.

    def write(source: str) -> int:
        name = uuid.uuid4().hex
        return job[0](folder / source, f"{remote}/{name}" if remote else folder / "out" / name)

    return timed(partial(write, f"{job[1]}-tiny"), partial(write, job[1]))


if __name__ == "__main__":
    parts = {"images": images, "s3": images_to_s3, "criteo": criteo}
    run_parts(__doc__, parts, images=10_000, rows=20_000_000)
