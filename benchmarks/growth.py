"""Ten times the data, one more day, and start-up: python benchmarks/growth.py --photos FOLDER"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from datetime import date, timedelta
from functools import partial
from itertools import count
from pathlib import Path

import data
import publish
from measure import (
    Bench,
    Measurement,
    importing,
    in_new_process,
    median,
    run_parts,
    stopwatch,
    timed,
)
from writers import shardmill_publish

DAYS = 24


def write_photos(photos: Path, folder: Path, size: int) -> None:
    data.write_photos(photos, folder, size, -(-size // 1000), 100)


def tenfold_photos(bench: Bench) -> None:
    if bench.images:
        tenfold(bench, "photos", partial(write_photos, bench.photos), bench.images)


def tenfold_criteo(bench: Bench) -> None:
    if bench.rows:
        tenfold(bench, "Criteo rows", data.write_criteo, bench.rows)


def tenfold(bench: Bench, what: str, write: Callable[[Path, int], None], size: int) -> None:
    for name, rows in {"once": size, "once-tiny": 10, "ten": 10 * size, "ten-tiny": 10}.items():
        in_new_process(write, bench.folder / name, rows)
    jobs = {f"{size:,}": (shardmill_publish, "once"), f"{10 * size:,}": (shardmill_publish, "ten")}
    small, large = bench.compare(f"Publishing {what}", publish.cases(bench, jobs)).values()
    seconds, memory = (median(large, key) / median(small, key) for key in ("seconds", "peak_bytes"))
    print(f"\n{seconds:.1f} times the time, and {memory:.2f} times the memory.")


def one_more_day(bench: Bench) -> None:
    """The days differ in one label, so that none is reused, and share their other files."""
    if not bench.rows:
        return
    folder, added_days = bench.folder, bench.repeats * len(bench.checkouts)
    in_new_process(data.write_criteo, folder / "model", bench.rows)
    in_new_process(data.write_criteo, folder / "tiny", 100)
    days = [date(2026, 1, 1) + timedelta(number) for number in range(DAYS + added_days)]
    for number, day in enumerate(days):
        shutil.copytree(folder / "model", folder / str(day), copy_function=os.link)
        labels = bytearray((path := folder / f"{day}/train/label.bin").read_bytes())
        labels[4 * number] ^= 1
        path.unlink()
        path.write_bytes(labels)
    in_new_process(backfill, folder, days[0], days[DAYS - 1])
    alone, added, runs = iter(days[DAYS:]), iter(days[DAYS:]), count()
    cases = {
        "Alone": lambda: in_new_process(add_day, folder, next(alone), f"alone-{next(runs)}"),
        f"Added to {DAYS} days": lambda: in_new_process(add_day, folder, next(added), "all"),
    }
    bench.compare(f"A day of {bench.rows:,} Criteo rows", cases)


def backfill(folder: Path, first: date, last: date) -> None:
    import shardmill

    shardmill.backfill(f"{folder}/{{date}}", folder / "all", first, last, prefect=False)


def add_day(folder: Path, day: date, dataset: str) -> object:
    with tempfile.TemporaryDirectory(dir=folder) as own:
        os.environ["XDG_CACHE_HOME"] = own  # So the source is hashed each time.
        rows = (folder / f"{day}/train/label.bin").stat().st_size // 4
        add = partial(shardmill_publish, folder / str(day), folder / dataset, partition=str(day))
        return timed(
            partial(shardmill_publish, folder / "tiny", f"{own}/tiny"), lambda: add() and rows
        )


def start_up(bench: Bench) -> None:
    from shardmill.cli import demo_data

    folder, runs = bench.folder, count()
    demo_data.write_images(folder / "800 small images")
    demo_data.write_criteo(folder / "110,000 Criteo rows")
    program = Path(sys.executable).with_name("shardmill")

    def shell(*command: object, **more: str) -> Measurement:
        kept = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        words = [*map(str, command)]
        return stopwatch(
            partial(subprocess.run, words, check=True, capture_output=True, env=kept | more)
        )

    def run(source: str, dataset: str = "", **more: str) -> Measurement:
        target = folder / (dataset or f"new-{next(runs)}")
        return shell(program, "publish", folder / source, target, "--no-prefect", **more)

    warm = {
        "`shardmill --help`": partial(shell, program, "--help"),
        "`import shardmill.loaders`": partial(
            shell, sys.executable, "-c", "import shardmill.loaders"
        ),
    }
    cold = {}
    for source in ("800 small images", "110,000 Criteo rows"):
        warm[f"Publishing {source}"] = partial(run, source)
        warm[f"{source}, with nothing to do"] = partial(run, source, f"same-{source}")
        cold[f"{source}, compiling the kernels first"] = lambda source=source: run(
            source, NUMBA_CACHE_DIR=str(folder / f"kernels-{next(runs)}")
        )
    for checkout in bench.checkouts:  # An untimed round fills the caches.
        with importing(checkout):
            for case in warm.values():
                case()
    bench.compare_seconds("From the shell", warm | cold)


if __name__ == "__main__":
    parts = {
        "start-up": start_up,
        "tenfold-photos": tenfold_photos,
        "tenfold-criteo": tenfold_criteo,
        "day": one_more_day,
    }
    run_parts(__doc__, parts, images=5000, rows=4_000_000)
