"""Timing jobs, each run in a process of its own, and printing them side by side."""

import argparse
import multiprocessing
import os
import platform
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

CORES = os.cpu_count() or 1


class Measurement(NamedTuple):
    rows: int
    seconds: float
    cpu_seconds: float
    start_up_seconds: float
    peak_bytes: int


Results = Mapping[str, Sequence[Measurement]]


def parse_arguments(
    description: str, *, images: int, rows: int, parts: Sequence[str] = ()
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--photos", type=Path, help="real JPEGs; without them, images are skipped")
    parser.add_argument("--images", type=int, default=images)
    parser.add_argument("--rows", type=int, default=rows, help="0 skips Criteo")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scratch", type=Path, help="a folder on the disk to measure, with 40 GB")
    if parts:
        parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", NO_ALBUMENTATIONS_UPDATE="1", HF_HUB_OFFLINE="1")
    print(f"{machine()}; medians of {arguments.repeats} runs")
    return arguments


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def interleaved(cases: Mapping[str, Callable[[], Measurement]], repeats: int) -> Results:
    """So that a noisy minute falls on all alike."""
    results: dict[str, list[Measurement]] = {name: [] for name in cases}
    for _ in range(repeats):
        for name, case in cases.items():
            os.sync()
            results[name].append(case())
    return results


def timed(warm_up: Callable[[], object], work: Callable[[], int]) -> Measurement:
    """`warm_up` is the same job on a few rows: its time is the imports and loading of kernels."""
    began = time.perf_counter()
    warm_up()
    start_up = time.perf_counter() - began
    began, cpu_began = time.perf_counter(), _cpu_seconds()
    rows = work()
    seconds = time.perf_counter() - began
    return Measurement(rows, seconds, _cpu_seconds() - cpu_began, start_up, _peak_bytes())


def timed_batches(start: Callable[[], Iterable[int]]) -> Measurement:
    """Start-up is the time to the first batch, and the rate is that of the others."""
    began = time.perf_counter()
    sizes = iter(start())
    next(sizes)
    start_up, began, cpu_began = time.perf_counter() - began, time.perf_counter(), _cpu_seconds()
    rows, in_workers, ended = 0, 0, began
    for number, size in enumerate(sizes):
        rows, ended = rows + size, time.perf_counter()  # So that ending workers is not counted.
        if number == 20:
            in_workers = sum(_of_workers(lambda worker: worker.memory_full_info().uss))
    cpu = _cpu_seconds() - cpu_began
    return Measurement(rows, ended - began, cpu, start_up, _peak_bytes() + in_workers)


def _of_workers(measure: Callable[[psutil.Process], Any]) -> Iterable[Any]:
    for worker in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            yield measure(worker)


def _cpu_seconds() -> float:
    return sum(os.times()[:4]) + sum(_of_workers(lambda worker: sum(worker.cpu_times()[:4])))


def _peak_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's ru_maxrss starts from the parent's.
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    model = cpuinfo.partition("model name")[2].split("\n")[0].strip(" \t:") or platform.machine()
    return f"{CORES} cores of {model}, Python {platform.python_version()}"


def median(runs: Sequence[Measurement], field: str) -> float:
    return float(statistics.median(getattr(run, field) for run in runs))


def rate(runs: Sequence[Measurement]) -> float:
    return runs[0].rows / median(runs, "seconds")


def spread(times: Sequence[float], digits: int = 1) -> str:
    low, middle, high = (f"{pick(times):.{digits}f}" for pick in (min, statistics.median, max))
    return f"{middle} ({low} to {high})"


def print_comparison(title: str, results: Results, peers: Sequence[str] = ()) -> None:
    """Rates are also given as times that of the fastest of `peers`: by default, the first case."""
    best = max(rate(results[name]) for name in peers or list(results)[:1])
    columns = "Per second | Times | Seconds (range) | CPU seconds | Start-up seconds | Peak MB"
    print(f"\n| {title} | {columns} |\n|---{'|---:' * 6}|")
    for name, runs in results.items():
        times = rate(runs) / best
        print(
            f"| {name} | {rate(runs):,.0f} | {times:.{1 if times > 3 else 2}f} "
            f"| {spread([run.seconds for run in runs])} "
            f"| {median(runs, 'cpu_seconds'):.1f} | {median(runs, 'start_up_seconds'):.1f} "
            f"| {max(run.peak_bytes for run in runs) / 1e6:,.0f} |",
            flush=True,
        )
