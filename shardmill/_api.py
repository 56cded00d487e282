"""The functions that `import shardmill` offers."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import cast

from shardmill import flows
from shardmill.flows.configured import server_is_configured
from shardmill.store.locations import Location, open_storage
from shardmill.tasks import publish as publish_steps
from shardmill.tasks.convert import steps as convert_steps
from shardmill.tasks.engine import DirectEngine
from shardmill.tasks.kinds import check_kind_name
from shardmill.tasks.options import Options
from shardmill.tasks.progress import current_progress
from shardmill.tasks.results import ConvertResult, PublishResult

__all__ = ["ConvertResult", "PublishResult", "convert_parquet_to_imagenet_folder", "publish"]


def publish(
    source: Location,
    dataset: Location,
    *,
    kind: str | None = None,
    partition: str | None = None,
    expect: Location | None = None,
    split: Mapping[str, str] | None = None,
    max_rejected: int | str = 0,
    resize: int | None = None,
    validate: str = "decode",
    image_column: str | None = None,
    label_column: str | None = None,
    allow_shrink: bool = False,
    fail_on: Sequence[str] = (),
    check_with_tensorflow: bool = False,
    rebuild: bool = False,
    workers: int | None = None,
    prefect: bool | None = None,
) -> PublishResult:
    """Convert `source`, check the result, and make it the next version of `dataset`.

    Both are local paths or fsspec URLs. The same source and settings make no new version. If a
    `ShardmillError` is raised, earlier versions are untouched.

    Args:
        kind: "images" or "criteo"; by default, whichever the source holds.
        partition: The one partition to replace or add. Without it the version mirrors the source.
        expect: A JSON file of figures that the source must match, with metadata.json's keys.
        split: New names for the source's splits, such as {"validation": "val"}.
        max_rejected: How many bad rows may be left out: a count, or a share such as "0.1%".
        resize: Shrink images whose shorter side is longer than this many pixels.
        validate: "decode" every image, or check only its "header" and end.
        image_column: The Parquet column with the images, when it cannot be told.
        label_column: The Parquet column with the labels, when it cannot be told.
        allow_shrink: Accept losing a split, or over 20% of a split's rows.
        fail_on: Names of warnings that should fail the gate.
        check_with_tensorflow: Have TensorFlow read the TFRecord parts back.
        rebuild: Convert every shard again and make a version, even if nothing changed.
        workers: How many parts are converted at once.
        prefect: Run as a Prefect flow. By default, only when a Prefect server is configured.
    """
    options = Options(
        kind=kind,
        partition=partition,
        expect=None if expect is None else open_storage(expect).root,
        split=dict(split or {}),
        max_rejected=max_rejected,
        resize=resize,
        validate=validate,
        image_column=image_column,
        label_column=label_column,
        allow_shrink=allow_shrink,
        fail_on=[fail_on] if isinstance(fail_on, str) else list(fail_on),
        check_with_tensorflow=check_with_tensorflow,
        rebuild=rebuild,
        workers=workers,
    )
    if not (server_is_configured() if prefect is None else prefect):
        return publish_steps.publish(source, dataset, options, DirectEngine(), current_progress())

    from shardmill.flows.server import any_server

    # Wrong usage, and a URL with a secret, are refused before Prefect records the arguments.
    check_kind_name(kind)
    locations = [open_storage(location).root for location in (source, dataset)]
    with any_server():
        return cast(PublishResult, flows.publish_flow(*locations, **asdict(options)))


def convert_parquet_to_imagenet_folder(
    parquet_dir: Location,
    output_dir: Location,
    train_start: int = 0,
    train_end: int | None = None,
    val_file: str | None = None,
    *,
    max_rejected: int | str = 0,
    image_column: str | None = None,
    label_column: str | None = None,
    workers: int | None = None,
) -> ConvertResult:
    """Write train/, test/ and metadata.json directly in `output_dir`, with no versions.

    The train shards `train_start` to `train_end` are converted, both included; by default, all.
    `val_file` becomes test/; by default the validation shards do, or else the test shards.
    A later call adds the shards that the tree does not hold yet. The other arguments are those
    of `publish`.
    """
    options = Options(
        max_rejected=max_rejected,
        image_column=image_column,
        label_column=label_column,
        workers=workers,
    )
    return convert_steps.convert(
        parquet_dir, output_dir, (train_start, train_end), val_file, options, current_progress()
    )
