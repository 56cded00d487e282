"""Many shards, and many days: python benchmarks/scale.py. It needs `weed` on PATH."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from measure import machine, spread

import shardmill

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support import servers, sources
from tests.support.places import Place
from tests.support.prefect_api import Api
from tests.support.proxy import proxy_to

REPEATS = 3
FIRST_DAY = date(2025, 1, 1)


def main() -> None:
    print(f"{machine()}; medians of {REPEATS} runs, after one that pays for the imports")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in [name for name in os.environ if name.startswith(("AWS_", "PREFECT_"))]:
            del os.environ[name]
        os.environ.update(
            AWS_ACCESS_KEY_ID="benchmark",
            AWS_SECRET_ACCESS_KEY="benchmark",
            AWS_EC2_METADATA_DISABLED="true",
            PREFECT_HOME=str(folder / "home"),
            PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="ERROR",
            PREFECT_SERVER_ANALYTICS_ENABLED="false",
            DO_NOT_TRACK="1",
            XDG_CACHE_HOME=str(folder / "cache"),
        )
        for name in ("prefect", "dask", "s3"):
            (folder / name).mkdir()
        if "days" not in sys.argv:
            many_shards(folder)
        if "shards" not in sys.argv:
            many_days(folder)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def write_shard(file: Place, seed: int, images: int) -> None:
    pictures = [sources.picture(seed * 10 + number) for number in range(10)]
    rows = [(pictures[row % 10], row % 3) for row in range(images)]
    file.write(sources.shard(rows, row_group_size=1000))


def many_shards(folder: Path) -> None:
    for number in range(1000):
        write_shard(Place(str(folder)) / "shards" / sources.train_name(number, 1000), number, 10)
    write_shard(Place(str(folder)) / "one/train.parquet", 0, 10)
    print(
        "\n| 1,000 shards of 10 small images | Seconds (range) | Tasks recorded |\n|---|---:|---:|"
    )
    with (
        servers.prefect(folder / "prefect", os.environ) as url,
        servers.dask_cluster(folder / "dask", [dict(os.environ)] * 2) as (cluster, _),
    ):
        os.environ["PREFECT_API_URL"] = url
        for name, options in {
            "No Prefect": {"prefect": False},
            "Dask, no Prefect": {"prefect": False, "dask": cluster},
            "One flow run": {"prefect": True},
            "One flow run on Dask": {"prefect": True, "dask": cluster},
        }.items():
            times, recorded = [], "-"
            for source in ["one", *["shards"] * REPEATS]:
                run = partial(shardmill.publish, folder / source, folder / "out", **options)
                times.append(seconds(run))
                shutil.rmtree(folder / "out")
                if options["prefect"] and source == "shards":
                    recorded = f"{completed_tasks(Api(url), 1003):,}"
            print(f"| {name} | {spread(times[1:])} | {recorded} |", flush=True)
        time.sleep(5)  # For Prefect to send its last log lines.


def completed_tasks(api: Api, expected: int) -> int:
    """The server records them from a queue, which the next run must not have to wait for."""
    which = {
        "flow_runs": {"id": {"any_": [api.newest_run()["id"]]}},
        "task_runs": {"state": {"type": {"any_": ["COMPLETED"]}}},
    }
    deadline = time.monotonic() + 120
    while (found := api.post("/task_runs/count", which)) < expected and time.monotonic() < deadline:
        time.sleep(1)
    return int(found)


def many_days(folder: Path) -> None:
    print("\n| Adding a day | To 10 days, seconds | To 365 days | Requests at 10 | At 365 |")
    print("|---|---:|---:|---:|---:|")
    with servers.s3(folder / "s3") as s3, proxy_to(s3.endpoint) as proxy:
        for storage, root, images in (("disk", folder, 1000), ("S3", f"s3://{servers.BUCKET}", 50)):
            for layout in (None, "shared", "tree"):
                source = Place(str(folder)) / f"days-{images if layout else 'criteo'}"
                write_days(source, images if layout else 0)
                times, requests = [], []
                for days in (10, 365):
                    dataset = f"{root}/{layout}-{days}"
                    add = partial(add_days, source, dataset, layout)
                    os.environ["AWS_ENDPOINT_URL"] = s3.endpoint
                    add(0, days - 1)
                    times.append(spread([seconds(partial(add, days + n)) for n in range(REPEATS)]))
                    # Counted in a run of its own, since the proxy is slow.
                    os.environ["AWS_ENDPOINT_URL"], proxy.requests = proxy.endpoint, []
                    if storage == "S3":
                        add(days + REPEATS)
                    requests.append(f"{len(proxy.requests):,}" if proxy.requests else "-")
                what = f"{images:,} images, {layout}" if layout else "10,000 Criteo rows"
                print(f"| {what}, {storage} | {' | '.join(times + requests)} |", flush=True)


def write_days(source: Place, images: int) -> None:
    for number in range(0 if source.exists() else 366 + REPEATS):
        day = source / str(FIRST_DAY + timedelta(number))
        if images:
            write_shard(day / "train.parquet", number, images)
        else:
            sources.write_criteo(day, number, train=10_000, test=0)


def add_days(source: str, dataset: str, layout: str | None, *numbers: int) -> None:
    first, last = (FIRST_DAY + timedelta(numbers[at]) for at in (0, -1))
    result = shardmill.backfill(
        f"{source}/{{date}}", dataset, first, last, layout=layout, prefect=False
    )
    assert len(result.published) == (last - first).days + 1


if __name__ == "__main__":
    main()
