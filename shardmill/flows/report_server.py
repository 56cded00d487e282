"""Serving the reports of datasets on disk, on loopback, for as long as `serve` runs.

A link is a random name. A file of that name in Prefect's home folder holds the report's path, so a
request never names a path, and a link outlives the process that made it.
"""

import os
import re
import secrets
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from prefect.logging import get_logger
from prefect.settings import get_current_settings

from shardmill.storage.locations import open_storage
from shardmill.store.records import digest
from shardmill.store.reports import GONE, is_report

_ADDRESS = "SHARDMILL_REPORT_SERVER"  # The variable by which `serve` tells its runs.
_HEADERS = {
    # Prefect's API takes requests from any origin, so a page must run no script at all.
    "Content-Security-Policy": (
        "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def served_link(report: str) -> str | None:
    """Return a new link to the report at this path, or None if no `serve` started this process."""
    if not (address := os.environ.get(_ADDRESS)):
        return None
    name = secrets.token_hex(16)
    (_folder() / name).write_bytes(os.fsencode(report))
    return f"{address}/{name}"


@contextmanager
def serving_reports(datasets: Iterable[str]) -> Iterator[None]:
    """Answer the links of the runs that start in this block, if any of `datasets` is on disk."""
    roots = [storage.root for storage in map(open_storage, datasets) if storage.is_local]
    if not roots:
        yield
        return
    # By dataset, because another `serve` may share the folder, and a config may gain datasets.
    port_files = [_folder() / f"{digest(root)}.port" for root in roots]
    with _listen(next((int(f.read_text() or 0) for f in port_files if f.exists()), 0)) as server:
        for file in port_files:
            file.write_text(str(server.server_port))
        os.environ[_ADDRESS] = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            del os.environ[_ADDRESS]
            server.shutdown()


def _folder() -> Path:
    folder = get_current_settings().home / "shardmill-reports"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _listen(earlier_port: int) -> ThreadingHTTPServer:
    with suppress(OSError):
        return ThreadingHTTPServer(("127.0.0.1", earlier_port), _Handler)
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    get_logger("shardmill").warning(
        "Port %d is taken, so reports are served on port %d. Put that port in an earlier link.",
        *(earlier_port, server.server_port),
    )
    return server


def _answer(path: str) -> tuple[HTTPStatus, bytes]:
    if not (re.fullmatch("/[0-9a-f]{32}", path) and (link := _folder() / path[1:]).exists()):
        return HTTPStatus.NOT_FOUND, b"This is not a link to a report. Open it from its run."
    try:
        page = Path(os.fsdecode(link.read_bytes())).read_bytes()
    except FileNotFoundError:
        return HTTPStatus.GONE, f"This report {GONE}".encode()
    except OSError as error:
        return HTTPStatus.FORBIDDEN, f"This report cannot be read: {error.strerror}.".encode()
    if not is_report(page):  # Whoever can write the dataset could link it to any file.
        return HTTPStatus.FORBIDDEN, b"Another file has taken the place of this report."
    return HTTPStatus.OK, page


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        status, body = _answer(self.path)
        self.send_response(status)
        kind = "html" if status is HTTPStatus.OK else "plain"
        for header in {**_HEADERS, "Content-Type": f"text/{kind}; charset=utf-8"}.items():
            self.send_header(*header)
        self.end_headers()
        with suppress(ConnectionError):  # The tab was closed.
            self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """Log nothing: a request's path is the key to a report."""
