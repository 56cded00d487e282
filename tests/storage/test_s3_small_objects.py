"""obstore sends what s3fs would send, and leaves every kind of trouble to s3fs."""

import re
import threading
import uuid
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import fsspec
import pytest

from shardmill import SourceError, StorageError
from shardmill.storage.base import MissingFileError
from shardmill.storage.locations import open_storage
from shardmill.storage.s3_small_objects import REQUESTS_LEFT_TO_S3FS
from tests.support.commands import python
from tests.support.proxy import FAULTS, by_obstore


@pytest.fixture(autouse=True)
def _own_connection(monkeypatch):
    """Connections are shared by set of AWS variables."""
    monkeypatch.setenv("AWS_SDK_UA_APP_ID", uuid.uuid4().hex)


def busy(url):
    """A storage that has made enough requests to turn to obstore."""
    storage = open_storage(url)
    for _ in range(REQUESTS_LEFT_TO_S3FS):
        storage.write("first", b"data")
    return storage


class Recorder(BaseHTTPRequestHandler):
    """Accepts every PUT, but obstore's if the server `refuses_obstore`."""

    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append(SimpleNamespace(path=self.path, headers=self.headers))
        self.send_response_only(
            403 if self.server.refuses_obstore and by_obstore(self.headers) else 200
        )
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.fixture
def recorder(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.requests, server.refuses_obstore = [], False
        server.endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("key", ["a/b.jpg", "a b+c%20d&e=f?g#h", "é/猫~(1)[2]*", "a:b;c,d'e@f"])
def test_plain_requests_are_signed_and_sent_without_s3fs(seaweed, key, monkeypatch):
    storage = busy(seaweed)
    monkeypatch.setattr(storage._fs, "_call_s3", None)
    monkeypatch.setattr(storage._fs, "call_s3", None)
    storage.write(key, b"0123456789")
    assert (set(seaweed.names()), (seaweed / key).read()) == ({key, "first"}, b"0123456789")
    assert storage.read(key) == b"0123456789"
    assert storage.read_range(key, 2, 5) == b"234"


def test_a_pinned_read_still_notices_a_change(s3):
    storage = busy(s3)
    storage.write("file", b"first")
    stamp = storage.stat("file").stamp
    assert storage.read_range("file", 1, 3, stamp) == b"ir"
    with pytest.raises(MissingFileError, match="absent"):
        storage.read("absent")
    (s3 / "file").write(b"other")
    with pytest.raises(SourceError, match="changed while"):
        storage.read_range("file", 1, 3, stamp)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_left_to_s3fs(s3, proxy, fault):
    for request in (
        lambda storage: storage.write("file", b"0123456789") is None,
        lambda storage: storage.read("file") == b"0123456789",
    ):
        storage, faults = busy(s3), iter([fault])
        proxy.fault = lambda _, faults=faults: next(faults, None)
        assert (request(storage), next(faults, None)) == (True, None)


def test_a_throttled_request_of_obstore_counts_as_an_attempt(s3, proxy, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    storage, senders = busy(s3), []
    proxy.rule = lambda _, headers: senders.append(by_obstore(headers)) or (503, "SlowDown")
    with pytest.raises(StorageError, match="SlowDown"):
        storage.write("file", b"data")
    assert senders == [True, False]


@pytest.mark.parametrize("endpoint_variable", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"])
def test_both_clients_use_one_endpoint_identity_region_and_encryption(
    recorder, endpoint_variable, monkeypatch
):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv(endpoint_variable, recorder.endpoint)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-north-1")
    encryption = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "k1", "BucketKeyEnabled": True}
    options = {"key": "other", "secret": "s", "token": "t1", "s3_additional_kwargs": encryption}
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    busy("s3://bucket/folder").write("first", b"data")

    assert [by_obstore(request.headers) for request in recorder.requests[-2:]] == [False, True]
    for request in recorder.requests[-2:]:
        assert request.path == "/bucket/folder/first"
        assert re.search(r"Credential=other/\d+/eu-north-1/s3/", request.headers["Authorization"])
        assert request.headers["x-amz-security-token"] == "t1"
        assert [
            request.headers[f"x-amz-server-side-encryption{name}"]
            for name in ("", "-aws-kms-key-id", "-bucket-key-enabled")
        ] == ["aws:kms", "k1", "true"]


def test_an_option_that_obstore_lacks_keeps_every_request_on_s3fs(recorder, monkeypatch):
    options = {"s3_additional_kwargs": {"ACL": "bucket-owner-full-control"}}
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    busy("s3://bucket").write("last", b"data")
    assert {r.headers["x-amz-acl"] for r in recorder.requests} == {"bucket-owner-full-control"}


def test_a_server_that_refuses_obstore_is_seldom_asked_by_it(recorder):
    storage, recorder.refuses_obstore = busy("s3://bucket"), True
    recorder.requests.clear()
    for _ in range(30):
        storage.write("file", b"data")
    assert [by_obstore(r.headers) for r in recorder.requests] == [True] + [False] * 30


def test_renewed_credentials_are_taken_up(recorder, monkeypatch):
    monkeypatch.setattr("shardmill.storage.s3_small_objects._CREDENTIALS_LAST", timedelta(0))
    storage = busy("s3://bucket")
    for key in ("old", "new"):
        storage._fs.s3._get_credentials().access_key = key
        storage.write("file", b"data")
        assert by_obstore(recorder.requests[-1].headers)
        assert f"Credential={key}/" in recorder.requests[-1].headers["Authorization"]


FORKS = """
import os, signal, sys
from shardmill.storage.locations import open_storage
storage = open_storage("s3://bucket")
for name, writes in (("early", 1), ("late", 40)):
    for _ in range(writes):
        storage.write("parent", b"data")
    if not (child := os.fork()):
        signal.alarm(120)
        for _ in range(40):
            storage.write(name, b"data")
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.slow
def test_a_forked_child_uses_obstore_unless_its_parent_did(recorder):
    ran = python(FORKS)
    assert ran.code == 0, ran.err
    assert len(recorder.requests) == 121
    paths = {request.path for request in recorder.requests if by_obstore(request.headers)}
    assert paths == {"/bucket/early", "/bucket/parent"}
