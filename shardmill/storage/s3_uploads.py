"""Multipart uploads within every service's rules: at most 10,000 parts, all but the last equal."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from shardmill._errors import StorageError
from shardmill.storage.base import Data

MOST_PARTS = 10_000
MOST_BYTES_AT_ONCE = 5 * 2**30  # In a part, and in a copy by one request.


def part_bytes(size: int | None, least: int) -> int:
    """Choose the size of the parts, with room for a file that is a little over its estimate."""
    megabytes = -(-(size or 0) // (MOST_PARTS * 9 // 10 * 2**20))
    return min(max(megabytes * 2**20, least), MOST_BYTES_AT_ONCE)


class MultipartUpload:
    """Begins at its first part. Leaving the `with` block completes it, or after an error aborts."""

    def __init__(self, request: Callable[..., Any], url: str, part_size: int) -> None:
        self._request, self._url, self._part_size = request, url, part_size
        self._upload: dict[str, str] = {}
        self._parts: list[dict[str, Any]] = []
        self.unsent = bytearray()

    @property
    def has_begun(self) -> bool:
        return bool(self._upload)

    def append(self, data: Data) -> None:
        rest = memoryview(data).cast("B")
        while rest:
            if len(self.unsent) == self._part_size:
                self._send_unsent()
            room = self._part_size - len(self.unsent)
            self.unsent += rest[:room]
            rest = rest[room:]

    def copy(self, size: int, **source: Any) -> None:
        for start in range(0, size, self._part_size):
            span = f"bytes={start}-{min(start + self._part_size, size) - 1}"
            self._add_part("upload_part_copy", CopySourceRange=span, **source)

    def _send_unsent(self) -> None:
        self._add_part("upload_part", Body=self.unsent)
        self.unsent = bytearray()

    def _add_part(self, method: str, **arguments: Any) -> None:
        if len(self._parts) == MOST_PARTS:
            raise StorageError(
                f"Cannot write {self._url}: it is over {MOST_PARTS * self._part_size:,} bytes, "
                f"which is all that {MOST_PARTS:,} parts hold. Write it to a disk, and upload that."
            )
        if not self._upload:
            self._upload["UploadId"] = self._request("create_multipart_upload")["UploadId"]
        number = {"PartNumber": len(self._parts) + 1}
        reply = self._request(method, **arguments, **self._upload, **number)
        self._parts.append({"ETag": reply.get("CopyPartResult", reply)["ETag"], **number})

    def __enter__(self) -> "MultipartUpload":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error or not self._upload:
            self._abort()
            return
        try:
            if self.unsent:
                self._send_unsent()
            parts = {"Parts": self._parts}
            self._request("complete_multipart_upload", MultipartUpload=parts, **self._upload)
        except BaseException:
            self._abort()
            raise

    def _abort(self) -> None:
        if self._upload:
            with suppress(StorageError):
                self._request("abort_multipart_upload", **self._upload)
