"""`backfill_flow`: a range of days as one version."""

from prefect import flow
from prefect.runtime import flow_run

from shardmill.flows import parameters as p
from shardmill.flows.executor import engine_for
from shardmill.flows.names import run_name
from shardmill.flows.reporting import reported
from shardmill.tasks.model.progress import Progress
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline.backfill import backfill
from shardmill.tasks.pipeline.days import days_between
from shardmill.tasks.pipeline.results import BackfillResult
from shardmill.tasks.sources.arrival import Arrival


def _name() -> str:
    return run_name("backfill", flow_run.parameters["start"], "to", flow_run.parameters["end"])


@flow(name="shardmill-backfill", flow_run_name=_name, persist_result=False)
def backfill_flow(
    source: p.Source,
    dataset: p.Dataset,
    start: p.Start,
    end: p.End,
    require_every_day: p.RequireEveryDay = False,
    dry_run: p.DryRun = False,
    rebuild: p.Rebuild = False,
    max_rejected: p.MaxRejected = 0,
    allow_shrink: p.AllowShrink = False,
    kind: p.Kind = None,
    expect: p.Expect = None,
    split: p.Split = None,
    resize: p.Resize = None,
    validate: p.Validate = "decode",
    image_column: p.ImageColumn = None,
    label_column: p.LabelColumn = None,
    text_column: p.TextColumn = None,
    unlabelled: p.Unlabelled = False,
    layout: p.Layout = None,
    ids: p.Ids = "vocabulary",
    modulo: p.Modulo = 40_000_000,
    dense_missing: p.DenseMissing = 0,
    dense_add: p.DenseAdd = 1,
    clip_dense: p.ClipDense = False,
    drop_leaked: p.DropLeaked = False,
    suite: p.Suite = None,
    fail_on: p.FailOn = None,
    silence: p.Silence = None,
    check_with_tensorflow: p.CheckWithTensorflow = False,
    workers: p.Workers = None,
    dask: p.Dask = None,
    marker: p.Marker = None,
    quiet: p.Quiet = "0s",
) -> BackfillResult:
    """Publish the days from start to end as one version.

    Days that are already current are skipped, missing ones are named, and all others are kept.
    """
    arguments = locals()

    def work(progress: Progress) -> BackfillResult:
        days, options = days_between(start, end), Options.among(arguments)
        return backfill(
            *(source, dataset, days, options, engine_for(dask), progress),
            arrival=Arrival.of(marker, quiet),
            require_every_day=require_every_day,
        )

    return reported(dataset, work)
