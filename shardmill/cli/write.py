"""The commands that convert data."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import shardmill
from shardmill.cli.text import print_fields, rows_text, say, silence_prefect, size_text

if TYPE_CHECKING:
    from shardmill import ConvertResult, PublishResult

MaxRejected = Annotated[
    str, Option(metavar="N|N%", help="Leave out up to this many bad rows instead of failing.")
]
ImageColumn = Annotated[str | None, Option(metavar="NAME", help="The column with the images.")]
LabelColumn = Annotated[str | None, Option(metavar="NAME", help="The column with the labels.")]
Workers = Annotated[int | None, Option(metavar="N", help="Parts to convert at once.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def publish(
    source: Annotated[str, Argument(help="A folder of Parquet shards or of Criteo binaries.")],
    dataset: Annotated[str, Argument(help="Where versions go: a folder, or s3://bucket/name.")],
    kind: Annotated[
        str | None, Option(metavar="images|criteo", help="By default, what SOURCE holds.")
    ] = None,
    partition: Annotated[
        str | None, Option(metavar="KEY", help="Replace this partition and keep the others.")
    ] = None,
    expect: Annotated[
        str | None, Option(metavar="FILE", help="Figures to match, with metadata.json's keys.")
    ] = None,
    split: Annotated[
        list[str] | None, Option(metavar="OLD=NEW", help="Rename a split. May be repeated.")
    ] = None,
    max_rejected: MaxRejected = "0",
    resize: Annotated[
        int | None, Option(metavar="PX", help="Shrink images to this shorter side.")
    ] = None,
    validate: Annotated[
        str, Option(metavar="decode|header", help="How much of each image to check.")
    ] = "decode",
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    allow_shrink: Annotated[
        bool, Option("--allow-shrink", help="Accept losing a split, or over 20% of its rows.")
    ] = False,
    fail_on: Annotated[
        list[str] | None, Option(metavar="WARNING", help="Fail on this warning. May be repeated.")
    ] = None,
    check_with_tensorflow: Annotated[
        bool, Option("--check-with-tensorflow", help="Have TensorFlow read the parts back.")
    ] = False,
    rebuild: Annotated[
        bool, Option("--rebuild", help="Convert every shard again, even if unchanged.")
    ] = False,
    workers: Workers = None,
    prefect: Annotated[
        bool | None,
        Option(help="Run as a Prefect flow. By default, only if a server is configured."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Convert SOURCE, check it, and make it the next version of DATASET."""
    from shardmill.cli.progress import shown_progress
    from shardmill.flows.configured import server_is_configured

    renamed = _pairs(split or [])
    silence_prefect()
    with shown_progress() as progress:
        prefect = server_is_configured() if prefect is None else prefect
        if prefect:
            progress.stage("Starting Prefect")
        result = shardmill.publish(
            source,
            dataset,
            kind=kind,
            partition=partition,
            expect=expect,
            split=renamed,
            max_rejected=max_rejected,
            resize=resize,
            validate=validate,
            image_column=image_column,
            label_column=label_column,
            allow_shrink=allow_shrink,
            fail_on=fail_on or (),
            check_with_tensorflow=check_with_tensorflow,
            rebuild=rebuild,
            workers=workers,
            prefect=prefect,
        )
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
    max_rejected: MaxRejected = "0",
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    workers: Workers = None,
    as_json: AsJson = False,
) -> None:
    """Write a plain train/, test/ and metadata.json tree, with no versions."""
    from shardmill.cli.progress import shown_progress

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
    title = "Converted" if result.converted else "The tree already holds these shards"
    _print_result(result, title, {}, as_json)


def print_published(result: "PublishResult", *, as_json: bool = False) -> None:
    verb = "Published" if result.changed else "Nothing changed: the source is in"
    size = {"bytes": size_text(result.bytes)}
    _print_result(result, f"{verb} version {result.version}", size, as_json)


def _print_result(
    result: "PublishResult | ConvertResult", title: str, size: dict[str, str], as_json: bool
) -> None:
    for warning in result.warnings:
        say(f"Warning: {warning}")
    if as_json:
        print(json.dumps(asdict(result)))
        return
    rejected = f" ({result.rejected:,} rejected)" if result.rejected else ""
    fields = {
        "path": result.path,
        "rows": rows_text(result.rows) + rejected,
        **size,
        "shards": f"{result.converted:,} converted, {result.reused:,} reused",
        "time": f"{result.seconds:.1f} s",
        "warnings": len(result.warnings),
    }
    print_fields(title, fields)


def _pairs(renamings: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in renamings:
        old, equals, new = text.partition("=")
        if not equals or pairs.setdefault(old, new) != new:
            raise shardmill.UsageError(
                f"--split is {text!r}. Give OLD=NEW once for each split, such as validation=test."
            )
    return pairs
