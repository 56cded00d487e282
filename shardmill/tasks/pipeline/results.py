"""What a finished run reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from boltons.dictutils import FrozenDict


class _Frozen(FrozenDict):  # type: ignore[misc]
    """A dict, unlike MappingProxyType, so that json and pickle take it. It prints as one too."""

    __repr__ = dict.__repr__


@dataclass(frozen=True, kw_only=True)
class _Result:
    path: str
    rows: Mapping[str, int]
    converted: int
    reused: int
    rejected: int
    warnings: tuple[str, ...]
    seconds: float
    report: str | None  # Where the gate's HTML report is; None if no gate has run.
    # By split, the source's files or folders that its rows came from.
    split_files: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "rows", _Frozen(self.rows))
        files = {split: tuple(names) for split, names in self.split_files.items()}
        object.__setattr__(self, "split_files", _Frozen(files))


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """What a dry run expects the real one to do, apart from planning, the gate and the commit.

    Shards are counted over the whole version: those `converted` from their source, `referenced`
    where they are, and `copied` to new keys (by hard link on disk, on the server on S3).
    """

    converted_shards: int
    converted_rows: int
    read_requests: int
    read_bytes: int
    write_requests: int
    written_bytes: int
    referenced_shards: int
    referenced_files: int
    referenced_bytes: int
    copied_shards: int
    copy_requests: int
    copied_bytes: int


@dataclass(frozen=True, kw_only=True)
class PublishResult(_Result):
    """The version that holds the source, whether this run made it (`changed`) or found it.

    `path`, `rows` (by split) and `bytes` describe the whole version. `converted` and `reused`
    count the source's shards, and `rejected` the source's rows that were left out. `held` names
    the partitions that a rollback keeps out, `dropped` those that this run removed, and `too_old`
    the sources that are older than the window of `keep_partitions`. `partitions` names those that
    the source gave, and `new_rows` (by split) counts the rows that this run added or replaced.
    After a dry run, all describe the version that would be made, and `estimate` says what that
    would take.
    """

    version: int
    changed: bool
    bytes: int
    held: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    too_old: tuple[str, ...] = ()
    estimate: Estimate | None = None
    partitions: tuple[str, ...] = ()
    new_rows: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "new_rows", _Frozen(self.new_rows))


@dataclass(frozen=True, kw_only=True)
class BackfillResult(PublishResult):
    """The result of a backfill, which accounts for each day of the range, as YYYY-MM-DD.

    A day is in exactly one of `published`, `current`, `missing`, `damaged`, `held` and `too_old`.
    `reused_days` has the published days whose files an earlier run had converted.
    """

    published: tuple[str, ...]
    current: tuple[str, ...]
    missing: tuple[str, ...]
    damaged: tuple[str, ...] = ()
    reused_days: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class CorrectionResult(PublishResult):
    """The result of `relabel` or `remove`.

    `ids` has the images whose corrections this run changed. After a removal, `still_in` has the
    numbers of the earlier versions that hold any of the named images, and `tags` has their tags.
    """

    ids: tuple[str, ...]
    still_in: tuple[int, ...] = ()
    tags: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ConvertResult(_Result):
    """`path` and `rows` (by split) describe the whole tree; the rest, this call's shards."""
