"""The command that runs a config's schedules."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from shardmill._words import count
from shardmill.cli.text import print_fields, say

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
) -> None:
    """Serve scheduled publishes, backfills and vacuums through Prefect, until stopped."""
    from shardmill.flows.config import load_config

    settings = load_config(config)
    for name, dataset in settings.datasets.items():
        print_fields(name, _described(dataset))
    if check:
        return
    from shardmill.flows.serve import serve as run

    sys.stdout.flush()
    say("Starting Prefect")
    run(settings, port, lambda ui: print(f"Serving. The Prefect UI is at {ui}", flush=True))


def _described(dataset: "DatasetConfig") -> dict[str, str]:
    def when(schedule: str | None) -> str:
        return f"{schedule} ({dataset.timezone})" if schedule else "no schedule"

    fields = {"source": dataset.source, "destination": dataset.destination}
    fields |= {"publish": when(dataset.schedule), "vacuum": when(None)}
    if policy := dataset.vacuum:
        fields["vacuum"] = f"{when(policy.schedule)}, keep {policy.keep}, grace {policy.grace}"
    if size := dataset.publish_arguments().get("keep_partitions"):
        fields["window"] = f"the newest {count(size, 'partition')}"
    return fields
