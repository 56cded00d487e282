"""Loading beside its peers: python benchmarks/load.py --photos FOLDER"""

import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import data
import readers
import writers
from measure import Measurement, in_new_process, parse_arguments, print_comparison, timed

Reader = Callable[[Path], int]


def main() -> None:
    arguments = parse_arguments(__doc__, images=10_000, rows=6_000_000)
    print(f"`import shardmill.loaders`: {min(import_seconds() for _ in range(3)):.2f} s")
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        if arguments.photos:
            folder = Path(scratch, "images")
            for name, count in (("tiny", 10), ("all", arguments.images)):
                in_new_process(data.write_photos, arguments.photos, folder / name, count, 1, 100)
            cases = {
                "torch's DataLoader with albumentations": readers.torch_with_albumentations,
                "shardmill, threads": readers.shardmill_images,
                "shardmill, processes": readers.shardmill_images_in_processes,
            }
            compare(f"{arguments.images:,} augmented photos", folder, cases, arguments.repeats)
        if arguments.rows:
            folder = Path(scratch, "criteo")
            for name, count in (("tiny", 100), ("all", arguments.rows)):
                in_new_process(data.write_criteo, folder / name, count)
            cases = {
                "tf.data": readers.tf_data,
                "shardmill": readers.shardmill_criteo,
                "tf.data, shuffling runs of 32 rows": readers.tf_data_in_runs,
            }
            compare(f"{arguments.rows:,} shuffled Criteo rows", folder, cases, arguments.repeats)


def import_seconds() -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import shardmill.loaders"], check=True)
    return time.perf_counter() - began


def compare(title: str, folder: Path, cases: dict[str, Reader], repeats: int) -> None:
    for name in ("tiny", "all"):
        in_new_process(writers.shardmill_publish, folder / name, folder / f"{name}-published")
    results: dict[str, list[Measurement]] = {name: [] for name in cases}
    for _ in range(repeats):
        for name, reader in cases.items():
            results[name].append(in_new_process(run_once, reader, folder))
    print_comparison(title, results)


def run_once(reader: Reader, folder: Path) -> Measurement:
    multiprocessing.set_start_method(None, force=True)  # A trainer's default, not this process's.
    return timed(
        lambda: reader(folder / "tiny-published"), lambda: reader(folder / "all-published")
    )


if __name__ == "__main__":
    main()
