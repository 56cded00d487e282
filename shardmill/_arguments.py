"""What each command takes: the options of a publish, and the command's own arguments.

The command line, the Python functions, the flows and the serve config are made from these classes.
"""

import datetime
import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

from shardmill.tasks.model.declarations import Converted, Declared, declare, options_class, same_as
from shardmill.tasks.options import Options

Location = str | os.PathLike[str]

# In a backfill each day is a partition, and its files' names give its splits.
NOT_IN_BACKFILL = ("partition", "train", "test")
# These are for one run. On a schedule they would defeat every run.
NOT_IN_CONFIG = ("rebuild", "dry_run")


@options_class
class ArrivalOptions(Declared):
    """How a run tells that a source is completely written."""

    title: ClassVar[str] = "Options for a source that may still be arriving"

    marker: str | None = declare(
        default=None,
        help="A file, such as _SUCCESS, without which a source or a day has not arrived.",
        metavar="FILE",
    )
    quiet: str | datetime.timedelta = declare(
        default="0s",
        help="How long the files must have been left alone, such as 1m.",
        metavar="TIME",
        json_type=str,
    )


@options_class
class WaitingOptions(ArrivalOptions):
    """How a flow run waits for a source that has not arrived."""

    retries: int = declare(
        default=0, help="How many more times to try while the source has not arrived.", minimum=0
    )
    retry_delay: str = declare(default="5m", help="The time between those tries, such as 5m.")


@options_class
class ScheduleOptions(Declared):
    """Which day a scheduled run publishes."""

    title: ClassVar[str] = "Options for a schedule"

    timezone: str = declare(
        default="UTC", help="The time zone in which the scheduled time becomes a day."
    )
    lag_days: int = declare(
        default=0, help="How many days before the scheduled day to publish: 1 is yesterday."
    )


@options_class
class Locations(Declared):
    source: Location = declare(
        help="Images in Parquet, CSV, class folders or archives, or click logs: "
        "a folder, a file or a pattern, on disk or at a URL.",
        json_type=str,
        kw_only=False,
    )
    dataset: Location = declare(
        help="The folder that holds the versions, or a URL such as s3://bucket/name.",
        json_type=str,
        kw_only=False,
    )


@options_class
class _DatedLocations(Locations):
    source: Location = declare(
        help="A folder or URL in which {date} stands for the day, such as s3://raw/clicks/{date}.",
        json_type=str,
        kw_only=False,
    )


@options_class
class _PrefectChoice(Declared):
    prefect: bool | None = declare(
        default=None, help="Run as a Prefect flow. By default, only if a server is configured."
    )


@options_class
class PublishArguments(_PrefectChoice, Options, Locations):
    pass


@options_class
class PublishFlowArguments(WaitingOptions, ScheduleOptions, Options, Locations):
    title: ClassVar[str] = ScheduleOptions.title

    date: datetime.date | None = declare(
        default=None,
        help="The day that {date} in the source stands for. "
        "By default, it follows from the scheduled time.",
        kw_only=False,
    )


@options_class
class BackfillFlowArguments(Options, ArrivalOptions, _DatedLocations):
    title: ClassVar[str] = Declared.title

    start: datetime.date | str = declare(
        help="The first day to publish.",
        metavar="YYYY-MM-DD",
        json_type=datetime.date,
        kw_only=False,
    )
    end: datetime.date | str = declare(
        help="The last day to publish. It is included.",
        metavar="YYYY-MM-DD",
        json_type=datetime.date,
        kw_only=False,
    )
    require_every_day: bool = declare(
        default=False,
        help="Publish nothing if a day is missing. By default, the result only names such days.",
    )
    skip_damaged: bool = declare(
        default=False, help="Publish the good days, and name the damaged ones."
    )
    test_days: int | None = declare(
        default=None,
        help="Publish the last N days of the range whole as the test split. None may be missing.",
        metavar="N",
        minimum=1,
    )


@options_class
class BackfillArguments(_PrefectChoice, BackfillFlowArguments):
    pass


@options_class
class DropArguments(Declared):
    dataset: Location = same_as(Locations, "dataset")
    erase_keys: bool = declare(
        default=False,
        help="Also erase the vocabulary's keys that no remaining row has. The others keep their "
        "ids. With this, no partition need be named.",
    )
    workers: int | None = same_as(Options, "workers")
    dask: str | None = same_as(Options, "dask")
    dry_run: bool = same_as(Options, "dry_run")


@options_class
class CorrectionArguments(Declared):
    dataset: Location = same_as(Locations, "dataset")
    undo: bool = declare(default=False, help="Take back this correction for the listed images.")
    suite: Converted[Any, Sequence[Mapping[str, Any]]] = same_as(Options, "suite")
    fail_on: Sequence[str] = same_as(Options, "fail_on")
    silence: Sequence[str] = same_as(Options, "silence")
    workers: int | None = same_as(Options, "workers")
    dask: str | None = same_as(Options, "dask")
    dry_run: bool = same_as(Options, "dry_run")


@options_class
class VacuumArguments(Declared):
    dataset: Location = same_as(Locations, "dataset")
    keep: int = declare(
        help="How many of the newest versions to keep, beside the tagged ones.",
        metavar="N",
        minimum=1,
        kw_only=False,
    )
    grace: str = declare(
        default="7d",
        help="How long expired versions and abandoned files stay, such as 7d.",
        metavar="TIME",
        kw_only=False,
    )
    dry_run: bool = same_as(Options, "dry_run")


@options_class
class ConvertArguments(Declared):
    parquet_dir: Location = declare(
        help="The folder or URL with the images: Parquet shards, CSVs or class folders.",
        metavar="DIR",
        kw_only=False,
    )
    output_dir: Location = declare(
        help="The folder or URL of the tree to make or add to.", metavar="DIR", kw_only=False
    )
    train_start: int = declare(
        default=0, help="The first train shard to convert.", metavar="N", kw_only=False
    )
    train_end: int | None = declare(
        default=None,
        help="The last train shard to convert, included. By default, the last one there is.",
        metavar="N",
        kw_only=False,
    )
    val_file: str | None = declare(
        default=None,
        help="The shard that becomes test/. "
        "By default the validation shards do, or else the test shards.",
        metavar="NAME",
        kw_only=False,
    )
    max_rejected: int | str = same_as(Options, "max_rejected")
    image_column: str | None = same_as(Options, "image_column")
    label_column: str | None = same_as(Options, "label_column")
    text_column: str | None = same_as(Options, "text_column")
    unlabelled: bool = same_as(Options, "unlabelled")
    num_classes: int | None = same_as(Options, "num_classes")
    background: str | None = same_as(Options, "background")
    split_from: Literal["folder", "file"] | None = same_as(Options, "split_from")
    exclude: Sequence[str] = same_as(Options, "exclude")
    workers: int | None = same_as(Options, "workers")
