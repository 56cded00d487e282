"""`shardmill report`."""

import tempfile
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from shardmill._errors import StorageError, UsageError
from shardmill._spelling import option
from shardmill.cli.text import TIME, print_table, say

if TYPE_CHECKING:
    from shardmill.store.reports import StoredReport


def report(
    dataset: Annotated[
        str,
        Argument(
            metavar="DATASET[@REF]",
            help="REF is a version number or a tag. A report's own location works too.",
        ),
    ],
    failed: Annotated[
        bool, Option("--failed", help="The report of the newest run that failed the gate.")
    ] = False,
    every: Annotated[bool, Option("--all", help="List every report, oldest first.")] = False,
    in_browser: Annotated[bool, Option("--open", help="Open it in a browser.")] = False,
    save: Annotated[str | None, Option(metavar="FILE", help="Copy it to this file.")] = None,
    data_docs: Annotated[
        str | None,
        Option(metavar="DIR", help="Write its checks as Great Expectations' Data Docs."),
    ] = None,
) -> None:
    """Print where a run's HTML report is, or open or save it."""
    from shardmill.storage.locations import open_storage
    from shardmill.store.reports import find_report, report_at
    from shardmill.store.versions import split_ref

    named = report_at(dataset)
    if (failed or every) and (named or split_ref(dataset)[1] is not None):
        raise UsageError(
            f"{option('failed')} and {option('all')} are about a whole dataset. "
            + ("Give the dataset, not one of its reports." if named else "Leave out the @.")
        )
    if every and (in_browser or save or data_docs):
        raise UsageError(f"{option('all')} only lists. Leave it out to open or save one report.")
    if data_docs and not open_storage(data_docs).is_local:
        raise UsageError(
            f"Data Docs are built only on disk. Give {option('data_docs')} a local folder."
        )
    if save and data_docs:
        raise UsageError(f"Give only one of {option('save')} and {option('data_docs')}.")
    if every:
        _list(dataset, failed)
        return
    found, later = (named, None) if named else find_report(dataset, failed=failed)
    location = found.url
    if save:
        location = _save(found, save)
    if data_docs:
        from shardmill.tasks.quality.data_docs import write_data_docs

        location = write_data_docs(found, Path(open_storage(data_docs).root))
    print(location)
    if not (found.passed or failed or named):
        say("No version is published. This is the report of the run that failed.")
    if later:
        say(
            f"A later run failed, at {later.written_at:{TIME}}. "
            f"Add {option('failed')} for its report."
        )
    if in_browser:
        _open(location, found)


def _save(found: "StoredReport", location: str) -> str:
    from shardmill.storage.locations import open_storage
    from shardmill.storage.s3_settings import split_settings
    from shardmill.store.reports import MARKED_BYTES, is_report

    target = open_storage(location)
    if split_settings(location)[0].endswith("/") or (
        target.is_local and Path(target.root).is_dir()
    ):
        target = open_storage(target.locate(target.url("report.html")))
    page, old = found.read(), target.stat("")
    if old and old.size and not is_report(target.read_range("", 0, min(old.size, MARKED_BYTES))):
        raise UsageError(f"{target.root} exists, and is not a report. Give another name.")
    if not target.is_local:
        target.write("", page)
        return target.root
    try:  # Not through the storage, which would leave its folder for temporary files.
        Path(target.root).parent.mkdir(parents=True, exist_ok=True)
        Path(target.root).write_bytes(page)
    except OSError as error:
        raise StorageError(
            f"Cannot write {target.root}: {error.strerror}. Give another place."
        ) from error
    return target.root


def _list(dataset: str, failed: bool) -> None:
    from shardmill.store.reports import every_report

    rows = [
        (
            f"{found.written_at:{TIME}}",
            "passed" if found.passed else "failed",
            str(found.version.number if found.version else "-"),
            found.url,
        )
        for found in every_report(dataset)
        if not (failed and found.passed)
    ]
    print_table([("written", "gate", "version", "report"), *rows])


def _open(location: str, found: "StoredReport") -> None:
    if "://" in location:
        # It must outlive this process, since nothing tells when the browser has read it.
        with tempfile.NamedTemporaryFile(prefix="shardmill-", suffix=".html", delete=False) as copy:
            copy.write(found.read())
        location = copy.name
    if not webbrowser.open(Path(location).as_uri()):
        say(f"No browser could be started. Open {location} yourself.")
