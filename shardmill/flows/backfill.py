"""`backfill_flow`: a range of days as one version."""

from typing import Any

from prefect import flow
from prefect.runtime import flow_run

from shardmill._arguments import NOT_IN_BACKFILL, BackfillFlowArguments
from shardmill.flows.attempts import summarize_stop
from shardmill.flows.executor_choice import executor_for
from shardmill.flows.names import run_name
from shardmill.flows.parameters import takes_parameters
from shardmill.flows.reporting import reported
from shardmill.tasks.model.progress import Progress
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline.backfill import backfill
from shardmill.tasks.pipeline.days import days_between
from shardmill.tasks.pipeline.results import BackfillResult
from shardmill.tasks.sources.arrival import Arrival

# Programs may give these by position. An option that is declared later needs no place here.
_BY_POSITION = """
    source dataset start end require_every_day dry_run rebuild max_rejected allow_shrink kind
    expect split resize validate image_column label_column text_column unlabelled layout ids
    modulo dense_missing dense_add clip_dense drop_leaked suite fail_on silence
    check_with_tensorflow workers dask marker quiet
"""


def _name() -> str:
    return run_name("backfill", flow_run.parameters["start"], "to", flow_run.parameters["end"])


@flow(
    name="shardmill-backfill",
    flow_run_name=_name,
    persist_result=False,
    on_cancellation=[summarize_stop],
    on_crashed=[summarize_stop],
)
@takes_parameters(BackfillFlowArguments, _BY_POSITION.split(), without=NOT_IN_BACKFILL)
def backfill_flow(**given: Any) -> BackfillResult:
    """Publish the days from start to end as one version.

    Days that are already current are skipped, missing ones are named, and all others are kept
    unless they leave the window of keep_partitions.
    """

    def work(progress: Progress) -> BackfillResult:
        arguments = BackfillFlowArguments(**given)
        days, options = days_between(arguments.start, arguments.end), arguments.only(Options)
        return backfill(
            *(
                given["source"],
                given["dataset"],
                days,
                options,
                executor_for(options.dask),
                progress,
            ),
            arrival=Arrival.of(arguments.marker, arguments.quiet),
            require_every_day=arguments.require_every_day,
            skip_damaged=arguments.skip_damaged,
            test_days=arguments.test_days,
        )

    return reported(given["dataset"], work)
