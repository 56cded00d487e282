"""The commands that convert data."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import shardmill
from shardmill.cli import options as o
from shardmill.cli.text import print_result, silence_prefect

if TYPE_CHECKING:
    from shardmill import PublishResult


def publish(
    source: Annotated[
        str,
        Argument(
            help="Parquet shards, a CSV of images, or Criteo data: a folder, a file or a pattern."
        ),
    ],
    dataset: o.Dataset,
    kind: o.Kind = None,
    partition: Annotated[
        str | None, Option(metavar="KEY", help="Replace this partition and keep the others.")
    ] = None,
    expect: o.Expect = None,
    split: o.Split = None,
    max_rejected: o.MaxRejected = "0",
    resize: o.Resize = None,
    validate: o.Validate = "decode",
    image_column: o.ImageColumn = None,
    label_column: o.LabelColumn = None,
    text_column: o.TextColumn = None,
    unlabelled: o.Unlabelled = False,
    layout: o.Layout = None,
    train: o.Train = None,
    test: o.Test = None,
    ids: o.Ids = "vocabulary",
    modulo: o.Modulo = 40_000_000,
    dense_missing: o.DenseMissing = 0,
    dense_add: o.DenseAdd = 1,
    clip_dense: o.ClipDense = False,
    allow_shrink: o.AllowShrink = False,
    drop_leaked: o.DropLeaked = False,
    suite: o.Suite = None,
    fail_on: o.FailOn = None,
    silence: o.Silence = None,
    check_with_tensorflow: o.CheckWithTensorflow = False,
    rebuild: o.Rebuild = False,
    workers: o.Workers = None,
    dask: o.Dask = None,
    prefect: o.Prefect = None,
    dry_run: o.DryRun = False,
    as_json: o.AsJson = False,
) -> None:
    """Convert SOURCE, check it, and make it the next version of DATASET."""
    _publish_with(shardmill.publish, **locals())


def backfill(
    source: Annotated[str, Argument(help="Holds {date}, such as s3://raw/clicks/{date}.")],
    dataset: o.Dataset,
    start: Annotated[str, Option(metavar="YYYY-MM-DD", help="The first day.")],
    end: Annotated[str, Option(metavar="YYYY-MM-DD", help="The last day, included.")],
    require_every_day: Annotated[
        bool, Option("--require-every-day", help="Publish nothing if a day is missing.")
    ] = False,
    marker: Annotated[
        str | None, Option(metavar="FILE", help="A day without this file counts as missing.")
    ] = None,
    quiet: Annotated[
        str, Option(metavar="TIME", help="How long a day must have been left alone, such as 1m.")
    ] = "0s",
    kind: o.Kind = None,
    expect: o.Expect = None,
    split: o.Split = None,
    max_rejected: o.MaxRejected = "0",
    resize: o.Resize = None,
    validate: o.Validate = "decode",
    image_column: o.ImageColumn = None,
    label_column: o.LabelColumn = None,
    text_column: o.TextColumn = None,
    unlabelled: o.Unlabelled = False,
    layout: o.Layout = None,
    ids: o.Ids = "vocabulary",
    modulo: o.Modulo = 40_000_000,
    dense_missing: o.DenseMissing = 0,
    dense_add: o.DenseAdd = 1,
    clip_dense: o.ClipDense = False,
    allow_shrink: o.AllowShrink = False,
    drop_leaked: o.DropLeaked = False,
    suite: o.Suite = None,
    fail_on: o.FailOn = None,
    silence: o.Silence = None,
    check_with_tensorflow: o.CheckWithTensorflow = False,
    rebuild: o.Rebuild = False,
    workers: o.Workers = None,
    dask: o.Dask = None,
    prefect: o.Prefect = None,
    dry_run: o.DryRun = False,
    as_json: o.AsJson = False,
) -> None:
    """Publish a range of days as one version of DATASET, and keep its other days."""
    _publish_with(shardmill.backfill, **locals())


def _publish_with(
    function: Callable[..., "PublishResult"], split: list[str] | None, as_json: bool, **options: Any
) -> None:
    from shardmill.cli.progress import shown_progress
    from shardmill.flows.configured import server_is_configured

    renamed = _pairs(split or [])
    silence_prefect()
    with shown_progress() as progress:
        if options["prefect"] is None and not options["dry_run"]:
            options["prefect"] = server_is_configured()
        if options["prefect"]:
            progress.stage("Starting Prefect")
        result = function(split=renamed, **options)
    print_published(result, as_json=as_json)


def convert(
    parquet_dir: Annotated[
        str, Option("--parquet_dir", "--parquet-dir", metavar="DIR", help="The Parquet shards.")
    ],
    output_dir: Annotated[
        str, Option("--output_dir", "--output-dir", metavar="DIR", help="The tree to add to.")
    ],
    train_start: Annotated[
        int, Option("--train_start", "--train-start", metavar="N", help="The first train shard.")
    ] = 0,
    train_end: Annotated[
        int | None,
        Option("--train_end", "--train-end", metavar="N", help="The last train shard, included."),
    ] = None,
    val_file: Annotated[
        str | None,
        Option("--val_file", "--val-file", metavar="NAME", help="The shard that becomes test/."),
    ] = None,
    max_rejected: o.MaxRejected = "0",
    image_column: o.ImageColumn = None,
    label_column: o.LabelColumn = None,
    workers: o.Workers = None,
    as_json: o.AsJson = False,
) -> None:
    """Write a plain train/, test/ and metadata.json tree, with no versions."""
    from shardmill.cli.progress import shown_progress
    from shardmill.tasks.pipeline.summaries import of_convert

    with shown_progress():
        result = shardmill.convert_parquet_to_imagenet_folder(
            parquet_dir,
            output_dir,
            train_start,
            train_end,
            val_file,
            max_rejected=max_rejected,
            image_column=image_column,
            label_column=label_column,
            workers=workers,
        )
    print_result(result, of_convert(result), as_json)


def print_published(result: "PublishResult", *, as_json: bool = False) -> None:
    from shardmill.tasks.pipeline.summaries import of_publish

    print_result(result, of_publish(result), as_json)


def _pairs(renamings: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in renamings:
        old, equals, new = text.partition("=")
        if not equals or pairs.setdefault(old, new) != new:
            raise shardmill.UsageError(
                f"--split is {text!r}. Give OLD=NEW once for each split, such as validation=test."
            )
    return pairs
