"""The commands that look after a dataset's versions."""

from typing import Annotated

from typer import Argument, Option

import shardmill
from shardmill._words import some
from shardmill.cli import options as o
from shardmill.cli.text import one_line, print_result
from shardmill.cli.write import print_published


def tag(
    dataset: o.Ref,
    name: Annotated[str, Argument(help="Never a number or latest.")],
    force: Annotated[bool, Option("--force", help="Move it if another version has it.")] = False,
    delete: Annotated[bool, Option("--delete", help="Remove the tag.")] = False,
) -> None:
    """Name a version. A tagged version is never vacuumed."""
    from shardmill.store import tags

    if delete:
        print(one_line(f"Removed the tag {name} from version {tags.untag(dataset, name)}."))
    else:
        print(one_line(f"Version {tags.tag(dataset, name, force=force)} has the tag {name}."))


def rollback(
    dataset: Annotated[str, Argument(metavar="DATASET@REF", help="The version to go back to.")],
    as_json: o.AsJson = False,
) -> None:
    """Make a new version with an earlier one's content."""
    from shardmill.store.rollback import rollback as roll_back

    result = roll_back(dataset)
    title = f"{'' if result.changed else 'Nothing changed: '}version {result.version}"
    fields = {"path": result.path}
    if result.held:
        names = some([name or "the source" for name in result.held])
        fields["held back"] = f"{names}, until changed or published with --rebuild"
    title = f"{title} has the content of version {result.restored}".capitalize()
    print_result(result, (title, fields), as_json)


def drop(
    dataset: o.Dataset,
    partitions: Annotated[
        list[str], Argument(metavar="PARTITION...", help="'' is the one without a name.")
    ],
    workers: o.Workers = None,
    dask: o.Dask = None,
    dry_run: o.DryRun = False,
    as_json: o.AsJson = False,
) -> None:
    """Make a new version without some partitions."""
    from shardmill.cli.progress import shown_progress

    with shown_progress():
        result = shardmill.drop(dataset, *partitions, workers=workers, dask=dask, dry_run=dry_run)
    print_published(result, as_json=as_json)


def vacuum(
    dataset: o.Dataset,
    keep: Annotated[int, Option(metavar="N", help="Versions to keep, beside the tagged ones.")],
    grace: Annotated[
        str, Option(metavar="TIME", help="How long expired and abandoned files stay.")
    ] = "7d",
    dry_run: o.DryRun = False,
    as_json: o.AsJson = False,
) -> None:
    """Expire old versions, and delete what is past the grace period."""
    from shardmill.store.vacuum import vacuum as run
    from shardmill.tasks.pipeline.summaries import of_vacuum

    result = run(dataset, keep, grace, dry_run=dry_run)
    print_result(result, of_vacuum(result), as_json)
