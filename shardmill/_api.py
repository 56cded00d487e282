"""The functions that `import shardmill` offers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from shardmill import flows
from shardmill._arguments import (
    NOT_IN_BACKFILL,
    BackfillArguments,
    ConvertArguments,
    CorrectionArguments,
    DropArguments,
    PublishArguments,
)
from shardmill._errors import UsageError
from shardmill._signatures import documented, takes
from shardmill._spelling import option
from shardmill.flows._no_telemetry import no_telemetry
from shardmill.flows.changes import DROPPED, RELABELLED, REMOVED, announced, rollback, tag, untag
from shardmill.flows.configured import server_is_configured
from shardmill.storage.locations import Location, open_storage
from shardmill.store.diff import Difference, diff
from shardmill.store.rollback import RollbackResult
from shardmill.store.vacuum import VacuumResult, vacuum
from shardmill.tasks.clicks.drafting.draft import draft_schema
from shardmill.tasks.convert import steps as convert_steps
from shardmill.tasks.correct import steps as correct_steps
from shardmill.tasks.model.progress import current_progress
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline import backfill as backfill_steps
from shardmill.tasks.pipeline import run as publish_steps
from shardmill.tasks.pipeline.days import check_dated, days_between, is_dated
from shardmill.tasks.pipeline.executors import Executor, ThreadExecutor
from shardmill.tasks.pipeline.results import (
    BackfillResult,
    ConvertResult,
    CorrectionResult,
    Estimate,
    PublishResult,
)
from shardmill.tasks.sources.arrival import Arrival

__all__ = [
    "BackfillResult",
    "ConvertResult",
    "CorrectionResult",
    "Difference",
    "Estimate",
    "PublishResult",
    "RollbackResult",
    "VacuumResult",
    "backfill",
    "convert_parquet_to_imagenet_folder",
    "diff",
    "draft_schema",
    "drop",
    "publish",
    "relabel",
    "remove",
    "rollback",
    "tag",
    "untag",
    "vacuum",
]


@takes(PublishArguments)
def publish(*args: Any, **kwargs: Any) -> PublishResult:
    """Convert `source`, check the result, and make it the next version of `dataset`.

    The same source and settings make no new version. If an error is raised, the earlier versions
    are untouched.

    Returns:
        The version that holds the source, whether this call made it or found it. After a dry run,
        its `estimate` says what the real run would do.

    Raises:
        UsageError: An argument is wrong.
        SourceError: The source is absent, damaged or ambiguous.
        QualityError: The quality gate failed.
        DatasetError: The dataset is damaged, or in a newer format.
        StorageError: The storage failed or refused a request.

    Example:
        result = shardmill.publish("raw/photos", "s3://bucket/photos", resize=256)
        print(result.version, result.rows)
    """
    arguments = PublishArguments(*args, **kwargs)
    source, dataset, options = arguments.source, arguments.dataset, arguments.only(Options)
    if is_dated(root := open_storage(source).root):
        raise UsageError(
            f"{root} holds {{date}}. Name a day and give {option('partition')}, "
            "or use `shardmill backfill`."
        )
    if _runs_as_flow(arguments.prefect, options):
        return cast(PublishResult, _run_flow("publish_flow", source, dataset, options))
    return publish_steps.publish(source, dataset, options, _engine(options), current_progress())


# `partition` is taken, so that its refusal can say why.
@takes(BackfillArguments, without={*NOT_IN_BACKFILL} - {"partition"})
def backfill(*args: Any, **kwargs: Any) -> BackfillResult:
    """Publish the days from `start` to `end`, both included, as one version of `dataset`.

    Each day becomes the partition YYYY-MM-DD, so `partition` must be left out, and `train` and
    `test` are not taken. Days that are already current are skipped. Days outside the range are
    kept, unless they leave the window of `keep_partitions`.

    Returns:
        The version, and which days were published, current, missing, damaged, held or too old.

    Raises:
        ShardmillError: The same errors as from `publish`.

    Example:
        shardmill.backfill("raw/{date}", "s3://bucket/clicks", "2026-01-01", "2026-01-31")
    """
    arguments = BackfillArguments(*args, **kwargs)
    dataset, options = arguments.dataset, arguments.only(Options)
    days = days_between(arguments.start, arguments.end)
    arrival = Arrival.of(arguments.marker, arguments.quiet)
    check_dated(root := open_storage(arguments.source).location, options)
    backfill_steps.check_test_days(arguments.test_days, days, options)
    if _runs_as_flow(arguments.prefect, options):
        result = _run_flow(
            *("backfill_flow", root, dataset, options),
            start=days[0],
            end=days[-1],
            require_every_day=arguments.require_every_day,
            skip_damaged=arguments.skip_damaged,
            test_days=arguments.test_days,
            marker=arguments.marker,
            quiet=f"{arrival.quiet.total_seconds():.3f}s",
        )
        return cast(BackfillResult, result)
    return backfill_steps.backfill(
        *(root, dataset, days, options, _engine(options), current_progress()),
        arrival=arrival,
        require_every_day=arguments.require_every_day,
        skip_damaged=arguments.skip_damaged,
        test_days=arguments.test_days,
    )


@documented(DropArguments)  # Written out, since a dataclass cannot take *partitions.
def drop(
    dataset: Location,
    *partitions: str,
    erase_keys: bool = DropArguments.erase_keys,
    workers: int | None = DropArguments.workers,
    dask: str | None = DropArguments.dask,
    dry_run: bool = DropArguments.dry_run,
) -> PublishResult:
    """Make a version of `dataset` without the named `partitions`.

    "" names the partition that was published without a name. Earlier versions keep the partitions
    until they are vacuumed.

    Returns:
        The new version.

    Raises:
        ShardmillError: A partition is not in the dataset, none would be left, or the gate failed.

    Example:
        shardmill.drop("s3://bucket/clicks", "2026-01-01", "2026-01-02")
    """
    options = Options(workers=workers, dask=dask, dry_run=dry_run)
    result = publish_steps.drop(
        dataset, partitions, options, _engine(options), current_progress(), erase_keys=erase_keys
    )
    return announced(DROPPED, dataset, result, erase_keys=erase_keys)


@documented(CorrectionArguments)
def relabel(
    dataset: Location,
    labels: Location | Mapping[Any, Any],
    *,
    undo: bool = False,
    suite: Any = None,
    fail_on: Sequence[str] = (),
    silence: Sequence[str] = (),
    workers: int | None = None,
    dask: str | None = None,
    dry_run: bool = False,
) -> CorrectionResult:
    """Make a version of `dataset` in which some images have other labels.

    `labels` is a CSV with the columns id and label, or a dict from ids to labels. A label is a
    class's name or number, or -1 for none. In a multi-label dataset, an image has a row for each
    label, or a list in the dict. The source is not touched, and later publishes keep the labels.

    Returns:
        The newest version, and the `ids` that this call relabelled.

    Raises:
        UsageError: An id or a label is unknown. Nothing is changed.
        ShardmillError: The file cannot be read, or the gate failed.

    Example:
        shardmill.relabel("s3://bucket/photos", {"3f9a0c17b2d44e6a81c05d72": "dog"})
    """
    return _correct(labels, locals(), removes=False)


@documented(CorrectionArguments)
def remove(
    dataset: Location,
    ids: Location | Iterable[Any],
    *,
    undo: bool = False,
    suite: Any = None,
    fail_on: Sequence[str] = (),
    silence: Sequence[str] = (),
    workers: int | None = None,
    dask: str | None = None,
    dry_run: bool = False,
) -> CorrectionResult:
    """Make a version of `dataset` without some images.

    `ids` is a CSV with the column id, or a list of ids. The source is not touched, and later
    publishes leave the images out too. Earlier versions keep them until they are vacuumed.

    Returns:
        The newest version, and the earlier versions and tags that still hold the images.

    Raises:
        UsageError: An id is unknown, or a split would be left empty. Nothing is changed.
        ShardmillError: The file cannot be read, or the gate failed.

    Example:
        shardmill.remove("s3://bucket/photos", "takedowns.csv").still_in
    """
    return _correct(ids, locals(), removes=True)


def _correct(given: Any, arguments: Mapping[str, Any], *, removes: bool) -> CorrectionResult:
    options = CorrectionArguments.among(arguments).only(Options)
    dataset, undo = arguments["dataset"], arguments["undo"]
    result = correct_steps.correct(
        dataset, given, options, _engine(options), current_progress(), removes=removes, undo=undo
    )
    event = REMOVED if removes else RELABELLED
    return announced(event, dataset, result, images=len(result.ids), undo=undo)


@takes(ConvertArguments)
def convert_parquet_to_imagenet_folder(*args: Any, **kwargs: Any) -> ConvertResult:
    """Write train/, test/ and metadata.json directly in `output_dir`, with no versions.

    A later call adds the shards that the tree does not hold yet.

    Returns:
        The tree's path and rows, and how many shards this call converted.

    Raises:
        ShardmillError: The same errors as from `publish`.

    Example:
        shardmill.convert_parquet_to_imagenet_folder("imagenet/data", "imagenet-tree", 0, 9)
    """
    arguments = ConvertArguments(*args, **kwargs)
    return convert_steps.convert(
        arguments.parquet_dir,
        arguments.output_dir,
        (arguments.train_start, arguments.train_end),
        arguments.val_file,
        arguments.only(Options),
        current_progress(),
    )


def _runs_as_flow(prefect: bool | None, options: Options) -> bool:
    # A dry run leaves nothing behind, in Prefect either, unless that is asked for.
    return not options.dry_run and server_is_configured() if prefect is None else prefect


def _engine(options: Options) -> Executor:
    if options.dask is None:
        return ThreadExecutor()
    from shardmill.tasks.pipeline.dask import DaskExecutor

    return DaskExecutor(options.dask)


def _run_flow(flow: str, source: Location, dataset: Location, options: Options, **more: Any) -> Any:
    # A URL with a secret is refused here, before Prefect records the arguments.
    locations = [open_storage(location).location for location in (source, dataset)]
    with no_telemetry():
        from shardmill.flows.server import any_server

        with any_server():
            return getattr(flows, flow)(*locations, **options.changed(), **more)
