"""`publish_flow`: a publish as a Prefect flow, called by hand or by a schedule."""

import datetime

from prefect import flow
from prefect.runtime import flow_run

from shardmill.flows import parameters as p
from shardmill.flows.executor import engine_for
from shardmill.flows.names import run_name
from shardmill.flows.reporting import reported
from shardmill.store.durations import parse_duration
from shardmill.tasks.model.progress import Progress
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline import days
from shardmill.tasks.pipeline.results import PublishResult
from shardmill.tasks.pipeline.run import publish
from shardmill.tasks.sources.arrival import Arrival, publish_on_arrival


def _day(date: datetime.date | None, timezone: str, lag_days: int) -> datetime.date:
    # Not the clock: a run that starts late, or is retried, still publishes its own day.
    return date or days.scheduled_day(flow_run.scheduled_start_time, timezone, lag_days)


def _name() -> str:
    given = flow_run.parameters
    if not days.is_dated(given["source"]):
        return run_name("publish", given["partition"])
    try:
        return run_name("publish", _day(given["date"], given["timezone"], given["lag_days"]))
    except (ValueError, OverflowError):  # The flow itself reports it.
        return run_name("publish")


@flow(name="shardmill-publish", flow_run_name=_name, persist_result=False)
def publish_flow(
    source: p.Source,
    dataset: p.Dataset,
    date: p.Day = None,
    kind: p.Kind = None,
    partition: p.Partition = None,
    expect: p.Expect = None,
    split: p.Split = None,
    max_rejected: p.MaxRejected = 0,
    resize: p.Resize = None,
    validate: p.Validate = "decode",
    image_column: p.ImageColumn = None,
    label_column: p.LabelColumn = None,
    text_column: p.TextColumn = None,
    unlabelled: p.Unlabelled = False,
    layout: p.Layout = None,
    train: p.Train = None,
    test: p.Test = None,
    ids: p.Ids = "vocabulary",
    modulo: p.Modulo = 40_000_000,
    dense_missing: p.DenseMissing = 0,
    dense_add: p.DenseAdd = 1,
    clip_dense: p.ClipDense = False,
    allow_shrink: p.AllowShrink = False,
    drop_leaked: p.DropLeaked = False,
    suite: p.Suite = None,
    fail_on: p.FailOn = None,
    silence: p.Silence = None,
    check_with_tensorflow: p.CheckWithTensorflow = False,
    rebuild: p.Rebuild = False,
    workers: p.Workers = None,
    dask: p.Dask = None,
    dry_run: p.DryRun = False,
    timezone: p.TimeZone = "UTC",
    lag_days: p.LagDays = 0,
    marker: p.Marker = None,
    quiet: p.Quiet = "0s",
    retries: p.Retries = 0,
    retry_delay: p.RetryDelay = "5m",
) -> PublishResult:
    """Convert a source, check it, and make it the next version of a dataset.

    With {date} in the source, the run publishes one day as a partition, once it has fully arrived.
    """
    arguments = locals()

    def work(progress: Progress) -> PublishResult:
        options, location = Options.among(arguments), source
        arrival, delay = Arrival.of(marker, quiet), parse_duration(retry_delay, "retry_delay")
        if days.is_dated(source) or date:
            days.check_dated(source, options)
            day = _day(date, timezone, lag_days)
            options, location = days.options_on(day, options), days.on_day(source, day)
        elif not (marker or arrival.quiet or retries):
            return publish(source, dataset, options, engine_for(dask), progress)
        return publish_on_arrival(
            *(location, dataset, options, engine_for(dask), progress),
            arrival=arrival,
            retries=retries,
            retry_delay=delay,
        )

    return reported(dataset, work)
