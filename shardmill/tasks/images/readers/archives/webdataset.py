"""WebDataset: the members KEY.jpg, KEY.cls, KEY.txt and KEY.json are one sample."""

import json
import posixpath
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill.storage.base import FileInfo
from shardmill.store.records import digest
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.images.readers.archives.contents import IMAGE, matching, visible
from shardmill.tasks.images.readers.archives.img2dataset import check_count, stats_files
from shardmill.tasks.images.readers.archives.shard import MemberShard
from shardmill.tasks.images.readers.base import Columns, ImageShard
from shardmill.tasks.images.readers.columns import LABEL_NAMES, choose_columns
from shardmill.tasks.images.readers.folders import stored_metadata
from shardmill.tasks.images.readers.listed_folders import Folders, by_split_folder
from shardmill.tasks.images.readers.tables import with_table_options
from shardmill.tasks.images.readers.text_table import TextTable
from shardmill.tasks.model.checks import note_on
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.model.reader import ShardFiles
from shardmill.tasks.sources.archives.archive import Archive
from shardmill.tasks.sources.archives.tars import MAX_TEXT_BYTES, TEXT_ENDINGS
from shardmill.tasks.sources.json_rows import table_of
from shardmill.tasks.sources.listing import IMAGE_EXTENSIONS, FileListing
from shardmill.tasks.sources.split_names import is_split_name

KEY = "__key__"

_IMAGE = "__image__"
_MOST_TRIED = 16
_NO_SAMPLE = re.compile(r"(?i)(.*/)?(readme|licen[cs]e|metadata|__.*__|_info)")
_TEXT = rf"(?i)({'|'.join(map(re.escape, TEXT_ENDINGS))})$"

_Sample = tuple[str, dict[str, int]]  # Its key, and the number of the member for each field.


def is_webdataset(files: pa.Table, options: ImageOptions) -> bool:
    """Tell samples from class folders, whose images may have texts beside them too."""
    images, texts = (files.filter(matching(files, kind))["name"] for kind in (IMAGE, _TEXT))
    if options.id_column == KEY:
        return True
    if pc.any(matching(files, r"(^|/)metadata\.(csv|jsonl)$")).as_py():
        return False
    keys, text_keys = (pc.replace_substring_regex(n, r"\.[^/]*$", "") for n in (images, texts))
    if not len(keys) or 2 * pc.sum(pc.is_in(keys, text_keys.combine_chunks())).as_py() < len(keys):
        return False
    is_asked = options.label_column or options.text_column or options.columns or options.id_column
    has_classes = pc.any(pc.ends_with(texts, ".cls")).as_py() or _has_json_labels(files)
    folders = Folders.of(images).names
    has_no_classes = len(folders) == 1 or all(is_split_name(posixpath.basename(f)) for f in folders)
    return bool(is_asked or has_classes or has_no_classes)


def _has_json_labels(files: pa.Table) -> bool:
    for text in files.filter(matching(files, r"(?i)\.json$"))["text"][:_MOST_TRIED].to_pylist():
        with suppress(ValueError, TypeError, AttributeError, RecursionError):
            if not json.loads(text).keys().isdisjoint(LABEL_NAMES):
                return True
    return False


def webdataset_shards(
    listing: FileListing,
    keys: Sequence[str],
    members: Callable[[Archive], pa.Table],
    options: ImageOptions,
    sizes: PartSizes,
    *,
    has_split_folders: bool,
) -> list[ShardFiles[ImageShard]]:
    stats = stats_files(listing, keys)
    names = stored_metadata(listing).get("class_names")  # Where shardmill wrote the tars.
    class_names = tuple(map(str, names)) if isinstance(names, list) and names else None

    def open_shard(file: FileInfo) -> MemberShard:
        archive = Archive(listing.storage, file)
        shard = _open(archive, visible(members(archive)), class_names, options, sizes)
        if file.key in stats:
            check_count(listing, file.key, stats[file.key], len(shard.places))
        return shard

    shards = [
        ShardFiles(
            key,
            partial(open_shard, listing.files[key]),
            [listing.files[key], *filter(None, [stats.get(key)])],
            context=digest(class_names) if class_names else "",
            is_self_contained=True,
        )
        for key in keys
    ]
    if has_split_folders:  # Only then must every tar be listed to know the shards.
        shards = [piece for shard in shards for piece in by_split_folder(shard, options)]
    return with_table_options(listing, shards, options)


def _open(
    archive: Archive,
    files: pa.Table,
    class_names: tuple[str, ...] | None,
    options: ImageOptions,
    sizes: PartSizes,
) -> MemberShard:
    names, texts = files["name"].to_pylist(), _texts(archive, files)
    rows, images, unread = [], [], set[str]()
    for key, fields in _plainly_keyed(archive.url, _samples(names)):
        image = _image_field(archive.url, key, fields, options.image_column)
        cells = {field: texts[at] for field, at in fields.items() if at in texts}
        if image is None and _NO_SAMPLE.fullmatch(key):
            continue
        unread.update(f"*.{field}" for field in fields if field != image and field not in cells)
        if cells or any(f".{field}".endswith(IMAGE_EXTENSIONS) for field in fields):
            rows.append(_row(f"{archive.url}/{key}", cells) | {KEY: key})
            images.append(None if image is None else fields[image])
    members = files.take(pa.array(images, pa.int64()))
    table = table_of(archive.url, rows) if rows else pa.table({KEY: pa.array([], pa.string())})
    columns = _columns(archive.url, table, options) if rows else Columns(_IMAGE)
    if class_names and columns.label in ("cls", *LABEL_NAMES):
        columns = replace(columns, class_names=class_names)
    paths = pc.coalesce(members["name"], table[KEY].cast(pa.large_string()))
    found = TextTable.of(archive.url, table, paths, columns, options, sizes)
    told = "Passed over the members {}: a sample is one image with its .cls, .txt and .json."
    return MemberShard.of(archive, found.noting(note_on(sorted(unread), told)), members)


