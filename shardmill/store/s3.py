"""Storage on S3, through s3fs.

Requests are made one by one, below s3fs's file methods: those cannot pin a read to an ETag, add a
HEAD to each read and copy, and commit a half-written object when a `with` block fails.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import s3fs
from botocore import exceptions as boto
from fsspec.asyn import sync

from shardmill._errors import StorageError, UsageError
from shardmill.store.storage import Append, Data, FileInfo, MissingFileError, Storage

_UPLOAD_PART_BYTES = 16 * 2**20
_CONFLICT_ATTEMPTS = 8
_BODY_ATTEMPTS = 3

_CHECK_KEYS = (
    "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (or AWS_PROFILE), "
    "and their permissions on the bucket."
)


class _PreconditionError(StorageError):
    """The condition on a request did not hold."""


class _ConflictError(StorageError):
    """Another conditional write to the key is in flight."""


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
            self._clients[process] = _connect(_aws_environment())
        return self._clients[process]

    def stat(self, key: str) -> FileInfo | None:
        if not self._object(key):
            return None
        try:
            reply = self._request("head_object", "read", key)
        except MissingFileError:
            return None
        return FileInfo(key, reply["ContentLength"], reply["ETag"], is_etag=True)

    def walk(self, folder: str = "") -> Iterator[FileInfo]:
        prefix = self._object(folder) + "/" if self._object(folder) else ""
        root_length = len(self._prefix) + 1 if self._prefix else 0
        page: dict[str, str] = {}
        while True:
            with self._explained("list", folder):
                reply = self._fs.call_s3(
                    "list_objects_v2", Bucket=self._bucket, Prefix=prefix, **page
                )
            for item in reply.get("Contents", ()):
                if not item["Key"].endswith("/"):
                    yield FileInfo(
                        item["Key"][root_length:], item["Size"], item["ETag"], is_etag=True
                    )
            if not reply.get("IsTruncated"):
                return
            page = {"ContinuationToken": reply["NextContinuationToken"]}

    def read(self, key: str) -> bytes:
        return self._get(key)

    def _read_range(self, key: str, start: int, stop: int, stamp: str | None) -> bytes:
        pin = {"IfMatch": stamp} if stamp else {}
        try:
            return self._get(key, Range=f"bytes={start}-{stop - 1}", **pin)
        except _PreconditionError as error:
            raise self.changed_while_read(key) from error

    def _get(self, key: str, **arguments: str) -> bytes:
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
        self._request("put_object", "write", key, Body=bytes(data))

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

    def create(self, key: str, data: bytes) -> bool:
        attempt = 0
        while True:
            try:
                self._request("put_object", "write", key, Body=data, IfNoneMatch="*")
                return True
            except _PreconditionError:
                return False
            except _ConflictError:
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
            problem = f"Cannot {action} {self.url(key)}"
            cause = error.__cause__ if isinstance(error.__cause__, boto.ClientError) else error
            raise _translate(cause, problem, self._bucket) from error


def _aws_environment() -> tuple[tuple[str, str], ...]:
    return tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_")))


_connections: dict[tuple[int, tuple[tuple[str, str], ...]], Any] = {}


def _connect(environment: tuple[tuple[str, str], ...]) -> Any:
    """One client for each process and set of AWS variables; s3fs's own cache ignores those."""
    identity = (os.getpid(), environment)
    if identity not in _connections:
        fs = s3fs.S3FileSystem(
            use_listings_cache=False,
            skip_instance_cache=True,
            config_kwargs={
                "max_pool_connections": 128,
                "retries": {"mode": "standard", "total_max_attempts": 3},
                "read_timeout": 60,
            },
        )
        fs.retries = 1  # botocore retries each request and we retry each part: enough layers.
        fs.connect()
        _connections[identity] = fs
    return _connections[identity]


def _translate(error: BaseException, problem: str, bucket: str) -> StorageError:
    if isinstance(error, boto.ClientError):
        return _translate_reply(error.response, problem, bucket)
    reason = (str(error) or type(error).__name__).rstrip(".")
    if isinstance(error, boto.NoCredentialsError | boto.PartialCredentialsError):
        return StorageError(f"{problem}: {reason}. {_CHECK_KEYS}")
    if isinstance(error, boto.ProfileNotFound | boto.ParamValidationError | ValueError):
        reason = reason.split(": Bucket name must")[0].replace("\n", " ")
        return StorageError(f"{problem}: {reason}. Check the URL and the AWS settings.")
    return StorageError(
        f"{problem}: {reason}. Check the network and AWS_ENDPOINT_URL, then run again.",
        transient=True,
    )


def _translate_reply(reply: dict[str, Any], problem: str, bucket: str) -> StorageError:
    code = str(reply.get("Error", {}).get("Code", ""))
    status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    if code == "NoSuchBucket":
        return StorageError(
            f"{problem}: the bucket {bucket!r} does not exist. "
            "Create it, or check its name and AWS_ENDPOINT_URL."
        )
    if status == 404 and code != "NoSuchUpload":
        return MissingFileError(f"{problem}: no such key. Check the URL, or restore the file.")
    if status == 412:
        return _PreconditionError(f"{problem}: {code}.")
    if status == 409:
        return _ConflictError(f"{problem}: {code}. Run again.", transient=True)
    if status == 416:
        return StorageError(f"{problem}: the file is probably cut short. Copy it again.")
    if status in (401, 403) or code in ("ExpiredToken", "InvalidToken"):
        return StorageError(f"{problem}: access denied ({code}). {_CHECK_KEYS}")
    message = reply.get("Error", {}).get("Message", "")
    transient = status >= 500 or status in (200, 404, 408, 429) or code == "RequestTimeout"
    return StorageError(
        f"{problem}: the server answered {code} ({message}). Check the server, then run again.",
        transient=transient and status != 501,
    )
