"""Against a real Dask cluster of two worker processes."""

import os
import pickle
import threading

import pytest

import shardmill
from shardmill import ShardmillError, SourceError, UsageError, publish
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.pipeline.reuse import run_job
from tests.support import servers
from tests.support.commands import cli
from tests.support.logs import HEADER, write_logs
from tests.support.prefect_api import eventually
from tests.support.proxy import proxy_to
from tests.support.reading import data_files, manifest
from tests.support.sources import image_rows, picture, shard, write_criteo, write_images

pytestmark = pytest.mark.slow

SCHEMA = {"label": "label", "header": HEADER, "categorical": HEADER[14:], "columns": ["I1"]}


@pytest.fixture(scope="module")
def cluster(s3_server, tmp_path_factory):
    environment = os.environ | {"AWS_ENDPOINT_URL": s3_server.endpoint}
    with servers.dask_cluster(tmp_path_factory.mktemp("dask"), [environment] * 2) as (address, _):
        yield address


@pytest.fixture(params=["direct", "prefect"])
def on_cluster(request):
    """`publish`, with or without Prefect."""
    if request.param == "direct":
        return lambda *locations, **options: publish(*locations, prefect=False, **options)
    flow = request.getfixturevalue("flows").publish_flow
    return lambda *locations, **options: flow(*map(str, locations), **options)


def same_output(one, other):
    files = [
        (data_files(*run), [row | {"path": ""} for row in manifest(*run)]) for run in (one, other)
    ]
    return files[0] == files[1]


@pytest.mark.parametrize(("kind", "engine"), [("criteo", "prefect"), ("images", "direct")])
def test_a_worker_killed_in_the_middle_of_a_part_changes_no_byte(
    server, flows, s3, s3_server, disk, tmp_path_factory, small_parts, conversions, kind, engine
):
    if kind == "criteo":
        write_criteo(s3 / "source", train=18_000)
    else:
        write_images(s3 / "source", shards=6)
    local = publish(s3 / "source", disk, prefect=False)
    conversions.clear()

    with proxy_to(s3_server.endpoint) as doomed:
        environments = [os.environ | {"AWS_ENDPOINT_URL": doomed.endpoint}, dict(os.environ)]
        with servers.dask_cluster(tmp_path_factory.mktemp("dask"), environments) as (
            address,
            workers,
        ):

            def die_before_the_first_receipt(request):
                if request.is_write and "/_work/parts/" in request.path:
                    workers[0].kill()
                    return "reset"
                return None

            doomed.fault = die_before_the_first_receipt
            result = publish(s3 / "source", s3 / "data", dask=address, prefect=engine == "prefect")
            assert (workers[0].poll(), workers[1].poll()) == (-9, None)
    assert (conversions, result.converted) == ([], local.converted)
    assert same_output((s3 / "data", result), (disk, local))
    if engine == "prefect":
        tasks = server.tasks(server.newest_run(), 16)
        assert tasks["convert train rows 0-1499"]["state_type"] == "COMPLETED"


def test_a_shared_disk_a_backfill_and_copies_run_on_the_cluster(
    cluster, on_cluster, disk, conversions
):
    for day in (1, 2, 3):
        write_images(disk / f"2026-01-0{day}", day, shards=1)
        local = publish(
            disk / f"2026-01-0{day}", disk / "local", partition=f"2026-01-0{day}", prefect=False
        )
    conversions.clear()
    shardmill.backfill(disk / "{date}", disk / "data", "2026-01-01", "2026-01-02", dask=cluster)
    result = on_cluster(disk / "2026-01-03", disk / "data", partition="2026-01-03", dask=cluster)
    assert conversions == []
    assert same_output((disk / "data", result), (disk / "local", local))
    assert (disk / "data/_work/clusters").names() == []


def test_small_shards_travel_in_groups_and_change_no_byte(server, flows, cluster, disk):
    write_images(disk / "source", shards=60)
    local = publish(disk / "source", disk / "local", prefect=False)
    result = flows.publish_flow(f"{disk}/source", f"{disk}/data", dask=cluster)
    assert same_output((disk / "data", result), (disk / "local", local))
    assert result.converted == local.converted
    run = server.newest_run()
    eventually(lambda: any(name.endswith(" more") for name in server.tasks(run, 4)))


@pytest.mark.parametrize("options", [{}, {"min_count": 2}, {"min_count": 2, "schema": SCHEMA}])
def test_logs_are_scanned_and_numbered_on_the_cluster(
    cluster, on_cluster, s3, disk, conversions, inject, options
):
    inject(sizes=PartSizes(key_bytes=4000))
    for day in "ab":
        write_logs(s3 / day, day)
        local = publish(s3 / day, disk, partition=day, prefect=False, **options)
    conversions.clear()
    for day in "ab":
        result = on_cluster(s3 / day, s3 / "data", partition=day, dask=cluster, **options)
    assert (conversions, same_output((s3 / "data", result), (disk, local))) == ([], True)


