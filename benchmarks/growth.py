"""Ten times the data, one more day, and start-up: python benchmarks/growth.py --photos FOLDER"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import date, timedelta
from functools import partial
from itertools import count
from pathlib import Path

import data
import publish
from measure import (
    in_new_process,
    interleaved,
    median,
    parse_arguments,
    print_comparison,
    spread,
    timed,
)
from writers import shardmill_publish

DAYS = 24


def main() -> None:
    parts = ["start-up", "tenfold", "day"]
    arguments = parse_arguments(__doc__, images=5000, rows=4_000_000, parts=parts)
    photos, rows, repeats = arguments.photos, arguments.rows, arguments.repeats
    jobs = {
        "start-up": [partial(start_up, repeats)],
        "tenfold": [
            *[partial(tenfold, "photos", partial(write_photos, photos), arguments.images, repeats)]
            * bool(photos),
            *[partial(tenfold, "Criteo rows", data.write_criteo, rows, repeats)] * bool(rows),
        ],
        "day": [partial(one_more_day, rows, repeats)] * bool(rows),
    }
    for job in (job for name in arguments.only for job in jobs[name]):
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
            job(Path(scratch))


def write_photos(photos: Path, folder: Path, size: int) -> None:
    data.write_photos(photos, folder, size, -(-size // 1000), 100)


def tenfold(what: str, write: partial, size: int, repeats: int, folder: Path) -> None:
    for name, rows in {"once": size, "once-tiny": 10, "ten": 10 * size, "ten-tiny": 10}.items():
        in_new_process(write, folder / name, rows)
    cases = {f"{size:,}": (shardmill_publish, "once"), f"{10 * size:,}": (shardmill_publish, "ten")}
    results = publish.run_all(folder, cases, repeats)
    print_comparison(f"Publishing {what}", results)
    small, large = results.values()
    seconds, memory = (median(large, key) / median(small, key) for key in ("seconds", "peak_bytes"))
    print(f"\n{seconds:.1f} times the time, and {memory:.2f} times the memory.")


def one_more_day(rows: int, repeats: int, folder: Path) -> None:
    """The days differ in one label, so that none is reused, and share their other files."""
    in_new_process(data.write_criteo, folder / "model", rows)
    in_new_process(data.write_criteo, folder / "tiny", 100)
    days = [date(2026, 1, 1) + timedelta(number) for number in range(DAYS + repeats)]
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
    print_comparison(f"A day of {rows:,} Criteo rows", interleaved(cases, repeats))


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


def start_up(repeats: int, folder: Path) -> None:
    from shardmill.cli import demo_data

    demo_data.write_images(folder / "800 small images")
    demo_data.write_criteo(folder / "110,000 Criteo rows")
    program, runs = str(Path(sys.executable).with_name("shardmill")), count()
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}

    def seconds(*command: object, **more: str) -> float:
        began = time.perf_counter()
        subprocess.run(
            [*map(str, command)], check=True, capture_output=True, env=environment | more
        )
        return time.perf_counter() - began

    def run(source: str, dataset: str = "", **more: str) -> float:
        target = folder / (dataset or f"new-{next(runs)}")
        return seconds(program, "publish", folder / source, target, "--no-prefect", **more)

    cases = {
        "`shardmill --help`": partial(seconds, program, "--help"),
        "`import shardmill.loaders`": partial(
            seconds, sys.executable, "-c", "import shardmill.loaders"
        ),
    }
    for source in ("800 small images", "110,000 Criteo rows"):
        cases[f"Publishing {source}"] = partial(run, source)
        cases[f"{source}, with nothing to do"] = partial(run, source, f"same-{source}")
        cases[f"{source}, compiling the kernels first"] = lambda source=source: run(
            source, NUMBA_CACHE_DIR=str(folder / f"kernels-{next(runs)}")
        )
    print("\n| From the shell | Seconds (range) |\n|---|---:|")
    for name, case in cases.items():
        times = [case() for _ in range(repeats + ("compiling" not in name))][-repeats:]
        print(f"| {name} | {spread(times, 2)} |", flush=True)


if __name__ == "__main__":
    main()
