"""The command that drafts a schema."""

from typing import Annotated

from typer import Argument, Option

from shardmill.tasks.model.declarations import declarations
from shardmill.tasks.model.options import CommonOptions

_EXCLUDE = declarations(CommonOptions)["exclude"]


def schema(
    source: Annotated[
        str, Argument(help="Parquet or delimited text: a folder, a file or a pattern.")
    ],
    label: Annotated[str, Option(metavar="COLUMN", help="The column that a model should predict.")],
    header: Annotated[
        str | None, Option(metavar="NAME,...", help="The columns of text files with no header.")
    ] = None,
    exclude: Annotated[
        list[str] | None, Option(metavar=_EXCLUDE.metavar, help=f"{_EXCLUDE.help} May be repeated.")
    ] = None,
) -> None:
    """Print a commented draft of a schema for SOURCE, to save and give to `publish --schema`."""
    from shardmill.tasks.clicks.drafting.draft import draft_schema

    names = [name.strip() for name in header.split(",")] if header else []
    print(draft_schema(source, label, header=names, exclude=exclude or ()), end="")