def _samples(names: Sequence[str]) -> list[_Sample]:
    """Group members by what precedes the first dot. A field that comes again begins a sample."""
    samples: list[_Sample] = []
    latest: dict[str, dict[str, int]] = {}
    for at, name in enumerate(names):
        field = posixpath.basename(name).partition(".")[2]
        key, field = name[: len(name) - len(field)].removesuffix("."), field.lower()
        if key not in latest or field in latest[key]:
            latest[key] = {}
            samples.append((key, latest[key]))
        latest[key][field] = at
    return samples


def _plainly_keyed(url: str, samples: list[_Sample]) -> list[_Sample]:
    """Refuse keys with dots. What follows the first dot would pass for a field of its own."""
    dotted = {field: key for key, fields in samples for field in fields if "." in field}
    if len(dotted) > sum(len(fields) for _, fields in samples) / 2 and len(dotted) > 4:
        field, key = next(iter(dotted.items()))
        raise SourceError(
            f"{url} has dots inside its samples' keys, as in {key}.{field}, and WebDataset ends a "
            "key at its first dot. Write the keys with _ in place of each dot."
        )
    return samples


def _texts(archive: Archive, files: pa.Table) -> dict[int, bytes]:
    """Return the content of the members that hold text, by number."""
    numbered = files.append_column("at", pa.arange(0, len(files)))
    texts = numbered.filter(matching(files, _TEXT)).filter(pc.field("start").is_valid())
    for name in texts.filter(pc.field("size") > MAX_TEXT_BYTES)["name"].to_pylist():
        if not _NO_SAMPLE.fullmatch(name.partition(".")[0]):
            raise SourceError(
                f"{archive.url}/{name} is over the limit of 1 MiB for a sample's text. Shorten it."
            )
    texts = texts.filter(pc.field("size") <= MAX_TEXT_BYTES)
    contents = archive.read(texts) if texts["text"].null_count else texts["text"].to_pylist()
    return dict(zip(texts["at"].to_pylist(), contents, strict=True))


def _image_field(url: str, key: str, fields: dict[str, int], asked: str | None) -> str | None:
    if asked:
        return wanted if (wanted := asked.lower().lstrip(".")) in fields else None
    found = [field for field in fields if f".{field}".endswith(IMAGE_EXTENSIONS)]
    found = [field for field in found if "." not in field] or found  # KEY.jpg, not KEY.mask.png.
    if len(found) > 1:
        raise SourceError(
            f"{url} has several images for the sample {key} ({', '.join(found)}). "
            f"Choose one with {option('image_column', found[0])}."
        )
    return found[0] if found else None


def _row(url: str, cells: dict[str, bytes]) -> dict[str, Any]:
    """The fields of a JSON object become columns, beside those of the other members."""
    row: dict[str, Any] = {}
    objects = {}
    for field, data in cells.items():
        try:
            text = data.decode("utf-8-sig")
            value = json.loads(text) if field.endswith("json") else text
        except (ValueError, RecursionError) as error:
            problem = "UTF-8 text" if isinstance(error, UnicodeError) else f"valid JSON ({error})"
            raise SourceError(f"{url}.{field} is not {problem}. Write the sample again.") from error
        if isinstance(value, dict):
            objects[field] = value
        elif field.endswith("json"):
            row[field] = value
        else:
            row[field] = text.removesuffix("\n").removesuffix("\r")  # As `echo` ends a file.
    for field, value in objects.items():
        for name, cell in value.items():
            row[f"{field}.{name}" if name in row or name in (KEY, _IMAGE) else name] = cell
    return row


def _columns(url: str, table: pa.Table, options: ImageOptions) -> Columns:
    """Unless columns are named, `.cls` is the label and `.txt` the caption."""
    names = table.column_names
    # shardmill writes an image's several labels to its JSON, since `.cls` holds only one.
    lists = [n for n in LABEL_NAMES if n in names and pa.types.is_list(table[n].type)]
    label = next((name for name in (*lists, "cls", *LABEL_NAMES) if name in names), None)
    text = next((name for name in ("txt", "text") if name in names), None)
    options = replace(options, image_column=_IMAGE)
    if not (options.label_column or options.text_column or options.unlabelled):
        options = replace(options, label_column=label, text_column=text)
    schema = table.schema.insert(0, pa.field(_IMAGE, pa.binary()))
    columns = choose_columns(url, schema, options)
    # The key is in the member's name, which is kept anyway.
    carried = (field for field in columns.carried if field.name != KEY or KEY in options.columns)
    left_out = (name for name in columns.left_out if name != KEY)
    return replace(columns, carried=tuple(carried), left_out=tuple(left_out))
