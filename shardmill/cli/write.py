"""The commands that convert data."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import shardmill
from shardmill._arguments import (
    NOT_IN_BACKFILL,
    BackfillArguments,
    ConvertArguments,
    PublishArguments,
)
from shardmill.cli.options import AsJson, takes_flags
from shardmill.cli.text import print_result, silence_prefect

if TYPE_CHECKING:
    from shardmill import PublishResult


@takes_flags(PublishArguments)
def publish(as_json: AsJson = False, **arguments: Any) -> None:
    """Convert SOURCE, check it, and make it the next version of DATASET."""
    _publish_with(shardmill.publish, arguments, as_json)


@takes_flags(BackfillArguments, without=NOT_IN_BACKFILL)
def backfill(as_json: AsJson = False, **arguments: Any) -> None:
    """Publish a range of days as one version of DATASET, and keep its other days."""
    _publish_with(shardmill.backfill, arguments, as_json)


def _publish_with(
    function: Callable[..., "PublishResult"], arguments: dict[str, Any], as_json: bool
) -> None:
    from shardmill.cli.progress import shown_progress
    from shardmill.flows.configured import server_is_configured

    silence_prefect()
    with shown_progress() as progress:
        if arguments["prefect"] is None and not arguments["dry_run"]:
            arguments["prefect"] = server_is_configured()
        if arguments["prefect"]:
            progress.stage("Starting Prefect")
        result = function(**arguments)
    print_published(result, as_json=as_json)


@takes_flags(ConvertArguments)
def convert(as_json: AsJson = False, **arguments: Any) -> None:
    """Write a plain train/, test/ and metadata.json tree, with no versions."""
    from shardmill.cli.progress import shown_progress
    from shardmill.tasks.pipeline.summaries import of_convert

    with shown_progress():
        result = shardmill.convert_parquet_to_imagenet_folder(**arguments)
    print_result(result, of_convert(result), as_json)


def print_published(result: "PublishResult", *, as_json: bool = False) -> None:
    from shardmill.tasks.pipeline.summaries import of_publish

    print_result(result, of_publish(result), as_json)
