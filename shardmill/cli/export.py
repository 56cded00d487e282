"""The commands that hand a version to other tools."""

from typing import Annotated

from typer import Argument, Option

from shardmill._spelling import option
from shardmill._words import rows_text
from shardmill.cli.options import Ref
from shardmill.cli.text import print_fields, say


def export(
    dataset: Ref,
    directory: Annotated[str, Argument(metavar="DIR", help="A new or empty folder, or a URL.")],
    format: Annotated[
        str | None,
        Option(metavar="tfrecord|binary", help="Criteo: binary writes the three .bin files."),
    ] = None,
    dali_index: Annotated[
        bool, Option("--dali-index", help="Criteo: write DALI's .idx file beside each part.")
    ] = False,
) -> None:
    """Copy a version out as a plain folder, checking every file."""
    from shardmill.cli.progress import shown_progress
    from shardmill.storage.locations import open_storage
    from shardmill.store.versions import open_version
    from shardmill.tasks.export.formats import check_format, exporter

    check_format(format, dali_index)
    version, target = open_version(dataset), open_storage(directory)
    copy_out = exporter(version, target, format, dali_index)
    with shown_progress() as progress:
        progress.stage("Exporting", version.entry.bytes, "bytes")
        copied = copy_out(progress.advance)
    fields = {"path": target.root, "files": f"{copied:,}", "rows": rows_text(version.entry.rows)}
    print_fields(f"Exported version {version.number}", fields)


def croissant(
    dataset: Ref,
    license: Annotated[str | None, Option(metavar="URL", help="The data's licence.")] = None,
    creator: Annotated[
        list[str] | None, Option(metavar="NAME", help="A person who made it. May be repeated.")
    ] = None,
    organization: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="An organization that made it. May be repeated."),
    ] = None,
    name: Annotated[str | None, Option(help="By default, the dataset folder's.")] = None,
    description: Annotated[str | None, Option(help="By default, its kind and rows.")] = None,
    url: Annotated[str | None, Option(help="Its home page.")] = None,
    export: Annotated[
        str | None, Option(metavar="DIR", help="Describe this export of it, and write there.")
    ] = None,
) -> None:
    """Describe a version in a Croissant file, and print where that is."""
    from shardmill.storage.locations import open_storage
    from shardmill.store.versions import open_version
    from shardmill.tasks.export.croissant import About, write_croissant

    about = About(name, description, license, creator or [], organization or [], url)
    print(write_croissant(open_version(dataset), about, open_storage(export) if export else None))
    given = {
        option("license"): license,
        f"{option('creator')} or {option('organization')}": creator or organization,
    }
    if missing := [flag for flag, value in given.items() if not value]:
        say(f"Croissant asks for a licence and a creator. Give {' and '.join(missing)}.")
