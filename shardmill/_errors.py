"""The errors that shardmill raises. Each message names the place and the remedy."""

from collections.abc import Sequence


class ShardmillError(Exception):
    """The base of every error that shardmill raises on purpose."""


class UsageError(ShardmillError, ValueError):
    """An argument is wrong, whatever the data holds."""


class SourceError(ShardmillError):
    """The source is absent, damaged, ambiguous, or changed while it was read."""


class DatasetError(ShardmillError):
    """The dataset or version is absent, damaged, or in a newer format."""


class StorageError(ShardmillError):
    """Storage failed or refused a request. `transient` says whether a retry may succeed."""

    def __init__(self, message: str, *, transient: bool = False) -> None:
        super().__init__(message)
        self.transient = transient


class QualityError(ShardmillError):
    """The quality gate failed. `checks` names the failed checks; `report` locates the results."""

    def __init__(
        self, message: str, *, checks: Sequence[str] = (), report: str | None = None
    ) -> None:
        super().__init__(message)
        self.checks = tuple(checks)
        self.report = report


class LoaderError(ShardmillError, RuntimeError):
    """A batch could not be made, or not in time. A sample's own error is the `__cause__`."""
