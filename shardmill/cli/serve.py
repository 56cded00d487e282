"""The commands that run a config's schedules, and that watch a work pool's."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from shardmill._errors import UsageError
from shardmill._spelling import option
from shardmill._words import count
from shardmill.cli.options import takes_flags
from shardmill.cli.text import print_fields, say
from shardmill.flows.alert_options import AlertOptions

if TYPE_CHECKING:
    from shardmill.flows.config_sections import DatasetConfig


def serve(
    config: Annotated[str, Argument(help="A YAML or TOML file that lists datasets.")],
    port: Annotated[
        int | None,
        Option(
            min=1, max=65535, metavar="N", help="For the server that this starts; by default 4200."
        ),
    ] = None,
    check: Annotated[bool, Option("--check", help="Only check the file.")] = False,
    move: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="Replace this dataset's deployments, even if they have another destination or "
            "are on a work pool. May be repeated.",
        ),
    ] = None,
) -> None:
    """Serve scheduled publishes, backfills and vacuums through Prefect, until stopped."""
    from shardmill.flows.config import load_config

    settings = load_config(config)
    if unknown := sorted({*(move or ())} - settings.datasets.keys()):
        raise UsageError(
            f"{option('move')} names {unknown[0]!r}, which {config} lacks. "
            f"Its datasets are: {', '.join(settings.datasets)}."
        )
    for name, dataset in settings.datasets.items():
        print_fields(name, _described(dataset))
    if check:
        return
    from shardmill.flows.serve import serve as run

    sys.stdout.flush()
    say("Starting Prefect")

    def started(ui: str) -> None:
        print(f"Serving. The Prefect UI is at {ui}", flush=True)

    run(settings, port, started, move or ())


@takes_flags(AlertOptions)
def alerts(
    name: Annotated[str, Argument(help="The name of the dataset's deployments, such as clicks.")],
    delete: Annotated[bool, Option("--delete", help="Remove the automations.")] = False,
    **arguments: Any,
) -> None:
    """Make or update the Prefect automations that watch a dataset's runs on a work pool."""
    options = AlertOptions(**arguments)
    from shardmill.flows import automations

    automations.check_server()
    if delete:
        print(f"Removed {count(automations.remove(name), 'automation')}.")
    else:
        print_fields(name, automations.keep_for_pool(name, options))


def _described(dataset: "DatasetConfig") -> dict[str, str]:
    def when(schedule: str | None) -> str:
        return f"{schedule} ({dataset.timezone})" if schedule else "no schedule"

    fields = {"source": dataset.source, "destination": dataset.destination}
    fields |= {"publish": when(dataset.schedule), "vacuum": when(None)}
    if keys := dataset.not_for_backfill:
        fields["backfill"] = (
            f"none, since it cannot take {' or '.join(f'publish.{key}' for key in keys)}. "
            "Start a custom run of the publish instead."
        )
    if policy := dataset.vacuum:
        fields["vacuum"] = f"{when(policy.schedule)}, keep {policy.keep}, grace {policy.grace}"
    if size := dataset.publish_arguments().get("keep_partitions"):
        fields["window"] = f"the newest {count(size, 'partition')}"
    return fields
