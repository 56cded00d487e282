"""How much of each hot path holds the GIL: python benchmarks/gil.py --photos FOLDER

Each job runs on one worker, so that py-spy has a core to sample from and no thread waits for
another. py-spy must be allowed to read the process: run it as root, or with ptrace_scope 0.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import data
import readers
import s3_server
from measure import in_new_process, parse_arguments
from writers import shardmill_publish

RATE = 500
SECONDS = 6


def main() -> None:
    arguments = parse_arguments(__doc__, images=5000, rows=6_000_000)
    print("\n| Job | CPU µs a row | With the GIL | Cores, on threads | Cores, with processes |")
    print("|---|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        folder, jobs = Path(scratch), {}
        photos, full, small, rows, clicks, kept = (folder / name for name in "abcdef")
        if arguments.rows:
            in_new_process(data.write_criteo, rows, arguments.rows)
            in_new_process(shardmill_publish, rows, clicks)
            jobs["Publishing Criteo"] = partial(publish, rows, folder)
            jobs["Loading Criteo"] = partial(load, readers.criteo_loader, clicks)
        if arguments.photos:
            in_new_process(data.write_photos, arguments.photos, photos, arguments.images, 5, 100)
            in_new_process(shardmill_publish, photos, full)
            shrunk = data.shrunk(arguments.photos, folder)
            in_new_process(data.write_photos, shrunk, folder / "g", arguments.images, 5, 100)
            in_new_process(shardmill_publish, folder / "g", small)
            default, remote = partial(load, readers.image_loader), f"{s3_server.ROOT}/photos"
            images = partial(default, recipe="imagenet")
            jobs |= {
                "Publishing photos": partial(publish, photos, folder),
                "Publishing photos to S3": partial(publish, photos, s3_server.ROOT),
                "Loading photos": partial(images, full),
                "Loading photos from S3": partial(images, remote),
                "Loading photos of 256 px": partial(images, small),
                "Loading from `cache_decoded`": partial(images, small, cache_decoded=kept),
                "The default recipe, photos": partial(default, full),
                "The default recipe, `cache_decoded`": partial(default, full, cache_decoded=kept),
            }
        with s3_server.s3(folder / "s3"):
            if arguments.photos:
                in_new_process(shardmill_publish, photos, remote)
            for name, job in jobs.items():
                cpu, held = in_new_process(sampled, job, folder / "samples")
                # The same work, of which less is in the first process.
                _, still_held = in_new_process(sampled_with_processes, job, folder / "samples")
                each = f"{cpu * 1e6:,.{2 if cpu < 1e-5 else 0}f}"
                cells = f"{each} | {held / cpu:.0%} | {cpu / held:.0f} | {cpu / still_held:.0f}"
                print(f"| {name} | {cells} |", flush=True)


def publish(source: Path, root: Path | str) -> int:
    rows = shardmill_publish(source, target := f"{root}/{uuid.uuid4().hex}", workers=1)
    shutil.rmtree(target, ignore_errors=True)
    return rows


def load(*arguments: Any, **options: object) -> int:
    """One more epoch of a loop that goes on, so that opening the dataset is not counted."""
    steps, batches = _loop(*arguments, **{"workers": 1} | options)
    return sum(len(labels) for _, labels in islice(batches, steps))


@cache
def _loop(make: Callable[..., Any], dataset: Path | str, **options: object) -> tuple[int, Iterator]:
    loader = make(dataset, **options)
    return len(loader), loader.repeat()


def sampled_with_processes(job: partial[int], output: Path) -> tuple[float, float]:
    """Load with `processes`, or convert as a long run on a host with many cores does."""
    if job.func is load:
        return sampled(partial(job, processes=1), output)
    from shardmill.tasks.pipeline import processes

    processes._CORES_FOR_THREADS = processes._SECONDS_ON_THREADS = 0
    return sampled(job, output)


def sampled(job: Callable[[], int], output: Path) -> tuple[float, float]:
    """For each row: seconds of CPU, and seconds with the GIL held."""
    import cv2

    cv2.setNumThreads(1)
    job()
    command = [str(Path(sys.executable).with_name("py-spy")), "record", "--gil", "--nonblocking"]
    command += ["--format", "raw", "--rate", str(RATE), "--output", str(output)]
    with subprocess.Popen([*command, "--pid", str(os.getpid())], stdout=subprocess.PIPE) as spy:
        spy.stdout.readline()
        began, cpu_began, rows = time.perf_counter(), time.process_time(), 0
        while time.perf_counter() - began < SECONDS:
            rows += job()
        cpu = time.process_time() - cpu_began
        spy.send_signal(signal.SIGINT)
        said = spy.communicate()[0].decode()
    # A sample that could not be read was most likely of Python in motion, so it counts as held.
    samples = sum(map(int, re.search(r"Samples: ([0-9]+) Errors: ([0-9]+)", said).groups()))
    return cpu / rows, samples / RATE / rows


if __name__ == "__main__":
    main()
