"""Publishing beside its peers: python benchmarks/publish.py --photos FOLDER"""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import data
import writers
from measure import Measurement, in_new_process, parse_arguments, print_comparison, timed

Writer = Callable[[Path, Path], int]


def main() -> None:
    arguments = parse_arguments(__doc__, images=10_000, rows=20_000_000)
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        if arguments.photos:
            images(Path(scratch, "images"), arguments.photos, arguments.images, arguments.repeats)
        if arguments.rows:
            criteo(Path(scratch, "criteo"), arguments.rows, arguments.repeats)


def images(folder: Path, photos: Path, count: int, repeats: int) -> None:
    # `datasets` writes images in row groups of 100.
    for name, layout in {
        "tiny": (10, 1, 100),
        "shards": (count, 10, 100),
        "one shard": (count, 1, 100),
        "one group": (count, 1, count),
    }.items():
        in_new_process(data.write_photos, photos, folder / name, *layout)
    cases = {
        "Decode-and-re-encode script": (writers.reencode_script, "shards"),
        "shardmill, 10 shards": (writers.shardmill_publish, "shards"),
        "shardmill, 1 shard": (writers.shardmill_publish, "one shard"),
        "shardmill, 1 row group": (writers.shardmill_publish, "one group"),
    }
    compare(f"{count:,} photos", folder, cases, repeats)


def criteo(folder: Path, rows: int, repeats: int) -> None:
    for name, size in {"tiny": 100, "all": rows, "quarter": rows // 4}.items():
        in_new_process(data.write_criteo, folder / name, size)
    cases = {
        "Tuned `tf.train.Example` writer": (writers.example_writer, "all"),
        "shardmill": (writers.shardmill_publish, "all"),
        "shardmill, a quarter of the rows": (writers.shardmill_publish, "quarter"),
    }
    compare(f"{rows:,} Criteo rows", folder, cases, repeats)


def compare(title: str, folder: Path, cases: dict[str, tuple[Writer, str]], repeats: int) -> None:
    results: dict[str, list[Measurement]] = {name: [] for name in cases}
    for _ in range(repeats):  # Interleaved, so that a noisy minute falls on all alike.
        for name, (writer, source) in cases.items():
            (folder / "out").mkdir()
            os.sync()
            results[name].append(in_new_process(run_once, writer, folder, source))
            shutil.rmtree(folder / "out")
    shutil.rmtree(folder)

    print_comparison(title, results)


def run_once(writer: Writer, folder: Path, source: str) -> Measurement:
    os.environ["XDG_CACHE_HOME"] = str(folder / "out/cache")  # So the source is hashed each time.
    return timed(
        lambda: writer(folder / "tiny", folder / "out/tiny"),
        lambda: writer(folder / source, folder / "out/result"),
    )


if __name__ == "__main__":
    main()
