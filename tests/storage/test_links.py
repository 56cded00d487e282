"""Signed links to one stored page."""

from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import pytest
import s3fs
import urllib3
from fsspec.asyn import sync
from fsspec.implementations.memory import MemoryFileSystem

from shardmill.storage import links
from shardmill.storage.locations import open_storage
from tests.support import proxy as proxies


def test_it_opens_that_page_and_no_other_file(seaweed):
    folder = seaweed / "a (b) +ü"
    (folder / "page.html").write(b"<p>page")
    (folder / "other.html").write(b"<p>other")
    link = links.signed_link(open_storage(folder), "page.html")
    reply = urllib3.request("GET", link.url)
    assert (reply.data, reply.headers["Content-Type"]) == (b"<p>page", "text/html")
    assert reply.headers["Content-Disposition"] == "inline"
    assert urllib3.request("GET", link.url.replace("page.html", "other.html")).status == 403
    assert urllib3.request("PUT", link.url, body=b"changed").status == 403

    query = parse_qs(urlsplit(link.url).query)
    signed_at = datetime.strptime(query["X-Amz-Date"][0], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
    ends = signed_at + timedelta(seconds=int(query["X-Amz-Expires"][0]))
    assert (query["X-Amz-Expires"], link.may_end_sooner) == (["604800"], False)
    assert link.expires_at <= ends + timedelta(seconds=1)


def test_it_is_signed_for_the_buckets_region_and_not_the_callers(s3, proxy, monkeypatch):
    def only_in_milan(handler):
        if "/eu-south-1/s3/" in handler.headers["Authorization"]:
            return handler.relay()
        return handler.reply(
            301, [("x-amz-bucket-region", "eu-south-1"), ("Content-Length", 0)], b""
        )

    (s3 / "page.html").write(b"<p>page")
    monkeypatch.setattr(proxies._Handler, "do_HEAD", only_in_milan)
    url = links.signed_link(open_storage(s3), "page.html").url
    assert "/eu-south-1/s3/" in parse_qs(urlsplit(url).query)["X-Amz-Credential"][0]
    assert urllib3.request("GET", url).data == b"<p>page"


@pytest.mark.parametrize("region", ["eu-south-1", "eu-west-1"])
def test_on_aws_it_names_the_regional_endpoint_and_has_version_4(monkeypatch, region):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    fs = s3fs.S3FileSystem(skip_instance_cache=True)
    fs.connect()  # Neither this nor signing sends a request.
    url = urlsplit(sync(fs.loop, links._presign, fs, {"Bucket": "photos", "Key": "a"}, region))
    assert url.netloc == f"photos.s3.{region}.amazonaws.com"
    assert parse_qs(url.query)["X-Amz-Algorithm"] == ["AWS4-HMAC-SHA256"]


def test_another_store_gives_one_only_if_it_can_sign(monkeypatch):
    storage = open_storage("memory://data")
    assert links.signed_link(storage, "page.html") is None
    monkeypatch.setattr(
        MemoryFileSystem, "sign", lambda _, path, expiration: f"{path} {expiration}"
    )
    assert links.signed_link(storage, "page.html").url == "/data/page.html 604800"
