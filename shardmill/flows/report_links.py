"""The artifact that opens a run's report."""

import shlex
import socket
from urllib.parse import quote

from prefect import get_run_logger

from shardmill._words import plain
from shardmill.flows.artifacts import Artifacts
from shardmill.flows.report_server import served_link
from shardmill.flows.server import shown_url
from shardmill.storage.base import Storage
from shardmill.storage.locations import open_storage

_TITLE = "**The report.**"


def show_report(artifacts: Artifacts, dataset: str, report: str | None) -> None:
    """Give the current run a link to `report`, or else the command that opens it.

    A link lets its holder read that one report, so it goes into this artifact and nowhere else.
    The artifact has no key, which keeps the link out of the events that automations pass on.
    """
    if report is None:
        return
    storage = open_storage(dataset)
    # An indented line is code, whatever Markdown the path holds.
    line = f"shardmill report {shlex.quote(storage.locate(report))} --open"
    command = "\n\n    " + plain(line).replace("\n", " ")
    try:
        link = _link(storage, report)
    except Exception as error:  # Each store has errors of its own, which may quote a signature.
        get_run_logger().warning("Could not make a link to the report: %s", type(error).__name__)
        link = None
    if link is None:
        where = f" on {socket.gethostname()}" if storage.is_local else ""
        text = f"To open the report, run this{where}:{command}"
        artifacts.create("markdown", None, f"{_TITLE} A command opens it.", text)
        return
    url = quote(shown_url(link[0]), safe="%/:?&=+@[]")  # A parenthesis would end it in Markdown.
    # This is what Prefect stores for a link artifact.
    artifacts.create("markdown", None, f"{_TITLE} {link[1]}{command}", f"[Open the report]({url})")


def _link(storage: Storage, report: str) -> tuple[str, str] | None:
    """Return a link, and the words that say when it works."""
    if storage.is_local:
        url, host = served_link(report), socket.gethostname()
        limit = f"The link works on {host} while `shardmill serve` runs. Otherwise, run there:"
        return (url, limit) if url else None
    from shardmill.storage.links import signed_link  # It loads s3fs.

    if not (link := signed_link(storage, report.removeprefix(f"{storage.root}/"))):
        return None
    sooner = ", or sooner with the run's temporary credentials" * link.may_end_sooner
    return link.url, (
        f"The link expires on {link.expires_at:%Y-%m-%d at %H:%M} UTC{sooner}. After that, this "
        "command opens the report, until a vacuum deletes it:"
    )
