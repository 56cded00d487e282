"""The commands that look after a dataset's versions."""

from typing import Annotated, Any

from typer import Argument, Option

import shardmill
from shardmill._arguments import DropArguments, VacuumArguments
from shardmill._spelling import option
from shardmill._words import count, some
from shardmill.cli import options as o
from shardmill.cli.text import one_line, print_result
from shardmill.cli.write import print_published


def tag(
    dataset: o.Ref,
    name: Annotated[str, Argument(help="The tag. It cannot be a number or latest.")],
    force: Annotated[
        bool, Option("--force", help="Move the tag if another version has it.")
    ] = False,
    delete: Annotated[bool, Option("--delete", help="Remove the tag.")] = False,
) -> None:
    """Name a version. A tagged version is never vacuumed."""
    from shardmill.flows import changes

    if delete:
        print(one_line(f"Removed the tag {name} from version {changes.untag(dataset, name)}."))
    else:
        print(one_line(f"Version {changes.tag(dataset, name, force=force)} has the tag {name}."))


def rollback(
    dataset: Annotated[str, Argument(metavar="DATASET@REF", help="The version to go back to.")],
    as_json: o.AsJson = False,
) -> None:
    """Make a new version with an earlier one's content."""
    from shardmill.flows import changes

    result = changes.rollback(dataset)
    title = f"{'' if result.changed else 'Nothing changed: '}version {result.version}"
    fields = {"path": result.path}
    if result.held:
        names = some([name or "the source" for name in result.held])
        fields["held back"] = f"{names}, until changed or published with {option('rebuild')}"
    if ids := result.undone:
        fields["undone"] = f"the corrections of {count(len(ids), 'image')}: {some(ids, shown=3)}"
    title = f"{title} has the content of version {result.restored}".capitalize()
    print_result(result, (title, fields), as_json)


@o.takes_flags(DropArguments)
def drop(
    partitions: Annotated[
        list[str] | None, Argument(metavar="PARTITION...", help="'' is the one without a name.")
    ] = None,
    as_json: o.AsJson = False,
    **arguments: Any,
) -> None:
    """Make a new version without some partitions."""
    from shardmill.cli.progress import shown_progress

    with shown_progress():
        result = shardmill.drop(arguments.pop("dataset"), *partitions or (), **arguments)
    print_published(result, as_json=as_json)


@o.takes_flags(VacuumArguments)
def vacuum(as_json: o.AsJson = False, **arguments: Any) -> None:
    """Expire old versions, and delete what is past the grace period."""
    from shardmill.store.vacuum import vacuum as run
    from shardmill.tasks.pipeline.summaries import of_vacuum

    result = run(**arguments)
    print_result(result, of_vacuum(result), as_json)
