"""Many shards, and many days: python benchmarks/scale.py. It needs `weed` on PATH.

Each checkout runs its jobs in one process, after a first job that pays for the imports.
"""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import date, timedelta
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import s3_server
from measure import (
    Bench,
    Measurement,
    current_checkout,
    importing,
    new_process,
    run_parts,
    stopwatch,
)

import shardmill

sys.path.append(str(Path(__file__).parents[1]))
from tests.support import servers, sources
from tests.support.places import Place
from tests.support.prefect_api import Api
from tests.support.proxy import proxy_to

FIRST_DAY = date(2025, 1, 1)


def isolate(folder: Path) -> None:
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    os.environ.update(
        PREFECT_HOME=str(folder / "home"),
        PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="ERROR",
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
        DO_NOT_TRACK="1",
        XDG_CACHE_HOME=str(folder / "cache"),
    )


@contextmanager
def lasting_processes(bench: Bench) -> Iterator[Callable[..., Measurement]]:
    """Yield a function that times a job in the current checkout's process."""
    with ExitStack() as stack:
        pools = {checkout: stack.enter_context(new_process()) for checkout in bench.checkouts}
        yield lambda job: pools[current_checkout()].submit(stopwatch, job).result()


def write_shard(file: Place, seed: int, images: int) -> None:
    pictures = [sources.picture(seed * 10 + number) for number in range(10)]
    rows = [(pictures[row % 10], row % 3) for row in range(images)]
    file.write(sources.shard(rows, row_group_size=1000))


def many_shards(bench: Bench) -> None:
    isolate(folder := bench.folder)
    shards = round(1000 * bench.scale)
    for number in range(shards):
        write_shard(Place(str(folder)) / "shards" / sources.train_name(number, shards), number, 10)
    write_shard(Place(str(folder)) / "one/train.parquet", 0, 10)
    ways = {
        "No Prefect": (False, False),
        "Dask, no Prefect": (False, True),
        "One flow run": (True, False),
        "One flow run on Dask": (True, True),
    }
    clusters, recorded = {}, []
    with ExitStack() as stack:
        (folder / "prefect").mkdir()
        url = stack.enter_context(servers.prefect(folder / "prefect", os.environ))
        os.environ["PREFECT_API_URL"] = url
        for number, checkout in enumerate(bench.checkouts):
            (logs := folder / f"dask-{number}").mkdir()
            with importing(checkout):
                cluster = servers.dask_cluster(logs, [dict(os.environ)] * 2)
                clusters[checkout], _ = stack.enter_context(cluster)
        timed = stack.enter_context(lasting_processes(bench))

        def run(source: str, prefect: bool, on_dask: bool) -> Measurement:
            options = {
                "prefect": prefect,
                "dask": clusters[current_checkout()] if on_dask else None,
            }
            took = timed(partial(publish, folder / source, folder / "out", options))
            shutil.rmtree(folder / "out")
            if prefect and source == "shards":
                recorded.append(completed_tasks(Api(url)))
            return took

        for checkout in bench.checkouts:
            with importing(checkout):
                for way in ways.values():
                    run("one", *way)
        cases = {name: partial(run, "shards", *way) for name, way in ways.items()}
        bench.compare_seconds(f"{shards:,} shards of 10 small images", cases)
        print(f"\nFlow runs recorded {min(recorded):,} to {max(recorded):,} tasks as Completed.")


def publish(source: Path, dataset: Path, options: dict[str, Any]) -> None:
    shardmill.publish(source, dataset, **options)


def completed_tasks(api: Api) -> int:
    """Wait for the server to record them from its queue, so that the next run does not have to."""
    which = {
        "flow_runs": {"id": {"any_": [api.newest_run()["id"]]}},
        "task_runs": {"state": {"type": {"any_": ["COMPLETED"]}}},
    }
    last = which | {"task_runs": which["task_runs"] | {"name": {"any_": ["commit"]}}}
    deadline = time.monotonic() + 120
    while not api.post("/task_runs/count", last) and time.monotonic() < deadline:
        time.sleep(0.25)
    return int(api.post("/task_runs/count", which))


def many_days(bench: Bench) -> None:
    isolate(folder := bench.folder)
    histories = (10, max(round(365 * bench.scale), 11))
    spare_days = (bench.repeats + 1) * len(bench.checkouts)
    with ExitStack() as stack:
        stack.enter_context(s3_server.s3(folder / "s3"))
        endpoint = os.environ["AWS_ENDPOINT_URL"]
        proxy = stack.enter_context(proxy_to(endpoint))
        timed = stack.enter_context(lasting_processes(bench))

        def add_next(add: Callable[..., None], days: Iterator[int], url: str) -> Measurement:
            return timed(partial(add, url, next(days)))

        cases, on_s3 = {}, {}
        for storage, root, images in (("disk", folder, 1000), ("S3", s3_server.ROOT, 50)):
            for layout in (None, "shared", "tree"):
                source = Place(str(folder)) / f"days-{images if layout else 'criteo'}"
                write_days(source, histories[-1] + spare_days, images if layout else 0)
                what = f"{images:,} images, {layout}" if layout else "10,000 Criteo rows"
                for days in histories:
                    add = partial(add_days, source, f"{root}/{layout}-{days}", layout)
                    timed(partial(add, endpoint, 0, days - 2))
                    with importing(bench.checkouts[-1]):  # This also warms the other process.
                        timed(partial(add, endpoint, days - 1))
                    name, next_day = f"{what}, {storage}, to {days} days", count(days)
                    cases[name] = partial(add_next, add, next_day, endpoint)
                    if storage == "S3":
                        on_s3[name] = partial(add_next, add, next_day, proxy.endpoint)
        bench.compare_seconds("Adding a day", cases)

        # Requests are counted in a run of their own, since the proxy is slow.
        print("\n| Adding a day | S3 requests, by checkout |\n|---|---:|")
        for name, case in on_s3.items():
            counts = []
            for checkout in bench.checkouts:
                proxy.requests = []
                with importing(checkout):
                    case()
                counts.append(f"{len(proxy.requests):,}")
            print(f"| {name} | {' and '.join(counts)} |", flush=True)


def write_days(source: Place, days: int, images: int) -> None:
    for number in range(0 if source.exists() else days):
        day = source / str(FIRST_DAY + timedelta(number))
        if images:
            write_shard(day / "train.parquet", number, images)
        else:
            sources.write_criteo(day, number, train=10_000, test=0)


def add_days(source: str, dataset: str, layout: str | None, endpoint: str, *numbers: int) -> None:
    os.environ["AWS_ENDPOINT_URL"] = endpoint
    first, last = (FIRST_DAY + timedelta(numbers[at]) for at in (0, -1))
    result = shardmill.backfill(
        f"{source}/{{date}}", dataset, first, last, layout=layout, prefect=False
    )
    assert len(result.published) == (last - first).days + 1


if __name__ == "__main__":
    run_parts(__doc__, {"shards": many_shards, "days": many_days})
