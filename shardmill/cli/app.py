"""The commands, and how their failures become exit codes.

Each command imports what it needs when it runs, so that `--help` is quick.
"""

import sys

import typer

from shardmill import ShardmillError, UsageError, __version__
from shardmill._spelling import as_flag, spelled
from shardmill.cli import demo, export, manage, read, report, serve, write
from shardmill.cli.options import GroupedCommand
from shardmill.cli.text import say

app = typer.Typer(
    help="Turn raw training data into checked, versioned datasets, on disk or on S3.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

for command in (
    demo.demo,
    write.publish,
    write.backfill,
    serve.serve,
    write.convert,
    read.versions,
    read.show,
    read.path,
    read.files,
    read.verify,
    report.report,
    read.diff,
    export.export,
    export.croissant,
    manage.tag,
    manage.rollback,
    manage.drop,
    manage.vacuum,
):
    app.command(cls=GroupedCommand)(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"shardmill {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    pass


def run() -> None:
    try:
        with spelled(as_flag):
            app(prog_name="shardmill")
    except ShardmillError as error:
        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
