"""`publish_flow`: a publish as a Prefect flow, called by hand or by a schedule."""

import os
from typing import Any

from prefect import flow
from prefect.runtime import flow_run

from shardmill._arguments import PublishFlowArguments
from shardmill._spelling import option
from shardmill.flows.attempts import current_run, summarize_stop
from shardmill.flows.executor_choice import executor_for
from shardmill.flows.names import run_name
from shardmill.flows.parameters import takes_parameters
from shardmill.flows.reporting import reported
from shardmill.flows.run_day import day_of
from shardmill.store.durations import parse_duration
from shardmill.tasks.model.progress import Progress
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline import days
from shardmill.tasks.pipeline.results import PublishResult
from shardmill.tasks.pipeline.run import publish
from shardmill.tasks.pipeline.unattended import publish_on_arrival
from shardmill.tasks.sources.arrival import Arrival

# Programs may give these by position. An option that is declared later needs no place here.
_BY_POSITION = """
    source dataset date kind partition expect split max_rejected resize validate image_column
    label_column text_column unlabelled layout train test ids modulo dense_missing dense_add
    clip_dense allow_shrink drop_leaked suite fail_on silence check_with_tensorflow rebuild
    workers dask dry_run timezone lag_days marker quiet retries retry_delay
"""


def _name() -> str:
    return run_name("publish", day_of(current_run()) or flow_run.parameters["partition"])


@flow(
    name="shardmill-publish",
    flow_run_name=_name,
    persist_result=False,
    on_cancellation=[summarize_stop],
    on_crashed=[summarize_stop],
)
@takes_parameters(PublishFlowArguments, _BY_POSITION.split())
def publish_flow(**given: Any) -> PublishResult:
    """Convert a source, check it, and make it the next version of a dataset.

    With {date} in the source, the run publishes one day as a partition, once it has fully arrived.
    """
    return reported(given["dataset"], lambda shown: _publish(PublishFlowArguments(**given), shown))


def _publish(arguments: PublishFlowArguments, progress: Progress) -> PublishResult:
    source, dataset, options = (
        os.fspath(arguments.source),
        arguments.dataset,
        arguments.only(Options),
    )
    arrival = Arrival.of(arguments.marker, arguments.quiet)
    delay = parse_duration(arguments.retry_delay, option("retry_delay"))
    if days.is_dated(source) or arguments.date:
        days.check_dated(source, options)
        # Not the clock: a run that starts late, or is retried, still publishes its own day.
        scheduled = flow_run.scheduled_start_time
        day = arguments.date or days.scheduled_day(
            scheduled, arguments.timezone, arguments.lag_days
        )
        options, source = days.options_on(day, options), days.on_day(source, day)
    elif not (arrival.marker or arrival.quiet or arguments.retries):
        return publish(source, dataset, options, executor_for(options.dask), progress)
    return publish_on_arrival(
        *(source, dataset, options, executor_for(options.dask), progress),
        arrival=arrival,
        retries=arguments.retries,
        retry_delay=delay,
    )