@pytest.mark.parametrize("role", ["source", "destination"])
def test_a_folder_that_the_workers_do_not_share_is_refused(
    cluster, on_cluster, disk, role, monkeypatch
):
    write_images(disk / "source")
    monkeypatch.chdir(disk)
    unshared = "/proc/self/cwd"  # Another folder for each process, as /data is on each machine.
    roots = (unshared, disk) if role == "source" else (disk, unshared)
    with pytest.raises(UsageError, match=f"does not share the {role}, /proc/self/cwd"):
        on_cluster(f"{roots[0]}/source", f"{roots[1]}/data", dask=cluster)
    assert (disk / "data").names() == ["_work/probe"]


def test_a_parts_error_comes_back_as_itself(cluster, on_cluster, disk):
    data = shard(image_rows(0), write_page_checksum=True)
    (disk / "source/train.parquet").write(data[:300] + bytes(20) + data[320:])
    with pytest.raises(SourceError, match="damaged at or after row 0"):
        on_cluster(disk / "source", disk / "data", dask=cluster)


def test_workers_with_other_libraries_are_refused(cluster, disk, monkeypatch):
    from shardmill.tasks.model.libraries import libraries

    write_images(disk / "source")
    monkeypatch.setitem(libraries(), "pillow", "1.0")
    with pytest.raises(UsageError, match=r"this machine has pillow 1\.0"):
        publish(disk / "source", disk / "data", dask=cluster)


def test_a_scheduler_that_does_not_answer_is_named(disk, monkeypatch):
    monkeypatch.setattr("shardmill.tasks.pipeline.dask._CONNECT_SECONDS", 0.5)
    write_images(disk / "source")
    address = f"tcp://127.0.0.1:{servers.free_ports(1)[0]}"
    ran = cli("publish", disk / "source", disk / "data", "--dask", address)
    assert (ran.code, f"{address} does not answer" in ran.err) == (1, True)
    ran = cli("publish", disk / "source", disk / "data", "--dask", "tcp://me:hunter2@127.0.0.1:1")
    assert (ran.code, "hunter2" in ran.err) == (2, False)


def test_a_cluster_that_stays_without_workers_ends_the_run(disk, tmp_path_factory, monkeypatch):
    monkeypatch.setattr("shardmill.tasks.pipeline.dask._LONGEST_WITHOUT_WORKERS", 1)
    write_images(disk / "source")
    with (
        servers.dask_cluster(tmp_path_factory.mktemp("dask"), []) as (address, _),
        pytest.raises(ShardmillError, match="no worker for 1 s"),
    ):
        publish(disk / "source", disk / "data", dask=address)


def test_a_scheduler_that_dies_ends_the_run(disk, tmp_path_factory, monkeypatch, steps):
    monkeypatch.setattr("shardmill.tasks.pipeline.dask._CONNECT_SECONDS", 5)
    write_images(disk / "source")
    with servers.dask_cluster(tmp_path_factory.mktemp("dask"), []) as (address, [scheduler]):
        steps.before("parts", threading.Timer(2, scheduler.kill).start)
        with pytest.raises(ShardmillError, match="does not answer"):
            publish(disk / "source", disk / "data", dask=address)


def test_what_travels_to_and_from_a_task_grows_with_neither_the_data_nor_the_dataset(disk, steps):
    large = [(picture(seed, (900, 900), format="PNG"), seed % 3) for seed in range(3)]
    (disk / "many/train.parquet").write(shard([(picture(0), 0)] * 2000, row_group_size=2000))
    (disk / "large/train.parquet").write(shard(large))
    for name in ("many", "large"):
        publish(disk / name, disk / "data", partition=name)
    write_images(disk / "next")
    sizes = {}

    def measure(jobs):
        sizes.update(
            {job.part.span.partition: len(pickle.dumps((job, run_job(job)))) for job in jobs}
        )

    steps.before_parts = measure
    publish(disk / "next", disk / "data", partition="next")
    assert max(sizes["large"], sizes["next"]) < 20_000 < min(len(data) for data, _ in large)


def test_leaks_are_dropped_on_the_cluster_and_a_suite_travels_with_the_run(
    cluster, on_cluster, source, data
):
    import great_expectations as gx

    train = image_rows(0, 9)
    (source / "train.parquet").write(shard(train))
    (source / "test.parquet").write(shard(image_rows(0, 2) + image_rows(7, 3)))
    few = gx.expectations.ExpectTableRowCountToEqual(value=99, severity="warning")
    suite = [gx.ExpectationSuite("ours", [few]).to_json_dict()]
    result = on_cluster(source, data, dask=cluster, drop_leaked=True, suite=suite)
    assert (result.rows, result.rejected) == ({"train": 7, "test": 5}, 2)
    assert "found 12" in result.warnings[-1]
