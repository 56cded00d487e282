"""Timing one function in a process of its own."""

import argparse
import multiprocessing
import os
import platform
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple


class Measurement(NamedTuple):
    rows: int
    seconds: float
    cpu_seconds: float
    start_up_seconds: float
    peak_bytes: int


def parse_arguments(description: str, *, images: int, rows: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--photos", type=Path, help="real JPEGs; without them, images are skipped")
    parser.add_argument("--images", type=int, default=images)
    parser.add_argument("--rows", type=int, default=rows, help="0 skips Criteo")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scratch", type=Path, help="a folder on the disk to measure, with 25 GB")
    arguments = parser.parse_args()
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", NO_ALBUMENTATIONS_UPDATE="1")
    print(f"{machine()}; medians of {arguments.repeats} runs")
    return arguments


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def timed(warm_up: Callable[[], object], work: Callable[[], int]) -> Measurement:
    """`warm_up` is the same job on a few rows: its time is the imports and loading of kernels."""
    began = time.perf_counter()
    warm_up()
    start_up = time.perf_counter() - began
    began, cpu_began = time.perf_counter(), sum(os.times()[:4])
    rows = work()
    seconds, cpu = time.perf_counter() - began, sum(os.times()[:4]) - cpu_began
    return Measurement(rows, seconds, cpu, start_up, _peak_bytes())


def _peak_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's ru_maxrss starts from the parent's.
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    model = cpuinfo.partition("model name")[2].split("\n")[0].strip(" \t:") or platform.machine()
    return f"{os.cpu_count()} cores of {model}, Python {platform.python_version()}"


def median(runs: Sequence[Measurement], field: str) -> float:
    return float(statistics.median(getattr(run, field) for run in runs))


def rate(runs: Sequence[Measurement]) -> float:
    return runs[0].rows / median(runs, "seconds")


def print_comparison(title: str, results: dict[str, list[Measurement]]) -> None:
    """The first case is the peer, and the second is shardmill on the same data."""
    print(f"\n| {title} | Rows/s | Seconds (range) | CPU seconds | Start-up seconds | Peak MB |")
    print("|---|---:|---:|---:|---:|---:|")
    for name, runs in results.items():
        seconds = [run.seconds for run in runs]
        print(
            f"| {name} | {rate(runs):,.0f} "
            f"| {median(runs, 'seconds'):.1f} ({min(seconds):.1f} to {max(seconds):.1f}) "
            f"| {median(runs, 'cpu_seconds'):.1f} | {median(runs, 'start_up_seconds'):.1f} "
            f"| {max(run.peak_bytes for run in runs) / 1e6:,.0f} |",
            flush=True,
        )
    peer, ours = list(results.values())[:2]
    peer_total, our_total = (
        median(runs, "seconds") + median(runs, "start_up_seconds") for runs in (peer, ours)
    )
    print(
        f"\nshardmill: {rate(ours) / rate(peer):.1f} times the peer's rows/s, "
        f"or {peer_total / our_total:.1f} times with both start-ups counted.",
        flush=True,
    )
