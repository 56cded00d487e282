"""Whether binary files hold what their sizes, headers and metadata.json declare."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill._words import count
from shardmill.tasks.clicks.readers.base import ClickShard
from shardmill.tasks.clicks.readers.fixed_width import FixedWidth
from shardmill.tasks.model.checks import (
    Check,
    Rule,
    Table,
    agreement,
    each,
    equal,
    none_of,
)

_SAMPLE_ROWS = 2048
_FEWEST_TELLING_VALUES = 8
_PARTS = ("label", "dense", "category")
_HIGHEST_LOG = 22  # log(2**31 + 3) is below it.


def declaration_checks(shards: Sequence[ClickShard]) -> list[Check]:
    fixed = [shard for shard in shards if isinstance(shard, FixedWidth)]
    declared = {
        shard.metadata_url or "": shard.declared.model_dump(exclude={"labelled"})
        for shard in fixed
        if shard.declared
    }
    remedy = "Give every split the same metadata.json."
    return [
        _sizes_agree(fixed),
        *([agreement("splits_agree_on_metadata", declared, remedy)] if declared else []),
        *_value_checks([shard for shard in fixed if shard.is_whole and shard.rows]),
    ]


def _sizes_agree(splits: Sequence[FixedWidth]) -> Check:
    rows = []
    for split in splits:
        fields = {field.file.key: (part, field) for part, field in enumerate(split.fields)}
        witness = next(
            (key for key, (_, f) in fields.items() if f.rows == split.rows), "its header"
        )
        for key, (part, field) in fields.items():
            whole, rest = divmod(field.file.size - field.header_bytes, field.row_bytes)
            found = count(whole, "row") + (f" and {count(rest, 'byte')}" if rest else "")
            versus = "" if key == witness else f" but {witness} holds {split.rows:,}"
            problem = f"{split.storage.url(key)} holds {found}{versus}.{_likely_cause(split, part)}"
            sizes = {"size": field.file.size, "expected_size": split.expected_size(field)}
            rows.append({"problem": problem, **sizes})
    return Check(
        "sizes_agree",
        Table.of("binaries", rows),
        each(equal("expected_size", "size"), "file(s) of the wrong size"),
        lambda row: str(row["problem"]),
        "A file is probably cut short or from another export: copy it again.",
    )


def _likely_cause(split: FixedWidth, part: int) -> str:
    field = split.fields[part]
    if split.is_one_file or not split.declared or not split.rows:
        return ""
    row_bytes, rest = divmod(field.file.size, split.rows)
    if rest or not row_bytes or row_bytes == field.row_bytes:
        return ""
    causes = []
    if row_bytes / field.width in (4, 8):
        causes.append(
            f"{_PARTS[part]}_raw_type should be a type of {8 * row_bytes // field.width} bits"
        )
    ids, rest = divmod(row_bytes, field.dtype.itemsize)
    if _PARTS[part] == "category" and not rest and ids >= len(split.rules.hotness_per_table):
        causes.append(f"hotness_per_table should add up to {ids}")
    return f" It has {row_bytes} bytes a row, so perhaps {', or '.join(causes)}." if causes else ""


def _value_checks(splits: Sequence[FixedWidth]) -> list[Check]:
    """A wrong type of the right width passes every check of sizes, and many of ranges."""
    types, logs = [], []
    for split in splits:
        values = split.read(0, min(split.rows, _SAMPLE_ROWS))
        for name, field, found in zip(_PARTS, split.fields, values, strict=True):
            other = None if field.header_bytes else _truer_type(found)
            remedy = "Check the file" if split.is_one_file else f"Set {name}_raw_type to {other}"
            problem = (
                f"{split.storage.url(field.file.key)} is read as {field.dtype.name}, but its "
                f"{name} values make sense only as {other}. {remedy}."
            )
            types.append({"problem": problem, "wrong": int(bool(other))})
        if split.fields[1].header_bytes:
            url, highest = (
                split.storage.url(split.fields[1].file.key),
                np.nanmax(values[1], initial=0),
            )
            problem = f"{url} has the dense value {highest}, but torchrec's are logs."
            types.append({"problem": problem, "wrong": int(_HIGHEST_LOG < highest < np.inf)})
        twice = split.rules.dense_log and _looks_logged(values[1])
        logs.append({"url": split.storage.url(split.fields[1].file.key), "twice": int(twice)})
    if not splits:
        return []
    return [
        Check(
            "types_fit_the_values",
            Table.of("types", types),
            _in_sample(none_of("wrong", "wrong type(s)")),
            lambda row: str(row["problem"]),
            "The file and what describes it may be from different exports.",
        ),
        Check(
            "dense_is_logged_once",
            Table.of("dense_samples", logs),
            _in_sample(none_of("twice", "file(s) of logged values")),
            lambda row: f"{row['url']} holds small fractions, and dense_log takes their log.",
            "If they are logs already, set dense_log to false.",
            warning=True,
        ),
    ]


def _in_sample(rule: Rule) -> Rule:
    def values(rows: pa.Table) -> tuple[str, str]:
        expected, observed = rule.values(rows)
        return expected, f"{observed} (in a sample: the first {_SAMPLE_ROWS:,} rows)"

    return replace(rule, values=values)


def _truer_type(values: NDArray[Any]) -> str | None:
    bits = 8 * values.dtype.itemsize
    as_int = np.ascontiguousarray(values).view(f"int{bits}").reshape(-1)
    as_int = as_int[as_int != 0]
    if len(as_int) < _FEWEST_TELLING_VALUES:
        return None
    as_float = as_int.view(f"float{bits}")
    with np.errstate(all="ignore"):
        # Small integers are denormal or NaN as floats, and usual floats are vast as integers.
        usual_floats = np.mean((np.abs(as_float) > 1e-9) & (np.abs(as_float) < 1e12))
        small_ints = np.mean(np.abs(as_int.astype(float)) < 2**23)
    if values.dtype.kind == "f":
        return f"int{bits}" if small_ints > 0.6 else None
    return f"float{bits}" if usual_floats > 0.95 else None


def _looks_logged(dense: NDArray[Any]) -> bool:
    if dense.dtype.kind != "f":
        return False
    with np.errstate(all="ignore"):
        return bool(np.mean(dense != np.floor(dense)) > 0.5 and 1 < dense.max() < _HIGHEST_LOG)
