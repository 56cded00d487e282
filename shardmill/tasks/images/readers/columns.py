"""Choose the columns of a table that hold its images, labels, captions, ids and other data."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill.formats.arrow_types import is_list, is_text, plain_type
from shardmill.formats.delimited import column_name
from shardmill.tasks.images.carried import with_feature
from shardmill.tasks.images.options import ALL_COLUMNS, ImageOptions
from shardmill.tasks.images.readers.base import Columns
from shardmill.tasks.sources.split_column import has_split_column

PATH_NAMES = (
    *("image_path", "image", "img", "img_path", "image_file", "images", "image_paths"),
    *("file_name", "filename", "file_path", "filepath", "path", "file"),
)
LABEL_NAMES = ("label", "labels")
_LABEL_WORDS = {"label", "labels", "class", "cls", "category", "target"}
_TEXT_NAMES = ("text", "txt", "caption")
_TEXT_WORDS = {"text", "txt", "caption", "captions", "prompt", "description"}
_MEANT_NAMES = (*LABEL_NAMES, *_TEXT_NAMES, "captions")
# A column with one of these words says something about a label or a caption, and is neither.
_ABOUT = {"num", "count", "len", "length", "size", "width", "height", "score", "source", "url"}
_NOT_THE_PICTURE = {"mask", "seg", "segmentation", "depth", "annotation", "thumbnail", "hash"}
_PANDAS_INDEX = "__index_level_"


def cell_type(kind: pa.DataType) -> pa.DataType:
    """Return the type of one image, in a column that may hold lists of them."""
    return plain_type(kind.value_type if is_list(kind) else kind)


def _is_bytes(kind: pa.DataType) -> bool:
    tests = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view)
    return any(test(plain_type(kind)) for test in tests)


def has_field(kind: pa.DataType, name: str) -> bool:
    test = _is_bytes if name == "bytes" else is_text
    return pa.types.is_struct(kind) and any(f.name == name and test(f.type) for f in kind)


def _holds_images(kind: pa.DataType) -> bool:
    cell = cell_type(kind)
    return _is_bytes(cell) or has_field(cell, "bytes") or has_field(cell, "path")


def _may_be_label(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null)
    return is_text(kind) or any(test(plain_type(kind)) for test in tests)


def choose_columns(url: str, schema: pa.Schema, options: ImageOptions) -> Columns:
    table = _Table(url, schema)
    if options.label_column and options.text_column:
        columns = _choose(table, schema, replace(options, text_column=None))
        captions = _choose(table, schema, replace(options, label_column=None))
        if captions.why_no_label:
            raise SourceError(captions.why_no_label)
        columns = replace(columns, text=captions.text, is_labelled_too=True)
    else:
        columns = _choose(table, schema, options)
    return replace(
        _with_other_columns(table, schema, columns, options),
        has_split_column=has_split_column(schema.names),
        is_multi_label=bool(columns.label) and is_list(schema.field(columns.label).type),
    )


def _with_other_columns(
    table: "_Table", schema: pa.Schema, columns: Columns, options: ImageOptions
) -> Columns:
    id = options.id_column and table.id_column(options.id_column)
    used = {columns.image, columns.label, columns.text, id}
    used |= {*_asked(schema.names, options.split_column or "")}
    others = [n for n in schema.names if n not in used and not n.startswith(_PANDAS_INDEX)]
    named = [name for asked in options.columns for name in _asked(schema.names, asked)]
    carried = dict.fromkeys([*named, *(others if ALL_COLUMNS in options.columns else ())])
    for name in (name for name in carried if schema.names.count(name) > 1):
        raise table.error(f"has several columns named {name!r}", "Rename all but one")
    return replace(
        columns,
        id=id,
        notes=() if columns.spare_text in carried else columns.notes,
        carried=tuple(table.field(name) for name in carried if name != columns.image),
        left_out=tuple(name for name in others if name not in carried),
    )


def _may_be_labels(kind: pa.DataType) -> bool:
    """Tell whether a column holds lists of classes. Lists of floats are coordinates or scores."""
    item = plain_type(kind.value_type) if is_list(kind) else None
    return item is not None and (is_text(item) or pa.types.is_integer(item))


def _choose(shard: "_Table", schema: pa.Schema, options: ImageOptions) -> Columns:
    image = shard.image_column(options.image_column)
    if options.unlabelled:
        return Columns(image)
    others = [field for field in schema if field.name != image]
    labels = [field.name for field in others if _may_be_label(field.type)]
    # Beside lists of images, a list of labels may be one for each image, or all for every image.
    has_one_image = not is_list(schema.field(image).type)
    lists = [field.name for field in others if has_one_image and _may_be_labels(field.type)]
    texts = [field.name for field in others if is_text(field.type) or pa.types.is_null(field.type)]

    # Never just any column that fits: an id would pass for a label.
    sure = _named(labels, LABEL_NAMES) or [n for n in labels if shard.feature(n) == "ClassLabel"]
    likely_text = _named(texts, _TEXT_NAMES) or _with_word(
        texts, _TEXT_WORDS, but=_LABEL_WORDS | _ABOUT
    )
    likely_label = sure or _with_word(labels, _LABEL_WORDS, but=_ABOUT)
    if options.label_column:
        likely_label, likely_text = _asked(labels + lists, options.label_column), []
    elif options.text_column:
        likely_label, likely_text = [], _asked(texts, options.text_column)
    elif not (sure or _named(texts, _TEXT_NAMES)) and _named(schema.names, _MEANT_NAMES):
        # The one that is meant holds lists, or the like.
        likely_label, likely_text = (sure := _named(lists, LABEL_NAMES)), []
    elif likely_label and likely_text and not sure:
        raise shard.error(
            f"may hold labels ({likely_label[0]}) or captions ({likely_text[0]})",
            f"Choose with {_either()}",
        )

    is_asked = bool(options.label_column or options.text_column)
    if likely_label:
        label = shard.only("label", likely_label)
        told = f"The column {label} is published as the label"
        told += f", and {likely_text[0]} is not." if likely_text else "."
        is_plain = is_asked or (sure and not likely_text)
        return Columns(
            image,
            label,
            None,
            shard.class_names(label),
            () if is_plain else (f"{told} {_either()} chooses, and ends this note.",),
            spare_text=likely_text[0] if len(likely_text) == 1 else None,
        )
    if likely_text:
        text = shard.only("text", likely_text)
        told = (
            f"The column {text} is published as the caption. "
            f"{_either()} chooses, and ends this note."
        )
        return Columns(
            image, text=text, notes=() if is_asked or _named([text], _TEXT_NAMES) else (told,)
        )
    if asked := options.label_column or options.text_column:
        holding = "numbers or text" if options.label_column else "text"
        problem = f"has no column {asked!r} that holds {holding}"
    else:
        problem = "has no column that is plainly a label or a caption"
    remedy = f"Name one with {_either()}, or give {option('unlabelled', True)}"
    spare = [f for f in others if not f.name.startswith(_PANDAS_INDEX)]
    return Columns(
        image, why_no_label=str(shard.error(problem, remedy)), has_candidates=bool(asked or spare)
    )


def has_image_column(schema: pa.Schema, options: ImageOptions) -> bool:
    return bool(_Table("", schema).image_candidates(options.image_column))


def _either() -> str:
    return f"{option('label_column')} or {option('text_column')}"


def _named(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    return [name for name in names if column_name(name) in wanted]


def _asked(names: Sequence[str], asked: str) -> list[str]:
    return [name for name in names if name == asked] or _named(names, [column_name(asked)])


def _with_word(names: Sequence[str], wanted: set[str], but: set[str]) -> list[str]:
    def words(name: str) -> set[str]:
        return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}

    return [name for name in names if words(name) & wanted and not words(name) & but]


class _Table:
    def __init__(self, url: str, schema: pa.Schema) -> None:
        self._url, self._schema = url, schema
        try:
            found = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
            self._features: dict[str, Any] = dict(found)
        except (TypeError, KeyError, ValueError, AttributeError, RecursionError):
            self._features = {}

    def _described(self, name: str) -> dict[str, Any]:
        """What Hugging Face says of the column, or of each item of its lists."""
        found = self._features.get(name)
        found = found[0] if isinstance(found, list) and found else found
        found = found.get("feature", found) if isinstance(found, dict) else found
        return found if isinstance(found, dict) else {}

    def field(self, name: str) -> pa.Field:
        return with_feature(self._schema.field(name), self._features.get(name))

    def feature(self, name: str) -> Any:
        return self._described(name).get("_type")

    def class_names(self, label: str) -> tuple[str, ...] | None:
        names = self._described(label).get("names")
        if not (isinstance(names, list) and names):
            return None
        return tuple(str(name).encode(errors="replace").decode() for name in names)

    def image_candidates(self, asked: str | None) -> list[str]:
        embedded = [field.name for field in self._schema if _holds_images(field.type)]
        paths = [field.name for field in self._schema if is_text(cell_type(field.type))]
        if asked:
            return _asked(embedded + paths, asked)
        aside = _with_word(embedded + paths, _NOT_THE_PICTURE, but=set())
        usable = [name for name in embedded + paths if name not in aside]
        declared = [name for name in usable if self.feature(name) == "Image"]
        undeclared = [n for n in usable if n in embedded and self.feature(n) in (None, "Value")]
        named = _named(paths, PATH_NAMES[:1]) or _named(paths, PATH_NAMES)
        # pandas gives an empty shard's columns no type.
        untyped = [field.name for field in self._schema if pa.types.is_null(field.type)]
        return _named(usable + untyped, ("image", "img")) or declared or undeclared or named

    def image_column(self, asked: str | None) -> str:
        if not (likely := self.image_candidates(asked)):
            raise self.error(
                f"has no image column{f' {asked!r}' if asked else ''} that holds bytes or paths",
                f"Name the right one with {option('image_column')}, or write "
                "the file with such a column",
            )
        return self.only("image", likely)

    def id_column(self, asked: str) -> str:
        usable = [
            field.name
            for field in self._schema
            if is_text(field.type)
            or pa.types.is_integer(plain_type(field.type))
            or pa.types.is_null(field.type)
        ]
        if not (found := _asked(usable, asked)):
            raise self.error(
                f"has no column {asked!r} that holds text or integers",
                f"Name the right one with {option('id_column')}",
            )
        return self.only("id", found)

    def only(self, role: str, names: list[str]) -> str:
        if len(names) == 1 and self._schema.names.count(names[0]) == 1:
            return names[0]
        raise self.error(
            f"has several possible {role} columns ({', '.join(names)})",
            f"Name the right one with {option(f'{role}_column')}",
        )

    def error(self, problem: str, remedy: str) -> SourceError:
        columns = ", ".join(f"{field.name} ({_type_name(field.type)})" for field in self._schema)
        return SourceError(f"{self._url} {problem}. Its columns are: {columns}. {remedy}.")


def _type_name(kind: pa.DataType) -> str:
    if is_list(kind):
        return f"list of {_type_name(kind.value_type)}"
    return "{bytes, path}" if has_field(kind, "bytes") else str(plain_type(kind)).split("<")[0]
