"""Timing one function in a process of its own."""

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


def print_table(title: str, results: dict[str, list[Measurement]]) -> None:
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
