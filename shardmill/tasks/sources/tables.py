"""Folders that a table format manages, where only its log says which files are in the table."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from shardmill._errors import SourceError, StorageError
from shardmill._spelling import option
from shardmill._threads import ordered_map
from shardmill.storage.base import FileInfo, Storage
from shardmill.storage.locations import open_storage
from shardmill.store.manifest import decode_table
from shardmill.tasks.sources.hive import folders_above

# A file that shows each format, from the table's root. The group is the folder of its log.
_LOGS = {
    "Delta": r"(_delta_log)/[0-9]{20}\.[^/]*(?:json|parquet)",
    "Hudi": r"(\.hoodie)/hoodie\.properties",
    "Iceberg": r"(metadata)/[^/]+\.metadata\.json(?:\.gz)?",
}
_LOG_FILE = re.compile("(.*/)?(?:" + "|".join(_LOGS.values()) + ")")
_LOG_FOLDERS = ("_delta_log", ".hoodie", "metadata")
_DELTA_ENTRY = re.compile(r"([0-9]{20})\.(?:json|checkpoint(?:\.[0-9]{10}\.([0-9]{10}))?\.parquet)")


def logs_above(storage: Storage, is_selection: bool) -> Iterator[tuple[Storage, FileInfo]]:
    """List the log of a table that the source is only a part of."""
    roots = [*[storage] * is_selection, *folders_above(storage)]
    outermost = (roots[-1] if roots else storage).root.rstrip("/")
    if outermost.endswith("/data"):  # Where Iceberg keeps its files.
        roots.append(open_storage(storage.locate(posixpath.dirname(outermost))))
    for root in roots:
        for folder in _LOG_FOLDERS:
            with suppress(StorageError):  # Reading a source takes no permission above it.
                yield from ((root, file) for file in root.walk(folder))


def not_in_their_table(
    storage: Storage, keys: Sequence[str], logs: Iterable[tuple[Storage, FileInfo]], is_whole: bool
) -> set[str]:
    """Return the Parquet files that a table has deleted, or never committed."""
    tables: dict[tuple[str, str], list[str]] = defaultdict(list)
    for root, file in logs:
        if found := _LOG_FILE.fullmatch(file.key):
            table = root.url((found[1] or "").rstrip("/")).rstrip("/")
            tables[table, found[found.lastindex or 0]].append(posixpath.basename(file.key))
    dead = set()
    for (table, folder), entries in tables.items():
        inside = {url: key for key in keys if (url := storage.url(key)).startswith(f"{table}/")}
        if not inside:
            continue
        if folder != "_delta_log":
            name = [*_LOGS][_LOG_FOLDERS.index(folder)]
            raise _unreadable(table, folder, f"is managed by {name}, whose log is not read")
        live = {f"{table}/{path}" for path in _live_files(storage, table, sorted({*entries}))}
        dead |= {key for url, key in inside.items() if url not in live}
        for url in sorted(live - inside.keys()) if is_whole else ():
            if url.startswith(f"{storage.root.rstrip('/')}/"):
                raise SourceError(f"{url} is in its Delta table's log, but is missing. Restore it.")
    return dead


def _unreadable(table: str, folder: str, problem: str) -> SourceError:
    return SourceError(
        f"The table {table} {problem}, so its files may hold deleted rows. Write its rows out as "
        f"plain Parquet. If it never changed a row, give {option('exclude', [folder])}."
    )


def _live_files(storage: Storage, table: str, entries: Sequence[str]) -> set[str]:
    log = open_storage(storage.locate(f"{table}/_delta_log"))
    live: dict[str, Any] = {}
    try:
        settings: dict[str, str] = {}
        for actions in ordered_map(
            lambda name: _actions(log, name), _needed(entries), log.concurrency
        ):
            # Within one commit the order means nothing, and a file may be removed and added.
            for action in (item["remove"] for item in actions if item.get("remove")):
                live.pop(unquote(action["path"]), None)
            for item in actions:
                if item.get("add"):
                    live[unquote(item["add"]["path"])] = item["add"].get("deletionVector")
                if item.get("metaData"):
                    settings = dict(item["metaData"].get("configuration") or {})
                if item.get("sidecar"):
                    raise ValueError("its checkpoint has sidecars")
    except (ValueError, TypeError, KeyError, AttributeError, OSError, pa.ArrowException) as error:
        problem = f"has a Delta log that is unreadable ({error})"
        raise _unreadable(table, "_delta_log", problem) from error
    features = {
        "deletion vectors": any(live.values()),
        "column mapping": settings.get("delta.columnMapping.mode", "none") != "none",
        "files in other places": any(":/" in path or path.startswith("/") for path in live),
    }
    for name in filter(features.get, features):
        raise _unreadable(table, "_delta_log", f"is a Delta table with {name}, which is not read")
    return set(live)


def _needed(entries: Sequence[str]) -> list[str]:
    """Pick the newest whole checkpoint, and every commit after it."""
    commits, checkpoints = {}, defaultdict(list)
    for found in filter(None, map(_DELTA_ENTRY.fullmatch, entries)):
        if found[0].endswith(".json"):
            commits[int(found[1])] = found[0]
        else:
            checkpoints[int(found[1]), int(found[2] or 1)].append(found[0])
    whole = [key for key, parts in checkpoints.items() if len(parts) == key[1]]
    newest = max(whole, default=(-1, 0))
    needed = checkpoints[newest]
    for version in range(newest[0] + 1, max(commits, default=max(newest[0], 0)) + 1):
        if version not in commits:
            raise ValueError(f"version {version} is missing")
        needed.append(commits[version])
    return needed


def _actions(log: Storage, name: str) -> list[dict[str, Any]]:
    data = log.read(name)
    if name.endswith(".parquet"):
        return list(decode_table(data).to_pylist())
    return [json.loads(line) for line in data.splitlines() if line.strip()]
