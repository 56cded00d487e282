"""The links to reports on disk, and the server that answers them."""

import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import urllib3

import shardmill
from shardmill.flows.report_server import served_link, serving_reports
from tests.support.browser import browser_page
from tests.support.sources import write_criteo

pytestmark = pytest.mark.slow


def get(link, path=None):
    """Send `path` as it is written, without the tidying that a client would do."""
    parts = urlsplit(link)
    with socket.create_connection((parts.hostname, parts.port)) as connection:
        connection.sendall(f"GET {path or parts.path} HTTP/1.0\r\n\r\n".encode())
        head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    return int(head.split()[1]), body


@pytest.fixture
def report(source, data):
    write_criteo(source)
    return shardmill.publish(source, data, prefect=False).report


def test_a_link_opens_its_report_and_nothing_else(report, data, disk):
    with serving_reports([data]):
        link = served_link(report)
        assert (urlsplit(link).hostname, get(link)) == ("127.0.0.1", (200, data.at(report).read()))
        name = urlsplit(link).path
        altered = name[:-1] + ("0" if name[-1] != "0" else "1")
        for path in ("/", altered, name[:-1], f"{name}/../manifest.parquet", f"/..{name}", report):
            assert get(link, path) == (
                404,
                b"This is not a link to a report. Open it from its run.",
            )
        Path(report).unlink()
        Path(report).symlink_to((disk / "notes.html").write(b"<p>private"))
        assert get(link) == (403, b"Another file has taken the place of this report.")
    assert served_link(report) is None


def test_a_link_outlives_a_restart_and_says_when_a_vacuum_took_its_report(report, source, data):
    with serving_reports([data]):
        link = served_link(report)
    with serving_reports([f"{data}-added", data]):
        assert get(link)[0] == 200
        write_criteo(source, 1)
        shardmill.publish(source, data, prefect=False)
        shardmill.vacuum(data, keep=1, grace="0s")
        reply = urllib3.request("GET", link)
    assert (reply.status, reply.headers["Content-Type"]) == (410, "text/plain; charset=utf-8")
    assert reply.data.startswith(b"This report no longer exists. A vacuum deletes")


def test_a_taken_port_is_named_and_does_not_stop_serve(report, data, caplog):
    with serving_reports([data]):
        port = urlsplit(served_link(report)).port
    with socket.create_server(("127.0.0.1", port)), serving_reports([data]):
        assert get(served_link(report))[0] == 200
    assert f"Port {port} is taken" in caplog.text


def test_a_page_runs_no_script_and_has_no_origin(data, disk):
    page = b'<meta name="generator" content="shardmill"><p>a<script>document.title="ran"</script>'
    with serving_reports([data]), browser_page() as tab:
        tab.goto(served_link((disk / "report.html").write(page)))
        assert (tab.inner_text("p"), tab.title(), tab.evaluate("origin")) == ("a", "", "null")
