"""An HTTP proxy in front of the tests' S3 server, which fails as it is told to."""

import http.client
import re
import socket
import struct
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

_ERRORS = {"500": "InternalError", "503": "SlowDown", "403": "AccessDenied"}
FAULTS = ("500", "503", "reset", "short", "lost reply")


class Request(NamedTuple):
    method: str
    path: str
    is_copy: bool
    size: int

    @property
    def is_write(self):
        return self.method in ("PUT", "POST", "DELETE")

    @property
    def is_commit(self):
        return self.method == "PUT" and "/_log/" in self.path


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def relay(self):
        body = self.read_body()
        request = Request(self.command, self.path, "x-amz-copy-source" in self.headers, len(body))
        with self.server.lock:
            self.server.requests.append(request)
            fault = self.server.fault(request)
        if refusal := self.server.rule(request, self.headers):
            self.server.refused.append(request)
            status, code, region = (*refusal, "us-east-1")[:3]
            error = f"<Error><Code>{code}</Code><Region>{region}</Region></Error>"
            headers = [("Content-Length", len(error)), ("x-amz-bucket-region", region)]
            return self.reply(status, headers, error.encode())
        if fault in _ERRORS:
            # As S3 does, it repeats the caller's key.
            message = self.headers["Authorization"]
            error = f"<Error><Code>{_ERRORS[fault]}</Code><Message>{message}</Message></Error>"
            return self.reply(int(fault), [("Content-Length", len(error))], error.encode())
        if fault == "reset":
            return self.reset()

        with closing(http.client.HTTPConnection(self.server.upstream)) as upstream:
            dropped = ("Expect", "Transfer-Encoding")
            headers = {name: value for name, value in self.headers.items() if name not in dropped}
            upstream.request(self.command, self.path, body, headers)
            answer = upstream.getresponse()
            data = self.server.rewrite(request, answer.read())
        if fault == "lost reply":
            return self.reset()
        headers = [item for item in answer.getheaders() if item[0] != "Transfer-Encoding"]
        if answer.chunked:
            headers.append(("Content-Length", len(data)))
        self.close_connection = fault == "short"
        return self.reply(answer.status, headers, data[: len(data) // 2] if fault else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def read_body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def reply(self, status, headers, data):
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
        self.connection.close()


class _Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        pass  # Clients hang up on it all the time.


@contextmanager
def proxy_to(endpoint, tls=None):
    """Set its `fault` to a function from a request to None, "403" or one of FAULTS.

    Its `rule` is a service's rule: a function from a request and its headers to None, or to the
    status and code of a refusal. Its `rewrite` changes a reply's body, but not its length.
    """
    with _Proxy(("127.0.0.1", 0), _Handler) as server:
        server.upstream, server.lock = urlsplit(endpoint).netloc, threading.Lock()
        server.requests, server.fault = [], lambda request: None
        server.refused, server.rule = [], lambda request, headers: None
        server.rewrite = lambda request, data: data
        server.endpoint = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def signer(headers):
    """Return the key and the region that signed a request, or None."""
    found = re.search(r"Credential=([^/]+)/\d+/([^/]+)/", headers.get("Authorization", ""))
    return found and found.groups()


def by_obstore(headers):
    return "botocore" not in headers["User-Agent"].lower()


def rules_of_parts(most):
    """Return a rule: an upload has at most `most` parts and, as on R2, only the last is smaller."""
    uploads = {}

    def rule(request, headers):
        query = parse_qs(urlsplit(request.path).query)
        if "uploadId" not in query:
            return None
        parts = uploads.setdefault(query["uploadId"][0], {})
        if request.method == "PUT":
            span = re.findall(r"\d+", headers.get("x-amz-copy-source-range", ""))
            number = int(query["partNumber"][0])
            parts[number] = int(span[1]) + 1 - int(span[0]) if span else request.size
            return (400, "InvalidArgument") if number > most else None
        if request.method == "POST":
            *others, last = (size for _, size in sorted(parts.items()))
            if len(set(others)) > 1 or last > min(others, default=last):
                return 400, "InvalidPart"
        return None

    return rule
