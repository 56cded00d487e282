"""Timing jobs, each run in a process of its own, and printing them side by side."""

import argparse
import multiprocessing
import os
import platform
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import psutil

CORES = os.cpu_count() or 1
THIS_CHECKOUT = Path(__file__).resolve().parents[1]


class Measurement(NamedTuple):
    rows: int
    seconds: float
    cpu_seconds: float
    start_up_seconds: float
    peak_bytes: int


Results = Mapping[str, Sequence[Measurement]]
Case = Callable[[], Measurement]


@dataclass(frozen=True)
class Bench:
    """What one part of a benchmark works with. `images` and `rows` are already scaled."""

    folder: Path
    photos: Path
    images: int
    rows: int
    scale: float
    repeats: int
    against: Path | None

    @property
    def checkouts(self) -> list[Path]:
        return [THIS_CHECKOUT, *filter(None, [self.against])]

    def compare(
        self,
        title: str,
        ours: Mapping[str, Case],
        peers: Mapping[str, Case] | None = None,
        baseline: Sequence[str] = (),
    ) -> Results:
        """Print our cases beside their peers or, with `against`, beside that checkout."""
        if self.against is None:
            results = interleaved({**(peers or {}), **ours}, self.repeats)
            print_comparison(title, results, baseline)
            return results
        cases = {
            (name, checkout): partial(_run_in, checkout, case)
            for name, case in ours.items()
            for checkout in self.checkouts
        }
        runs = interleaved(cases, self.repeats)
        here, there = ({name: runs[name, at] for name in ours} for at in self.checkouts)
        print_against(title, here, there)
        return here

    def compare_seconds(self, title: str, ours: Mapping[str, Case]) -> None:
        """Like `compare`, for jobs that have no peers and no rate."""
        if self.against:
            self.compare(title, ours)
            return
        print(f"\n| {title} | Seconds (range) |\n|---|---:|")
        for name, runs in interleaved(ours, self.repeats).items():
            print(f"| {name} | {spread([run.seconds for run in runs], 2)} |", flush=True)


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
        parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
        parser.add_argument("--against", type=_checkout, help="another checkout, instead of peers")
    arguments = parser.parse_args()
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", NO_ALBUMENTATIONS_UPDATE="1", HF_HUB_OFFLINE="1")
    print(f"{machine()}; medians of {arguments.repeats} runs")
    return arguments


def _checkout(text: str) -> Path:
    path = Path(text).resolve()
    if path == THIS_CHECKOUT or not (path / "shardmill/__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text} is not another checkout of shardmill")
    return path


def run_parts(
    description: str,
    parts: Mapping[str, Callable[[Bench], None]],
    *,
    images: int = 0,
    rows: int = 0,
) -> None:
    """Run the parts that the command line asks for, each in an empty folder."""
    given = parse_arguments(description, images=images, rows=rows, parts=list(parts))
    sizes = (
        round(given.images * given.scale) if given.photos else 0,
        round(given.rows * given.scale),
    )
    for name in given.only:
        with tempfile.TemporaryDirectory(dir=given.scratch) as scratch, importing(THIS_CHECKOUT):
            folder = Path(scratch).resolve()
            parts[name](
                Bench(folder, given.photos, *sizes, given.scale, given.repeats, given.against)
            )


@contextmanager
def importing(checkout: Path) -> Iterator[None]:
    """Make the processes that start inside this block import shardmill from `checkout`."""
    # PYTHONSAFEPATH keeps the working directory, which may be another checkout, off the path.
    with patch.dict(os.environ, PYTHONPATH=str(checkout), PYTHONSAFEPATH="1"):
        sys.path.insert(0, str(checkout))
        try:
            yield
        finally:
            sys.path.remove(str(checkout))


def current_checkout() -> Path:
    return Path(os.environ["PYTHONPATH"])


def _run_in(checkout: Path, case: Case) -> Measurement:
    with importing(checkout):
        return case()


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _check_checkout)


def _check_checkout() -> None:
    """A comparison of one checkout with itself would look like a pass."""
    found = Path(find_spec("shardmill").origin).parents[1]
    if "PYTHONSAFEPATH" in os.environ and str(found) != os.environ.get("PYTHONPATH"):
        raise RuntimeError(f"shardmill would be imported from the wrong checkout, {found}.")


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with new_process() as pool:
        return pool.submit(function, *arguments).result()


def interleaved(cases: Mapping[Any, Case], repeats: int) -> dict[Any, list[Measurement]]:
    """Run the cases in turn, forwards and then backwards, so that noise falls on all alike."""
    results: dict[Any, list[Measurement]] = {name: [] for name in cases}
    for repeat in range(repeats):
        for name in reversed(cases) if repeat % 2 else cases:
            os.sync()
            results[name].append(cases[name]())
    return results


def stopwatch(work: Callable[[], object]) -> Measurement:
    """Time a job whole, with its start-up."""
    began, cpu_began = time.perf_counter(), _cpu_seconds()
    work()
    return Measurement(1, time.perf_counter() - began, _cpu_seconds() - cpu_began, 0, 0)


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


def print_against(title: str, here: Results, there: Results) -> None:
    """Each ratio is this checkout's median over the other's, so above 1 is worse."""
    fields = ("seconds", "cpu_seconds", "start_up_seconds", "peak_bytes")
    columns = "Seconds here | In the other | Time ratio | CPU ratio | Start-up ratio | Memory ratio"
    print(f"\n| {title} | {columns} |\n|---{'|---:' * 6}|")
    for name in here:
        pair = here[name], there[name]
        cells = [spread([run.seconds for run in runs], 2) for runs in pair]
        for field in fields:
            ours, theirs = (median(runs, field) for runs in pair)
            cells.append(f"{ours / theirs:.2f}" if theirs else "-")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
