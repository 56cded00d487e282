"""What the gate expects of a Criteo source, before any row is converted."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill._words import count, some
from shardmill.tasks.clicks.binaries import Binaries, Field
from shardmill.tasks.clicks.checks import agreement, labelled_or_not
from shardmill.tasks.clicks.files import missing_days
from shardmill.tasks.clicks.rules import ID_COLUMNS, Reader
from shardmill.tasks.model.checks import Check, Table, between, equal
from shardmill.tasks.options import Options
from shardmill.tasks.sources.listing import Source, SourceShard

WARNINGS = ("no_missing_days", "dense_is_logged_once")

Readers = Sequence[tuple[SourceShard, Reader]]

_SAMPLE_ROWS = 2048
_FEWEST_TELLING_VALUES = 8
_PARTS = ("label", "dense", "category")
_HIGHEST_LOG = 22  # log(2**31 + 3) is below it.


def of(source: Source, readers: Readers, options: Options) -> list[Check]:
    fixed = [reader for _, reader in readers if isinstance(reader, Binaries)]
    declared = {
        b.metadata_url or "": b.declared.model_dump(exclude={"labelled"})
        for b in fixed
        if b.declared
    }
    remedy = "Give every split the same metadata.json."
    picked = options.train is not None or source.is_selection
    gaps = "" if picked else missing_days(shard for shard, _ in readers)
    return [
        *([_sizes_agree(fixed)] if fixed else []),
        labelled_or_not((s.split, r.is_labelled, source.url(s.name)) for s, r in readers),
        *([agreement("splits_agree_on_metadata", declared, remedy)] if declared else []),
        *_value_checks([b for b in fixed if sizes_fit(b) and b.rows]),
        Check(
            "no_missing_days",
            Table.of("days", [{"gaps": len(gaps)}]),
            between("gaps", 0, 0),
            lambda _: f"{source.location} has no day {gaps}.",
            "Copy what is missing, or pick the days with --train and --test.",
            warning=True,
        ),
    ]


def notes(readers: Readers) -> list[str]:
    names = [shard.name for shard, reader in readers if not reader.is_labelled]
    told = f"There is no label column in {some(names)}, so those rows have the label -1."
    return [told] if names else []


def sizes_fit(binaries: Binaries) -> bool:
    return all(f.file.size == _expected_size(binaries, f) for f in binaries.fields)


def _expected_size(binaries: Binaries, field: Field) -> int:
    return field.header_bytes + binaries.rows * field.row_bytes


def _sizes_agree(splits: Sequence[Binaries]) -> Check:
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
            sizes = {"size": field.file.size, "expected_size": _expected_size(split, field)}
            rows.append({"problem": problem, **sizes})
    return Check(
        "sizes_agree",
        Table.of("binaries", rows),
        equal("expected_size", "size", "bytes"),
        lambda row: str(row["problem"]),
        "A file is probably cut short or from another export: copy it again.",
    )


def _likely_cause(split: Binaries, part: int) -> str:
    field = split.fields[part]
    if len(split.files) == 1 or not split.declared or not split.rows:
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
    if _PARTS[part] == "category" and not rest and ids >= ID_COLUMNS:
        causes.append(f"hotness_per_table should add up to {ids}")
    return f" It has {row_bytes} bytes a row, so perhaps {', or '.join(causes)}." if causes else ""


def _value_checks(splits: Sequence[Binaries]) -> list[Check]:
    """A wrong type of the right width passes every check of sizes, and many of ranges."""
    types, logs = [], []
    for split in splits:
        values = split.read(0, min(split.rows, _SAMPLE_ROWS))
        for name, field, found in zip(_PARTS, split.fields, values, strict=True):
            other = None if field.header_bytes else _truer_type(found)
            remedy = f"Set {name}_raw_type to {other}" if len(split.files) > 1 else "Check the file"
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
            between("wrong", 0, 0),
            lambda row: str(row["problem"]),
            "The file and what describes it may be from different exports.",
        ),
        Check(
            "dense_is_logged_once",
            Table.of("dense_samples", logs),
            between("twice", 0, 0),
            lambda row: f"{row['url']} holds small fractions, and dense_log takes their log.",
            "If they are logs already, set dense_log to false.",
            warning=True,
        ),
    ]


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
