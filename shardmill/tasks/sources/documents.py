"""Read a JSON file that a person wrote, and recognise what a failed download leaves."""

import json
import re
from typing import Any

from shardmill._errors import SourceError
from shardmill.storage.base import FileInfo, Storage

MAX_JSON_BYTES = 128 * 2**20


def what_it_is(storage: Storage, file: FileInfo) -> str | None:
    """If the file is a failed download, say so in words that complete "the file ..."."""
    return failed_download(storage.read_range(file.key, 0, min(file.size, 64)))


def failed_download(head: bytes) -> str | None:
    if not head:
        return "is empty"
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the data: `git lfs pull` fetches that"
    if re.match(rb"(\xef\xbb\xbf)?\s*<[!?a-zA-Z][a-zA-Z-]", head):
        return "is a web page, not the data: its download failed"
    return None


def read_json_object(storage: Storage, file: FileInfo) -> dict[str, Any]:
    url = storage.url(file.key)
    if file.size > MAX_JSON_BYTES:
        raise SourceError(
            f"{url} is over the limit of {MAX_JSON_BYTES:,} bytes for a metadata file. "
            "Check the path."
        )
    return json_object(url, storage.read_range(file.key, 0, file.size, file.stamp))


def json_object(url: str, data: bytes) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for key, value in pairs:
            if key in fields and fields[key] != value:
                raise SourceError(f"{url} gives {key!r} twice, with two values. Remove one.")
            fields[key] = value
        return fields

    try:
        fields = json.loads(data, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        problem = failed_download(data[:64]) or f"is not valid JSON: {error}"
        raise SourceError(f"{url} {problem}. Correct the file.") from error
    if not isinstance(fields, dict):
        raise SourceError(f'{url} must hold one JSON object, like {{"key": 1}}. Correct the file.')
    return fields
