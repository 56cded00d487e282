"""What a publish is asked to do."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from fractions import Fraction
from importlib.util import find_spec
from typing import Any

from shardmill._errors import UsageError
from shardmill.store.locations import open_storage
from shardmill.store.records import Layout

SPLIT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*")
_LIMIT = re.compile(r"[0-9]+|([0-9]+\.?[0-9]*|\.[0-9]+)%")
_ADDRESS = re.compile(r"([a-z]+://)?[^\s@?/]+(:[0-9]+|(/[0-9]+){2})")


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `shardmill.publish`, which documents them."""

    kind: str | None = None
    partition: str | None = None
    expect: str | None = None
    split: Mapping[str, str] = field(default_factory=dict)
    max_rejected: int | str = 0
    resize: int | None = None
    validate: str = "decode"
    image_column: str | None = None
    label_column: str | None = None
    layout: Layout | None = None
    allow_shrink: bool = False
    fail_on: Sequence[str] = ()
    check_with_tensorflow: bool = False
    rebuild: bool = False
    workers: int | None = None
    dask: str | None = None
    dry_run: bool = False

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Options":
        """From the arguments of a function that takes these and others. None is the default."""
        given = {f.name: arguments.get(f.name) for f in fields(cls)}
        if given["expect"] is not None:
            given["expect"] = open_storage(given["expect"]).root
        if (names := given["fail_on"]) is not None:
            given["fail_on"] = [names] if isinstance(names, str) else list(names)
        given["split"] = dict(given["split"] or {})
        return cls(**{name: value for name, value in given.items() if value is not None})

    def __post_init__(self) -> None:
        key, limit = self.partition, str(self.max_rejected)
        if key is not None and not (isinstance(key, str) and key.strip() and key.isprintable()):
            raise UsageError(f"--partition is {key!r}. Give text such as day_7 or 2026-01-31.")
        if not _LIMIT.fullmatch(limit) or (limit.endswith("%") and float(limit[:-1]) > 100):
            raise UsageError(f"--max-rejected is {limit!r}. Give rows (20) or a share (0.5%).")
        if self.validate not in ("decode", "header"):
            raise UsageError(f"--validate is {self.validate!r}. Give decode or header.")
        if self.layout not in (None, "tree", "shared"):
            raise UsageError(f"--layout is {self.layout!r}. Give tree or shared.")
        if self.dask is not None:
            _check_cluster_address(self.dask)
        for flag, value in (("--resize", self.resize), ("--workers", self.workers)):
            if value is not None and not (type(value) is int and value > 0):
                raise UsageError(f"{flag} is {value!r}. Give a whole number of 1 or more.")
        for old, new in self.split.items():
            if not (SPLIT_NAME.fullmatch(old) and SPLIT_NAME.fullmatch(new)):
                raise UsageError(
                    f"--split is {old}={new}. Give OLD=NEW, in letters, digits, _ and -."
                )
        if self.check_with_tensorflow and find_spec("tensorflow") is None:
            raise UsageError("--check-with-tensorflow needs TensorFlow: pip install tensorflow")

    def rejections_allowed(self, source_rows: int) -> int:
        limit = str(self.max_rejected)
        if limit.endswith("%"):
            return math.floor(Fraction(limit[:-1]) * source_rows / 100)
        return int(limit)

    def refuse_for(self, kind: str, *names: str) -> None:
        """An option that would do nothing is a mistake, and silence would hide it."""
        for name in names:
            if getattr(self, name) != getattr(Options(), name):
                raise UsageError(
                    f"--{name.replace('_', '-')} does not apply to a dataset of kind {kind}. "
                    "Leave it out."
                )


def _check_cluster_address(address: str) -> None:
    if not _ADDRESS.fullmatch(address):  # Not repeated, since it may hold a password.
        raise UsageError(
            "--dask is not a scheduler's address. Give one such as tcp://scheduler:8786, "
            "with no credentials in it."
        )
    if find_spec("prefect_dask") is None:
        raise UsageError('--dask needs Dask: install shardmill with its extra, ".[dask]".')
