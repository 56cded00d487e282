"""The part that each sampled column probably plays."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill._errors import SourceError
from shardmill._words import count, cut_short, percent
from shardmill.features import cells
from shardmill.features.schema_file import TAKEN_NAMES
from shardmill.formats.arrow_types import is_list, plain_type
from shardmill.tasks.clicks.drafting.sample import MOST_STRAYS, Sample, SampledColumn
from shardmill.tasks.clicks.tables.text_types import NAMED_FOR_TIMES
from shardmill.tasks.sources.split_column import has_split_column

Floats = NDArray[np.float64]

_AMOUNT = re.compile(
    r"i[0-9]+|n_.*|(.*_)?(count|cnt|num|number|total|sum|price|cost|amount|bid|age|days|hours|"
    r"minutes|seconds|secs|ms|duration|score|length|clicks|views|impressions|visits|purchases|"
    r"quantity|qty|integer|dense)(_.*)?"
)
_ID = re.compile(r"(.*_)?(id|ids|code|hash|key)")
_WEIGHT = re.compile(r"((sample|sampling|example|row|instance)_)?weight")
_SEPARATORS = "|,;^ "
_FEWEST_ROWS = 20  # With fewer, any column may look like a row id or like the label.
_MOST_LENGTH = 100
_LOGGED_ABOVE = 100


class Role(NamedTuple):
    section: str  # Of the schema.
    settings: Mapping[str, Any]
    comment: str


def label_comment(sample: Sample) -> str:
    label = sample.label
    found = _numbers(label, label.pieces)
    if found is None or np.isnan(found).all():
        raise SourceError(
            f"{label.name} does not hold numbers, or true and false, so it cannot be the label. "
            "Name another column."
        )
    return f"{_facts(label)}, {percent(float(np.mean(found > 0)))} above 0"


def role_of(column: SampledColumn, sample: Sample) -> Role:
    section, settings, reason = _choose(column, sample)
    if section == "ignore":
        return Role(section, {}, f"{_facts(column)}. {reason}")
    if column.files < sample.files_opened:
        settings["optional"] = True
        reason = f"In {column.files:,} of {count(sample.files_opened, 'file')}."
    if section == "dense" and (strays := _strays(column)):
        reason = f"{reason} {strays}".strip()
    if section == "categorical" and sample.is_text and column.type == pa.float64():
        settings["type"] = "integer"
    if section == "columns" and (sample.is_text or len(column.types) > 1 or "optional" in settings):
        settings["type"] = cells.carried_type(column.type)
    elif len({*map(cells.family, column.types)} - {None}) > 1:
        settings["mixed_types"] = True
    return Role(section, settings, f"{_facts(column)}. {reason}" if reason else _facts(column))


def _choose(column: SampledColumn, sample: Sample) -> tuple[str, dict[str, Any], str]:
    name, kind = _words(column.name), plain_type(column.type)
    sort, texts = cells.family(kind), _texts(column)
    if sort in ("lists of text", "lists of numbers") and not pa.types.is_floating(kind.value_type):
        sizes = pa.chunked_array(map(pc.list_value_length, _lists(column)), pa.int64())
        return "categorical", _as_list(column, sizes, sample), ""
    if texts is None or sort not in ("text", "numbers", "times", None):
        return "ignore", {}, "Its type is not one of numbers, keys or lists of keys."
    if texts.null_count == len(texts):
        return "ignore", {}, "It is empty in every sampled row."
    if has_split_column([column.name]):
        return "ignore", {}, "It looks like each row's split, which --split-column reads."
    numbers = _numbers(column, column.pieces) if sort == "numbers" else None
    if _gives_away_label(column, sample):
        return "ignore", {}, "It looks like a copy of the label, which a model must not see."
    is_epoch = numbers is not None and NAMED_FOR_TIMES.fullmatch(name) and np.nanmin(numbers) > 1e8
    if sort == "times" or is_epoch or (numbers is not None and _WEIGHT.fullmatch(name)):
        can_be_carried = column.name not in TAKEN_NAMES and not _is_time_of_day(kind)
        return ("columns", {}, "") if can_be_carried else ("ignore", {}, "It cannot be carried.")
    if numbers is not None and _is_amount(name, kind, numbers):
        is_large = np.nanmax(abs(numbers)) > _LOGGED_ABOVE
        return "dense", {"transform": "log1p"} if is_large else {}, ""
    if separator := _separator(texts) if sort == "text" else None:
        sizes = pc.count_substring_regex(texts, rf"[^{re.escape(separator)}\[\]]+")
        return "categorical", _as_list(column, sizes, sample) | {"separator": separator}, ""
    pieces = column.pieces.values()
    if len(texts) >= _FEWEST_ROWS and all(len(pc.unique(p).drop_null()) == len(p) for p in pieces):
        return "ignore", {}, "It looks like a row id. To keep it, move it to columns."
    return "categorical", {}, ""


def _strays(column: SampledColumn) -> str:
    found = []
    for piece in column.pieces.values():
        values, bad = cells.numbers(piece, decimal_comma=column.decimal_comma)
        found += piece.filter(np.isinf(values) | (False if bad is None else bad)).to_pylist()
    if not found:
        return ""
    first = cut_short(str(found[0]), 20)
    return f"Cells such as {first!r} make {count(len(found), 'rejected row')}: see --max-rejected."


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name).lower()


def _is_time_of_day(kind: pa.DataType) -> bool:
    return bool(pa.types.is_time(kind) or pa.types.is_duration(kind))


def _is_amount(name: str, kind: pa.DataType, numbers: Floats) -> bool:
    """An integer is a key unless its name says otherwise: as a number, an id would mean nothing."""
    is_whole = bool((np.nan_to_num(numbers) % 1 == 0).all())
    if _ID.fullmatch(name) and is_whole:
        return False
    return not pa.types.is_integer(kind) or bool(_AMOUNT.fullmatch(name))


def _lists(column: SampledColumn) -> list[pa.Array]:
    kind = pa.large_list(pa.string())
    return [piece.cast(kind) for piece in column.pieces.values() if is_list(piece.type)]


def _as_list(column: SampledColumn, sizes: pa.ChunkedArray, sample: Sample) -> dict[str, Any]:
    settings: dict[str, Any] = {"length": min(pc.max(sizes).as_py() or 1, _MOST_LENGTH)}
    own = f"_{_words(column.name).removesuffix('s')}"
    for other in sample.others:
        is_named_alike = other is not column and own.endswith(f"_{_words(other.name)}")
        if is_named_alike and not is_list(other.type):
            settings["vocabulary_of"] = other.name
    return settings


def _separator(texts: pa.ChunkedArray) -> str | None:
    for mark in _SEPARATORS:
        gap, word = re.escape(mark), r"[\w.:-]+"
        item = "[0-9]+" if mark == " " else word
        listed = f"({word}|'[^']*'|\"[^\"]*\")"
        pattern = rf"^(({item}({gap}{item})*)?|\[ *({listed}({gap} *{listed})*)?\])$"
        has_mark = pc.mean(pc.match_substring(texts, mark).cast(pa.int8())).as_py() > 0.2
        if has_mark and pc.all(pc.match_substring_regex(texts, pattern)).as_py():
            return mark
    return None


def _texts(column: SampledColumn, files: Iterable[int] | None = None) -> pa.ChunkedArray | None:
    pieces = (column.pieces[file] for file in (column.pieces if files is None else files))
    try:
        return pa.chunked_array([cells.plain(p).cast(pa.string()) for p in pieces], pa.string())
    except pa.ArrowException:
        return None


def _numbers(column: SampledColumn, files: Iterable[int]) -> Floats | None:
    """Return None unless nearly every cell is a number or is empty."""
    try:
        found = [cells.numbers(column.pieces[f], decimal_comma=column.decimal_comma) for f in files]
    except cells.WrongTypeError:
        return None
    values = np.concatenate([np.empty(0), *(values for values, _ in found)])
    unreadable = sum(int(bad.sum()) for _, bad in found if bad is not None)
    return (
        None
        if unreadable > MOST_STRAYS * len(values)
        else np.where(np.isinf(values), np.nan, values)
    )


def _gives_away_label(column: SampledColumn, sample: Sample) -> bool:
    files = [file for file in column.pieces if file in sample.label.pieces]
    labels, own = _numbers(sample.label, files), _texts(column, files)
    if labels is None or own is None or len(labels) < _FEWEST_ROWS:
        return False
    is_click, numbers = labels > 0, _numbers(column, files)
    if numbers is not None and np.array_equal(numbers, labels, equal_nan=True):
        return len(np.unique(labels)) > 1
    if min(is_click.sum(), (~is_click).sum()) < _FEWEST_ROWS // 2:
        return False
    if len({*(np.asarray(own.is_null()) == is_click)}) == 1:  # Such as the time of the click.
        return True
    if numbers is not None and not np.isnan(numbers).any():
        low, high = sorted((numbers[is_click], numbers[~is_click]), key=np.min)
        if low.max() < high.min():
            return True
    clicked, others = ({*pc.unique(own.filter(rows)).to_pylist()} for rows in (is_click, ~is_click))
    return (
        not clicked & others and len(clicked | others) <= min(is_click.sum(), len(own) // 10) // 2
    )


def _facts(column: SampledColumn) -> str:
    kind = " or ".join(re.sub(r"\w+: ", "", str(plain_type(kind))) for kind in column.types)
    texts = _texts(column)
    if is_list(column.type) and cells.family(column.type) in ("lists of text", "lists of numbers"):
        texts = pa.chunked_array([piece.flatten() for piece in _lists(column)], pa.string())
    if not texts:
        return kind
    empty = f", {percent(texts.null_count / len(texts))} empty" if texts.null_count else ""
    return f"{kind}, {pc.count_distinct(texts).as_py():,} distinct{empty}"
