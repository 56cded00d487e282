"""Copying a version out as a plain folder."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

from shardmill._errors import DatasetError, UsageError
from shardmill._threads import ordered_map
from shardmill.storage.base import Append, FileInfo, MissingFileError, Storage
from shardmill.storage.locations import key_inside
from shardmill.store import filenames
from shardmill.store.packs import Run, is_packed, runs
from shardmill.store.records import sha256
from shardmill.store.verify import stored_sha256, transfer_threads
from shardmill.store.versions import Version
from shardmill.store.vocabularies import vocabularies_of

Indexer = Callable[[Append], Append]  # Takes a file's bytes, and writes its index to the argument.


def export(
    version: Version,
    target: Storage,
    advance: Callable[[int], None],
    documents: Mapping[str, bytes],
    indexer: Indexer | None,
) -> int:
    """Copy the data files and metadata.json, checking each hash; return the count of data files.

    `documents` are written too. Nothing of another origin is overwritten, and an interrupted
    export of the same version continues.
    """
    check_target(version, target)
    table = version.table(filenames.MANIFEST, ["name", "path", "size", "sha256", "offset"])
    manifest = table.to_pydict()
    metadata = version.document(filenames.METADATA)
    hashes = dict(zip(manifest["name"], manifest["sha256"], strict=True))
    remade = {_index_name(name) for name in hashes} if indexer else set()
    remade |= {filenames.VOCABULARY} if filenames.VOCABULARIES in version.own_documents else set()
    hashes |= {name: version.expected_sha256(name) for name in (filenames.METADATA, *_own(version))}
    hashes |= {name: sha256(data) for name, data in documents.items()}
    threads = transfer_threads(version.storage, target)
    present = _already_exported(target, hashes, remade, threads)

    def copy(file: tuple[str, str, int]) -> int:
        name, path, size = file
        with ExitStack() as stack:
            sinks = [] if name in present else [stack.enter_context(target.writer(name, size))]
            if indexer:
                sinks.append(indexer(stack.enter_context(target.writer(_index_name(name)))))
            if sinks:
                _copy_checked(version, FileInfo(path, size, ""), hashes[name], sinks)
        return size

    def unpack(run: Run) -> int:
        if not present.issuperset(image["name"] for image in run.images):
            for image, data in zip(run.images, _read_checked(version, run), strict=True):
                target.write(image["name"], data)
        return sum(image["size"] for image in run.images)

    files = zip(manifest["name"], manifest["path"], manifest["size"], strict=True)
    if is_packed(table):
        sizes = ordered_map(unpack, runs(table), threads)
    else:
        sizes = ordered_map(copy, files, threads)
    for size in sizes:
        advance(size)
    target.make_folders(version.build.empty_folders)
    copy_documents(version, target)
    for name, data in documents.items():
        target.write(name, data)
    target.write(filenames.METADATA, metadata)  # Last, so that it marks a whole export.
    target.sync()
    target.delete_folder(filenames.TEMPORARY)
    return len(manifest["name"])


def holds_tfrecords(version: Version) -> bool:
    """Tell whether the data files are TFRecord parts, whose features metadata.json lists."""
    return "features" in version.metadata


def check_target(version: Version, target: Storage) -> None:
    if key_inside(version.storage, target) is not None or target.stat(""):
        raise UsageError(f"Cannot export to {target.root}. Choose a folder outside the dataset.")


def copy_documents(version: Version, target: Storage) -> None:
    for name in _own(version):
        target.write(name, version.document(name))
    if counted := vocabularies_of(version):
        from shardmill.tasks.export.vocabulary import export_vocabularies

        export_vocabularies(version, counted, target)


def _own(version: Version) -> list[str]:
    """The documents that belong to the data, and not to its checks."""
    others = (*filenames.IMAGE_TABLES, filenames.VOCABULARIES)
    return [name for name in version.own_documents if name not in others]


def _index_name(name: str) -> str:
    return f"{name.rpartition('.')[0]}.idx"


def _already_exported(
    target: Storage, hashes: dict[str, str], remade: set[str], threads: int
) -> set[str]:
    def check(file: FileInfo) -> str:
        if file.key not in hashes or stored_sha256(target, file) != hashes[file.key]:
            raise DatasetError(
                f"{target.url(file.key)} is not from this version, and an export never "
                "overwrites or mixes. Export to an empty folder."
            )
        return file.key

    files = (file for file in target.walk() if not file.key.startswith(f"{filenames.TEMPORARY}/"))
    return set(ordered_map(check, (file for file in files if file.key not in remade), threads))


def _copy_checked(version: Version, file: FileInfo, expected: str, sinks: Sequence[Append]) -> None:
    total = hashlib.sha256()
    try:
        for block in version.storage.read_blocks(file):
            total.update(block)
            for append in sinks:
                append(block)
    except MissingFileError as error:
        raise _damaged(version, file.key, "is missing") from error
    if total.hexdigest() != expected:
        raise _damaged(version, file.key)


def _read_checked(version: Version, run: Run) -> list[bytes]:
    path = run.images[0]["path"]
    try:
        images = run.read(version.storage)
    except MissingFileError as error:
        raise _damaged(version, path, "is missing") from error
    if [*map(sha256, images)] != [image["sha256"] for image in run.images]:
        raise _damaged(version, path)
    return images


def _damaged(
    version: Version, key: str, problem: str = "was altered after it was published"
) -> DatasetError:
    return DatasetError(
        f"{version.storage.url(key)} {problem}. "
        f"See what else is affected with: shardmill verify {version.ref}"
    )
