"""Storage on S3, through s3fs.

This module calls `call_s3` and not s3fs's file methods, which cannot pin a read to an ETag, add a
HEAD to each read and copy, and commit a half-written object when a `with` block fails.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import s3fs
from fsspec.asyn import sync

from shardmill._errors import StorageError, UsageError
from shardmill._threads import for_each
from shardmill.storage.base import Append, Data, FileInfo, MissingFileError, Storage, Upload
from shardmill.storage.s3_errors import (
    ConflictError,
    PreconditionError,
    UploadGoneError,
    raise_explained,
)
from shardmill.storage.s3_small_objects import SmallObjectClient

_UPLOAD_PART_BYTES = 16 * 2**20
_CONFLICT_ATTEMPTS = 8
_BODY_ATTEMPTS = 3
_CONNECTIONS, _READ_TIMEOUT = 128, 60


class S3Storage(Storage):
    def __init__(self, url: str) -> None:
        path = url.partition("://")[2].strip("/")
        self._bucket, _, self._prefix = path.partition("/")
        if not self._bucket:
            raise UsageError(f"{url} names no bucket. Write it as s3://bucket/folder.")
        super().__init__(f"s3://{path}")
        self._clients: dict[int, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return S3Storage, (self.root,)

    @property
    def _fs(self) -> Any:
        # A client does not survive a fork.
        if (process := os.getpid()) not in self._clients:
            # Or each of a new worker's fetching threads would spend 0.3 s on a client of its own.
            with _connecting.setdefault(process, threading.Lock()):
                self._clients[process] = _connect(_aws_environment())
        return self._clients[process]

    @property
    def _small_objects(self) -> SmallObjectClient:
        with self._explained("open", ""):
            fs = self._fs
        if (identity := (id(fs), self._bucket)) not in _small_object_clients:
            client = SmallObjectClient(fs, self._bucket)
            _small_object_clients.setdefault(identity, client)
        return _small_object_clients[identity]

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
        while True:
            with self._explained("list", key):
                reply = self._fs.call_s3(method, Bucket=self._bucket, **arguments)
            if "IsTruncated" not in reply:  # botocore takes a reply with no body for an empty list.
                raise StorageError(
                    f"Cannot list {self.url(key)}: the reply is cut short. Run again.",
                    transient=True,
                )
            yield reply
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
        if (found := self._small_objects.get(self._object(key), span, etag)) is not None:
            return found
        arguments = {"Range": f"bytes={span[0]}-{span[1] - 1}"} if span else {}
        arguments |= {"IfMatch": etag} if etag else {}

        async def fetch(fs: Any) -> bytes:
            attempts_left = _BODY_ATTEMPTS
            while True:
                reply = await fs._call_s3(
                    "get_object", Bucket=self._bucket, Key=self._object(key), **arguments
                )
                try:
                    return bytes(await reply["Body"].read())
                except Exception:  # botocore retries a request, but not a body that breaks off.
                    attempts_left -= 1
                    if not attempts_left:
                        raise
                finally:
                    reply["Body"].close()

        with self._explained("read", key):
            data: bytes = sync(self._fs.loop, fetch, self._fs)
        return data

    def write(self, key: str, data: Data) -> None:
        if not self._small_objects.put(self._object(key), body := bytes(data)):
            self._request("put_object", "write", key, Body=body)

    @contextmanager
    def writer(self, key: str) -> Iterator[Append]:
        buffer = bytearray()
        upload: dict[str, str] = {}
        parts: list[dict[str, Any]] = []

        def upload_buffer() -> None:
            if not upload:
                reply = self._request("create_multipart_upload", "write", key)
                upload["UploadId"] = reply["UploadId"]
            number = {"PartNumber": len(parts) + 1}
            reply = self._request("upload_part", "write", key, Body=buffer, **upload, **number)
            parts.append({"ETag": reply["ETag"], **number})

        def append(data: Data) -> None:
            nonlocal buffer
            buffer += data
            if len(buffer) >= _UPLOAD_PART_BYTES:
                upload_buffer()
                buffer = bytearray()

        try:
            yield append
            if not upload:
                self.write(key, memoryview(buffer))
                return
            if buffer:
                upload_buffer()
            self._request(
                "complete_multipart_upload",
                "write",
                key,
                MultipartUpload={"Parts": parts},
                **upload,
            )
        except BaseException:
            if upload:
                with suppress(StorageError):
                    self._request("abort_multipart_upload", "write", key, **upload)
            raise

    def write_requests(self, size: int, chunk: int) -> int:
        part = -(-_UPLOAD_PART_BYTES // chunk) * chunk
        return 1 if size < _UPLOAD_PART_BYTES else 2 + -(-size // part)

    def create(self, key: str, data: bytes) -> bool:
        attempt = 0
        while True:
            try:
                self._request("put_object", "write", key, Body=data, IfNoneMatch="*")
                return True
            except PreconditionError:
                return False
            except ConflictError:
                attempt += 1
                if attempt == _CONFLICT_ATTEMPTS:
                    raise
                time.sleep(0.05 * 2**attempt)

    def copy(self, source_key: str, key: str) -> None:
        source = {"Bucket": self._bucket, "Key": self._object(source_key)}
        try:
            self._request("copy_object", "write", key, CopySource=source)
        except StorageError as error:
            if not error.transient:  # Not every server answers a missing source with a 404.
                self._request("head_object", "read", source_key)
            raise

    def delete(self, key: str) -> None:
        with suppress(MissingFileError):
            self._request("delete_object", "delete", key)

    def delete_folder(self, folder: str) -> None:
        for page in self._listing(folder):
            if not (objects := [{"Key": item["Key"]} for item in page.get("Contents", ())]):
                continue
            try:
                with self._explained("delete", folder):
                    request = {"Objects": objects, "Quiet": True}
                    reply = self._fs.call_s3("delete_objects", Bucket=self._bucket, Delete=request)
                left = reply.get("Errors", ())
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
        with self._explained(action, key):
            return self._fs.call_s3(method, Bucket=self._bucket, Key=self._object(key), **arguments)

    @contextmanager
    def _explained(self, action: str, key: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # s3fs passes on errors from botocore, aiohttp and asyncio.
            raise_explained(error, f"Cannot {action} {self.url(key)}", self._bucket)


def _info(key: str, size: int, reply: dict[str, Any]) -> FileInfo:
    return FileInfo(key, size, reply["ETag"], True, reply["LastModified"].timestamp())


def _aws_environment() -> tuple[tuple[str, str], ...]:
    return tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_")))


_connecting: dict[int, threading.Lock] = {}  # By process, since a fork may copy a held lock.
_connections: dict[tuple[int, tuple[tuple[str, str], ...]], Any] = {}
_small_object_clients: dict[tuple[int, str], SmallObjectClient] = {}  # By connection and bucket.


def _connect(environment: tuple[tuple[str, str], ...]) -> Any:
    """Keep one client for each process and set of AWS variables, which s3fs's cache ignores."""
    identity = (os.getpid(), environment)
    if identity not in _connections:
        fs = s3fs.S3FileSystem(
            use_listings_cache=False,
            skip_instance_cache=True,
            config_kwargs={
                "max_pool_connections": _CONNECTIONS,
                "retries": {"mode": "standard", "total_max_attempts": 3},
                "read_timeout": _READ_TIMEOUT,
            },
        )
        fs.retries = 1  # botocore already retries each request, and we retry each part.
        fs.connect()
        _connections[identity] = fs
    return _connections[identity]
