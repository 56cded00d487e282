"""An HTTP proxy in front of the tests' S3 server, which fails as it is told to."""

import http.client
import socket
import struct
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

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
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, "x-amz-copy-source" in self.headers, len(body))
        with self.server.lock:
            self.server.requests.append(request)
            fault = self.server.fault(request)
        if fault in _ERRORS:
            # As S3 does, it repeats the caller's key.
            message = self.headers["Authorization"]
            error = f"<Error><Code>{_ERRORS[fault]}</Code><Message>{message}</Message></Error>"
            return self.reply(int(fault), [("Content-Length", len(error))], error.encode())
        if fault == "reset":
            return self.reset()

        with closing(http.client.HTTPConnection(self.server.upstream)) as upstream:
            headers = {name: value for name, value in self.headers.items() if name != "Expect"}
            upstream.request(self.command, self.path, body, headers)
            answer = upstream.getresponse()
            data = answer.read()
        if fault == "lost reply":
            return self.reset()
        headers = [item for item in answer.getheaders() if item[0] != "Transfer-Encoding"]
        if answer.chunked:
            headers.append(("Content-Length", len(data)))
        self.close_connection = fault == "short"
        return self.reply(answer.status, headers, data[: len(data) // 2] if fault else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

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
def proxy_to(endpoint):
    """Set its `fault` to a function from a request to None, "403" or one of FAULTS."""
    with _Proxy(("127.0.0.1", 0), _Handler) as server:
        server.upstream, server.lock = urlsplit(endpoint).netloc, threading.Lock()
        server.requests, server.fault = [], lambda request: None
        server.endpoint = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()
