"""Checked, versioned training datasets on object storage."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardmill._errors import (
    DatasetError,
    LoaderError,
    QualityError,
    ShardmillError,
    SourceError,
    StorageError,
    UsageError,
)
from shardmill._version import __version__ as __version__

if TYPE_CHECKING:
    from shardmill._api import (
        BackfillResult,
        ConvertResult,
        CorrectionResult,
        Difference,
        Estimate,
        PublishResult,
        RollbackResult,
        VacuumResult,
        backfill,
        convert_parquet_to_imagenet_folder,
        diff,
        draft_schema,
        drop,
        publish,
        relabel,
        remove,
        rollback,
        tag,
        untag,
        vacuum,
    )

__all__ = [
    "BackfillResult",
    "ConvertResult",
    "CorrectionResult",
    "DatasetError",
    "Difference",
    "Estimate",
    "LoaderError",
    "PublishResult",
    "QualityError",
    "RollbackResult",
    "ShardmillError",
    "SourceError",
    "StorageError",
    "UsageError",
    "VacuumResult",
    "backfill",
    "convert_parquet_to_imagenet_folder",
    "diff",
    "draft_schema",
    "drop",
    "publish",
    "relabel",
    "remove",
    "rollback",
    "tag",
    "untag",
    "vacuum",
]


def __getattr__(name: str) -> Any:
    # Lazy, so that a trainer who imports shardmill.loaders does not pay for the writing side.
    if name in __all__:
        return getattr(import_module("shardmill._api"), name)
    raise AttributeError(f"module 'shardmill' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
