"""Storage on S3, through s3fs.

This module calls `call_s3` and not s3fs's file methods, which cannot pin a read to an ETag, add a
HEAD to each read and copy, and commit a half-written object when a `with` block fails.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from fsspec.asyn import sync

from shardmill._errors import StorageError, UsageError
from shardmill._threads import for_each
from shardmill.storage.base import Append, Data, FileInfo, MissingFileError, Storage, Upload
from shardmill.storage.s3_connection import Connection, connect
from shardmill.storage.s3_errors import PreconditionError, UploadGoneError, raise_explained
from shardmill.storage.s3_settings import no_such_setting, split_settings
from shardmill.storage.s3_small_objects import Route
from shardmill.storage.s3_uploads import MOST_BYTES_AT_ONCE, MultipartUpload, part_bytes

T = TypeVar("T")

_UPLOAD_PART_BYTES = 16 * 2**20
_COPY_PART_BYTES = 512 * 2**20


class S3Storage(Storage):
    def __init__(self, location: str) -> None:
        url, self._settings = split_settings(location)
        path = url.partition("://")[2].strip("/")
        self._bucket, _, self._prefix = path.partition("/")
        if not self._bucket:
            raise UsageError(f"{url} names no bucket. Write it as s3://bucket/folder.")
        super().__init__(f"s3://{path}")
        self._connections: dict[int, Connection] = {}
        self._stray_setting = no_such_setting(self.root)

    def __reduce__(self) -> tuple[Any, ...]:
        return S3Storage, (self.location,)

    def locate(self, url: str) -> str:
        is_in_bucket = f"{url}/".startswith(f"s3://{self._bucket}/")
        has_none = is_in_bucket and not split_settings(url)[1].query
        return url + self._settings.query if has_none else url

    def shares_server(self, other: Storage) -> bool:
        return isinstance(other, S3Storage) and (
            self._settings == other._settings or self._connection.server == other._connection.server
        )

    def route(self, key: str) -> Route:
        """Return the bucket's own URL and region, which reading the file `key` finds out."""
        if self._bucket not in self._connection.routes:
            self._request("head_object", "read", key)
        return self._connection.routes[self._bucket]

    @property
    def _connection(self) -> Connection:
        # A client does not survive a fork.
        if (process := os.getpid()) not in self._connections:
            with self._explained("open", ""):
                self._connections[process] = connect(self._settings)
        return self._connections[process]

    @property
    def _fs(self) -> Any:
        return self._connection.fs

    def stat(self, key: str) -> FileInfo | None:
        if not self._object(key):
            return None
        try:
            reply = self._request("head_object", "read", key)
        except MissingFileError:
            return None
        return _info(key, reply["ContentLength"], reply)

    def walk(self, folder: str = "") -> Iterator[FileInfo]:
        for page in self._listing(folder):
            for item in page.get("Contents", ()):
                if not item["Key"].endswith("/"):
                    yield _info(self._key(item["Key"]), item["Size"], item)

    def subfolders(self, folder: str) -> set[str]:
        pages = self._listing(folder, Delimiter="/")
        return {
            self._key(p["Prefix"])[:-1] for page in pages for p in page.get("CommonPrefixes", ())
        }

    def _listing(self, folder: str, **arguments: str) -> Iterator[Any]:
        prefix = self._object(folder) + "/" if self._object(folder) else ""
        markers = {"ContinuationToken": "NextContinuationToken"}
        return self._pages("list_objects_v2", folder, markers, Prefix=prefix, **arguments)

    def _pages(
        self, method: str, key: str, markers: dict[str, str], **arguments: Any
    ) -> Iterator[Any]:
        """`markers` maps each argument that continues the listing to the reply's field for it."""

        def page() -> Any:
            reply = self._fs.call_s3(method, Bucket=self._bucket, **arguments)
            if "IsTruncated" not in reply:  # botocore takes a reply with no body for an empty list.
                raise EOFError("the reply is cut short")
            return reply

        while True:
            yield (reply := self._send("list", key, page))
            if not reply["IsTruncated"]:
                return
            arguments |= {name: reply[field] for name, field in markers.items() if field in reply}

    def read(self, key: str) -> bytes:
        return self._get(key)

    def _read_range(self, key: str, start: int, stop: int, stamp: str | None) -> bytes:
        try:
            return self._get(key, (start, stop), stamp)
        except PreconditionError as error:
            raise self.changed_while_read(key) from error

    def _get(self, key: str, span: tuple[int, int] | None = None, etag: str | None = None) -> bytes:
        name = self._object(key)
        arguments = {"Range": f"bytes={span[0]}-{span[1] - 1}"} if span else {}
        arguments |= {"IfMatch": etag} if etag else {}

        async def fetch(fs: Any) -> bytes:
            reply = await fs._call_s3("get_object", Bucket=self._bucket, Key=name, **arguments)
            try:
                return bytes(await reply["Body"].read())
            finally:
                reply["Body"].close()

        def get() -> bytes:
            found = self._connection.small_objects(self._bucket).get(name, span, etag)
            return sync(self._fs.loop, fetch, self._fs) if found is None else found

        return self._send("read", key, get)

    def write(self, key: str, data: Data) -> None:
        name, body = self._object(key), bytes(data)

        def put() -> None:
            if not self._connection.small_objects(self._bucket).put(name, body):
                self._fs.call_s3("put_object", Bucket=self._bucket, Key=name, Body=body)

        self._send("write", key, put)

    @contextmanager
    def writer(self, key: str, size: int | None = None) -> Iterator[Append]:
        with self._multipart(key, part_bytes(size, _UPLOAD_PART_BYTES)) as upload:
            yield upload.append
        if not upload.has_begun:
            self.write(key, memoryview(upload.unsent))

    def _multipart(self, key: str, part_size: int) -> MultipartUpload:
        request = partial(self._request, action="write", key=key)
        return MultipartUpload(request, self.url(key), part_size)

    def write_requests(self, size: int, chunk: int) -> int:
        parts = -(-size // part_bytes(size, _UPLOAD_PART_BYTES))
        return 1 if parts <= 1 else 2 + parts

    def create(self, key: str, data: bytes) -> bool:
        try:
            self._request("put_object", "write", key, Body=data, IfNoneMatch="*")
        except PreconditionError:
            return False
        return True

    def copy(self, source_key: str, key: str) -> None:
        source = {"Bucket": self._bucket, "Key": self._object(source_key)}
        try:
            self._request("copy_object", "write", key, CopySource=source)
        except StorageError as error:
            if error.transient:
                raise
            # This also finds a missing source, which not every server answers with a 404.
            found = self._request("head_object", "read", source_key)
            if (size := found["ContentLength"]) <= MOST_BYTES_AT_ONCE:
                raise
            with self._multipart(key, part_bytes(size, _COPY_PART_BYTES)) as upload:
                upload.copy(size, CopySource=source, CopySourceIfMatch=found["ETag"])

    def delete(self, key: str) -> None:
        with suppress(MissingFileError):
            self._request("delete_object", "delete", key)

    def delete_folder(self, folder: str) -> None:
        for page in self._listing(folder):
            if not (objects := [{"Key": item["Key"]} for item in page.get("Contents", ())]):
                continue
            request = {"Bucket": self._bucket, "Delete": {"Objects": objects, "Quiet": True}}
            try:
                delete = partial(self._fs.call_s3, "delete_objects", **request)
                left = self._send("delete", folder, delete).get("Errors", ())
            except StorageError:  # Not every server has the batch call, or takes its checksum.
                left = objects
            for_each(self.delete, (self._key(item["Key"]) for item in left), self.concurrency)

    def unfinished_uploads(self, prefix: str) -> Iterator[Upload]:
        markers = {"KeyMarker": "NextKeyMarker", "UploadIdMarker": "NextUploadIdMarker"}
        start = f"{self._prefix}/{prefix}".lstrip("/")
        for page in self._pages("list_multipart_uploads", prefix, markers, Prefix=start):
            for item in page.get("Uploads", ()):
                with suppress(UploadGoneError):
                    yield self._upload(item)

    def _upload(self, item: dict[str, Any]) -> Upload:
        key, markers = self._key(item["Key"]), {"PartNumberMarker": "NextPartNumberMarker"}
        pages = self._pages("list_parts", key, markers, Key=item["Key"], UploadId=item["UploadId"])
        parts = [part for page in pages for part in page.get("Parts", ())]
        times = filter(None, [item.get("Initiated"), *(part["LastModified"] for part in parts)])
        written_at = max((when.timestamp() for when in times), default=0)
        return Upload(key, item["UploadId"], sum(part["Size"] for part in parts), written_at)

    def abort_upload(self, upload: Upload) -> None:
        with suppress(UploadGoneError):
            self._request("abort_multipart_upload", "delete", upload.key, UploadId=upload.id)

    def _key(self, name: str) -> str:
        return name[len(self._prefix) + 1 :] if self._prefix else name

    def _object(self, key: str) -> str:
        return f"{self._prefix}/{key}".strip("/")

    def _request(self, method: str, action: str, key: str, **arguments: Any) -> Any:
        where = {"Bucket": self._bucket, "Key": self._object(key)}
        return self._send(action, key, partial(self._fs.call_s3, method, **where, **arguments))

    def _send(self, action: str, key: str, request: Callable[[], T]) -> T:
        if self._stray_setting and action == "write":
            self._refuse_new_folder()

        def attempt() -> T:
            with self._explained(action, key):
                return request()

        return self._connection.sender.send(attempt)

    def _refuse_new_folder(self) -> None:
        """A name such as data?colour=red is a folder only if it is there already."""
        if not any(self.walk()):
            raise UsageError(f"Cannot write to {self.root}.{self._stray_setting}")
        self._stray_setting = ""

    @contextmanager
    def _explained(self, action: str, key: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # s3fs passes on errors from botocore, aiohttp and asyncio.
            connection = self._connections.get(os.getpid())
            problem, secrets = f"Cannot {action} {self.url(key)}", connection and connection.secrets
            raise_explained(error, problem, self._bucket, self._settings, secrets or ())


def _info(key: str, size: int, reply: dict[str, Any]) -> FileInfo:
    return FileInfo(key, size, reply["ETag"], True, reply["LastModified"].timestamp())
