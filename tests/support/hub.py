"""A stand-in for the Hugging Face Hub: one dataset with commits, and what its client asks for."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

URL = "hf://datasets/team/pets"
_PATH = re.compile(r"(?:/api)?/datasets/team/pets(?:/([a-z-]+)/([^/]+)/?(.*))?")


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.revisions, self.head = {}, None  # The files of each commit and branch.
        self._committing = threading.Lock()

    def commit(self, changes):
        """Apply `changes` to main, and return the commit's id. None deletes a file."""
        with self._committing:
            files = self.revisions.get("main", {}) | changes
            files = {name: data for name, data in files.items() if data is not None}
            head = hashlib.sha1(f"{self.endpoint} {len(self.revisions)}".encode()).hexdigest()
            self.revisions |= {"main": files, head: files}
            self.head = head
        return head


@contextmanager
def running_hub():
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()


def _entries(files):
    folders = {name[: at.start()] for name in files for at in re.finditer("/", name)}
    return [{"type": "directory", "path": name, "oid": "0"} for name in sorted(folders)] + [
        {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
        for name, data in files.items()
    ]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, data, status=200, error=None):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        if error:
            self.send_header("X-Error-Code", error)
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        asked = _PATH.fullmatch(unquote(urlsplit(self.path).path))
        if not (asked and self.server.head):
            return self.send({}, 404, "RepoNotFound")
        action, self.revision, path = asked[1] or "revision", asked[2] or "main", asked[3]
        if (files := self.server.revisions.get(self.revision)) is None:
            return self.send({}, 404, "RevisionNotFound")
        return getattr(self, "on_" + action.replace("-", "_"))(files, path)

    do_POST = do_GET

    def on_revision(self, files, path):
        commit = self.server.head if self.revision == "main" else self.revision
        self.send({"id": "team/pets", "sha": commit})

    def on_tree(self, files, path):
        depth = ".+" if "recursive=true" in self.path.lower() else "[^/]+"
        below = re.compile(re.escape(f"{path}/".lstrip("/")) + depth)
        found = [entry for entry in _entries(files) if below.fullmatch(entry["path"])]
        self.send(found) if found or not path else self.send({}, 404, "EntryNotFound")

    def on_paths_info(self, files, path):
        self.send([e for e in _entries(files) if e["path"] in parse_qs(self.body)["paths"]])

    def on_resolve(self, files, path):
        if path not in files:
            self.send({}, 404, "EntryNotFound")
        elif span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            self.send(files[path][int(span[1]) : int(span[2]) + 1], 206)
        else:
            self.send(files[path])

    def on_preupload(self, files, path):
        plain = {"uploadMode": "regular", "shouldIgnore": False}
        self.send({"files": [file | plain for file in json.loads(self.body)["files"]]})

    def on_commit(self, files, path):
        assert self.revision == "main"
        _, *changes = (json.loads(line)["value"] for line in self.body.splitlines())
        commit = self.server.commit(
            {c["path"]: base64.b64decode(c["content"]) if "content" in c else None for c in changes}
        )
        url = f"{self.server.endpoint}/datasets/team/pets/commit/{commit}"
        self.send({"commitOid": commit, "commitUrl": url})
