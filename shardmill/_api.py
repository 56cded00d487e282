"""The functions that `import shardmill` offers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields
from datetime import date
from typing import Any, Literal, cast

from shardmill import flows
from shardmill._errors import UsageError
from shardmill.flows._no_telemetry import no_telemetry
from shardmill.flows.configured import server_is_configured
from shardmill.storage.locations import Location, open_storage
from shardmill.store.diff import Difference, diff
from shardmill.store.durations import Duration
from shardmill.store.rollback import RollbackResult, rollback
from shardmill.store.tags import tag, untag
from shardmill.store.vacuum import VacuumResult, vacuum
from shardmill.tasks.convert import steps as convert_steps
from shardmill.tasks.kinds import check_kind_name
from shardmill.tasks.model.progress import current_progress
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline import backfill as backfill_steps
from shardmill.tasks.pipeline import run as publish_steps
from shardmill.tasks.pipeline.days import check_dated, days_between, is_dated
from shardmill.tasks.pipeline.executors import DirectEngine, Engine
from shardmill.tasks.pipeline.results import BackfillResult, ConvertResult, Estimate, PublishResult
from shardmill.tasks.sources.arrival import Arrival

__all__ = [
    "BackfillResult",
    "ConvertResult",
    "Difference",
    "Estimate",
    "PublishResult",
    "RollbackResult",
    "VacuumResult",
    "backfill",
    "convert_parquet_to_imagenet_folder",
    "diff",
    "drop",
    "publish",
    "rollback",
    "tag",
    "untag",
    "vacuum",
]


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
    text_column: str | None = None,
    unlabelled: bool = False,
    layout: Literal["tree", "shared"] | None = None,
    train: str | int | Iterable[int] | None = None,
    test: str | int | Iterable[int] | None = None,
    ids: Literal["vocabulary", "modulo"] = "vocabulary",
    modulo: int = 40_000_000,
    dense_missing: int = 0,
    dense_add: int = 1,
    clip_dense: bool = False,
    allow_shrink: bool = False,
    drop_leaked: bool = False,
    suite: Any = None,
    fail_on: Sequence[str] = (),
    silence: Sequence[str] = (),
    check_with_tensorflow: bool = False,
    rebuild: bool = False,
    workers: int | None = None,
    dask: str | None = None,
    dry_run: bool = False,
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
        image_column: The column with the images, when it cannot be told.
        label_column: The column with the labels, when it cannot be told.
        text_column: The column with the captions, when it cannot be told.
        unlabelled: Publish the images without labels or captions.
        layout: For images, a whole "tree" for each version, or files that are "shared" between
            them. By default the dataset's own, or "tree" for a new one.
        train: The numbers of the Criteo days that make train, such as range(23) or "0-22".
        test: Those that make test. Without `train`, every other day is train.
        ids: For click logs, number the keys in a "vocabulary", or use the "modulo" keys as ids.
        modulo: A key is its hexadecimal id modulo this.
        dense_missing: What an empty dense cell of a click log counts as.
        dense_add: What is added to each of its dense values, before log(x + 3).
        clip_dense: Raise dense values at or below -3 to -2, instead of rejecting their rows.
        allow_shrink: Accept losing a split, or over 20% of a split's rows.
        drop_leaked: Leave out the train images that another split has too, or has a copy of.
        suite: Your own Great Expectations suite, or a list of them: each an `ExpectationSuite`,
            its JSON as a dict, or the location of a file with that JSON.
        fail_on: Names of warnings that should fail the gate.
        silence: Names of warnings that only the report should show.
        check_with_tensorflow: Have TensorFlow read the TFRecord parts back.
        rebuild: Convert every shard again and make a version, even if nothing changed.
        workers: How many parts are converted at once.
        dask: The address of a Dask scheduler, whose workers then convert the parts.
        dry_run: Write nothing. The result's `estimate` says what the real run would do.
        prefect: Run as a Prefect flow. By default, only when a Prefect server is configured.
    """
    options = Options.among(locals())
    if is_dated(root := open_storage(source).root):
        raise UsageError(
            f"{root} holds {{date}}. Name a day and give --partition, or use `shardmill backfill`."
        )
    if _is_direct(prefect, options):
        return publish_steps.publish(source, dataset, options, _engine(options), current_progress())
    return cast(PublishResult, _as_flow("publish_flow", source, dataset, options))


def backfill(
    source: Location,
    dataset: Location,
    start: date | str,
    end: date | str,
    *,
    require_every_day: bool = False,
    marker: str | None = None,
    quiet: Duration = "0s",
    prefect: bool | None = None,
    **options: Any,
) -> BackfillResult:
    """Publish the days from `start` to `end`, both included, as one version of `dataset`.

    `source` holds `{date}`, and each day becomes the partition YYYY-MM-DD. Days that are already
    current are skipped, and days outside the range are kept.

    Args:
        require_every_day: Fail if a day is missing. By default the result only names those.
        marker: A file, such as "_SUCCESS", without which a day counts as missing.
        quiet: How long a day's files must have been left alone, such as "1m".
        options: Those of `publish`, but for `partition`, `train` and `test`.
    """
    for name in options.keys() - ({field.name for field in fields(Options)} - {"train", "test"}):
        raise TypeError(f"backfill() got an unexpected keyword argument {name!r}")
    days, checked, arrival = (
        days_between(start, end),
        Options.among(options),
        Arrival.of(marker, quiet),
    )
    check_dated(root := open_storage(source).root, checked)
    if _is_direct(prefect, checked):
        return backfill_steps.backfill(
            *(root, dataset, days, checked, _engine(checked), current_progress()),
            arrival=arrival,
            require_every_day=require_every_day,
        )
    result = _as_flow(
        *("backfill_flow", source, dataset, checked),
        start=days[0],
        end=days[-1],
        require_every_day=require_every_day,
        marker=marker,
        quiet=f"{arrival.quiet.total_seconds():.3f}s",
    )
    return cast(BackfillResult, result)


def drop(
    dataset: Location,
    *partitions: str,
    workers: int | None = None,
    dask: str | None = None,
    dry_run: bool = False,
) -> PublishResult:
    """Make a version without `partitions`; "" is the one that was published without a name.

    Earlier versions keep them until they are vacuumed. The other arguments are those of `publish`.
    """
    options = Options.among(locals())
    return publish_steps.drop(dataset, partitions, options, _engine(options), current_progress())


def _is_direct(prefect: bool | None, options: Options) -> bool:
    # A dry run leaves nothing behind, in Prefect either, unless that is asked for.
    return not (not options.dry_run and server_is_configured() if prefect is None else prefect)


def _engine(options: Options) -> Engine:
    if options.dask is None:
        return DirectEngine()
    from shardmill.tasks.pipeline.dask import ClusterEngine

    return ClusterEngine(options.dask)


def _as_flow(flow: str, source: Location, dataset: Location, options: Options, **more: Any) -> Any:
    # Wrong usage, and a URL with a secret, are refused before Prefect records the arguments.
    check_kind_name(options.kind)
    locations = [open_storage(location).root for location in (source, dataset)]
    given = {name: value for name, value in asdict(options).items() if value is not None}
    with no_telemetry():
        from shardmill.flows.server import any_server

        with any_server():
            return getattr(flows, flow)(*locations, **given, **more)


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
    options = Options.among(locals())
    return convert_steps.convert(
        parquet_dir, output_dir, (train_start, train_end), val_file, options, current_progress()
    )
