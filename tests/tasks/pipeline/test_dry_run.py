"""A dry run's figures, beside the requests that the real run then makes."""

import json

import pytest

from shardmill import publish
from tests.support.commands import cli
from tests.support.sources import every_layout, train_name, write_criteo, write_images


@every_layout
def test_a_dry_run_writes_nothing_and_foretells_the_real_run(
    s3, proxy, write, options, monkeypatch
):
    monkeypatch.setattr("shardmill.storage.s3._UPLOAD_PART_BYTES", 5 * 2**20)
    write(s3 / "1", 1)
    write(s3 / "2", 2, **({"train": 70_000} if write is write_criteo else {}))
    first = publish(s3 / "1", s3 / "data", partition="1", **options)
    proxy.requests.clear()
    dry = publish(s3 / "2", s3 / "data", partition="2", dry_run=True)
    assert not any(request.is_write for request in proxy.requests)
    planning_reads = sum(".bin" in request.path for request in proxy.requests)
    proxy.requests.clear()

    real, estimate = publish(s3 / "2", s3 / "data", partition="2"), dry.estimate
    for field in ("version", "changed", "path", "rows", "converted", "reused"):
        assert getattr(dry, field) == getattr(real, field)
    writes = (request for request in proxy.requests if request.is_write)
    data = [r for r in writes if any(end in r.path for end in (".jpg", ".tar", ".tfrecord"))]
    copies = sum(request.is_copy for request in data)
    assert (estimate.copy_requests, estimate.write_requests) == (copies, len(data) - copies)
    assert (estimate.copied_bytes if copies else estimate.referenced_bytes) == first.bytes
    assert bool(copies) == (write is write_images and not options)
    assert estimate.written_bytes == pytest.approx(
        sum(r.size for r in data), rel=0.8 if write is write_images else 0.1
    )
    if write is write_criteo:
        reads = sum(".bin" in request.path for request in proxy.requests)
        assert estimate.read_requests == reads - planning_reads
        assert estimate.read_bytes == 160 * 70_050


def test_a_dry_run_counts_a_killed_runs_parts_as_done(disk, steps):
    write_images(disk / "source")
    steps.abandon(lambda: publish(disk / "source", disk / "data"))
    estimate = publish(disk / "source", disk / "data", dry_run=True).estimate
    assert (estimate.converted_shards, estimate.copy_requests, estimate.referenced_files) == (
        0,
        0,
        21,
    )


def test_the_command_prints_the_plan_or_the_sources_fault_and_leaves_nothing(disk):
    write_images(disk / "source")
    ran = cli("publish", disk / "source", disk / "data", "--dry-run")
    assert ran.out.startswith("Dry run: this would publish version 1\n")
    assert "4 shards, 21 rows" in ran.out
    (disk / "source" / train_name(1)).remove()
    assert "Missing" in cli("publish", disk / "source", disk / "data", "--dry-run").err
    assert not (disk / "data").exists()


def test_a_dry_run_with_nothing_to_do_says_so(disk):
    write_criteo(disk / "source")
    publish(disk / "source", disk / "data")
    printed = json.loads(cli("publish", disk / "source", disk / "data", "--dry-run", "--json").out)
    assert (printed["version"], printed["changed"]) == (1, False)
