"""The commands, and how their failures become exit codes.

Only the command that is asked for is imported, and it imports what it needs when it runs, so that
`--help` is quick.
"""

import sys
from collections.abc import Collection
from importlib import import_module

import typer

from shardmill import ShardmillError, UsageError, __version__
from shardmill._spelling import as_flag, spelled
from shardmill.cli.help import GroupedCommand
from shardmill.cli.text import say

# Each command is the function of that name in a module of this package.
COMMANDS = {
    "demo": ("demo", "Publish small made-up sources, and read batches back."),
    "publish": ("write", "Convert and check a source, and make it the next version."),
    "backfill": ("write", "Publish a range of days as one version."),
    "schema": ("schema", "Draft a schema for a click log that has columns of its own."),
    "serve": ("serve", "Run scheduled publishes, backfills and vacuums in Prefect."),
    "alerts": ("serve", "Rerun a work pool's crashed runs, and notify of its failures."),
    "convert": ("write", "Write a plain tree of images, with no versions."),
    "versions": ("read", "List a dataset's versions."),
    "show": ("read", "Describe a version."),
    "path": ("read", "Print a version's folder."),
    "files": ("read", "Print a version's data files."),
    "verify": ("read", "Find a version's missing, altered or extra files."),
    "report": ("report", "Find, open or save a run's HTML report."),
    "diff": ("read", "Compare two versions."),
    "export": ("export", "Copy a version out as a plain folder."),
    "croissant": ("export", "Describe a version in a Croissant file."),
    "tag": ("manage", "Name a version, which keeps it from being vacuumed."),
    "rollback": ("manage", "Make a new version with an earlier one's content."),
    "drop": ("manage", "Make a new version without some partitions."),
    "relabel": ("correct", "Make a new version in which some images have other labels."),
    "remove": ("correct", "Make a new version without some images."),
    "vacuum": ("manage", "Expire old versions, and delete their files."),
}


def make_app(wanted: Collection[str] = COMMANDS.keys()) -> typer.Typer:
    """Return the program. Commands that are not `wanted` are only listed in its help."""
    app = typer.Typer(
        help="Turn raw training data into checked, versioned datasets, on disk or on S3.",
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name, (module, summary) in COMMANDS.items():
        register = app.command(name, cls=GroupedCommand, short_help=summary)
        if name in wanted:
            register(getattr(import_module(f"shardmill.cli.{module}"), name))
        else:
            register(lambda: None)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"shardmill {__version__}")
        raise typer.Exit


def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    pass


def run() -> None:
    try:
        with spelled(as_flag):
            make_app(sys.argv[1:])(prog_name="shardmill")
    except ShardmillError as error:
        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except MemoryError:
        say("Error: Memory ran out. Finished parts are kept: run again with fewer --workers.")
        sys.exit(1)
