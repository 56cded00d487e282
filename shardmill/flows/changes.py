"""The changes to a dataset that are not flow runs, and their events.

Prefect is imported only if a server is configured.
"""

import logging
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, TypeVar

from shardmill.flows._no_telemetry import no_telemetry
from shardmill.flows.configured import server_is_configured
from shardmill.storage.locations import Location, open_storage
from shardmill.store import tags
from shardmill.store.rollback import RollbackResult
from shardmill.store.rollback import rollback as roll_back
from shardmill.store.versions import split_ref

if TYPE_CHECKING:
    from shardmill.tasks.pipeline.results import PublishResult

R = TypeVar("R", bound="PublishResult")

TAGGED = "shardmill.tag.set"
UNTAGGED = "shardmill.tag.removed"
ROLLED_BACK = "shardmill.version.rolled-back"
DROPPED = "shardmill.version.partitions-dropped"
RELABELLED = "shardmill.version.images-relabelled"
REMOVED = "shardmill.version.images-removed"

_MOST_ITEMS = 1000  # Of each list in a payload. Prefect refuses a large event.


def tag(dataset: Location, name: str, *, force: bool = False) -> int:
    """Give a version a name. A tagged version is never vacuumed.

    Args:
        dataset: `DATASET@REF`, or just `DATASET` for its latest version.
        name: Up to 128 letters, digits and `. _ - +`, but not a whole number or "latest".
        force: Move the tag if another version has it.

    Returns:
        The number of the tagged version.

    Raises:
        UsageError: `name` cannot be a tag.
        DatasetError: The version does not exist or has expired, or another version has the tag.

    Example:
        >>> shardmill.tag("s3://bucket/photos@7", "paper")
        7
    """
    number, before = tags.tag(dataset, name, force=force)
    if number != before:
        _announce(TAGGED, dataset, {"version": number, "tag": name, "moved_from": before})
    return number


def untag(dataset: Location, name: str) -> int:
    """Remove a tag. Its version stays, but a later vacuum may expire it.

    Args:
        dataset: The dataset's path or URL.
        name: The tag to remove.

    Returns:
        The number of the version that had the tag.

    Raises:
        DatasetError: The dataset has no such tag.

    Example:
        >>> shardmill.untag("s3://bucket/photos", "paper")
        7
    """
    number = tags.untag(dataset, name)
    _announce(UNTAGGED, dataset, {"version": number, "tag": name})
    return number


def rollback(dataset: Location) -> RollbackResult:
    """Make a new version with the content of an earlier one. No data is copied.

    Each shard that the rollback removes is held: later publishes leave it out, with a warning,
    until its bytes or its settings change.

    Args:
        dataset: `DATASET@REF`, where REF is the number or tag of the version to go back to.

    Returns:
        The newest version, and the partitions that are now held.

    Raises:
        UsageError: `dataset` names no version.
        DatasetError: The version does not exist, has expired or is damaged.

    Example:
        >>> shardmill.rollback("s3://bucket/photos@3").restored
        3
    """
    result = roll_back(dataset)
    if result.changed:
        _announce(ROLLED_BACK, dataset, asdict(result))
    return result


def announced(event: str, dataset: Location, result: R, **more: Any) -> R:
    """Send the event if `result` is a new version. A lost event joins the result's warnings."""
    if not result.changed or result.estimate:
        return result
    payload = {key: value for key, value in asdict(result).items() if key != "split_files"}
    lost = _send(event, dataset, payload | more)
    return replace(result, warnings=(*result.warnings, lost)) if lost else result


def _announce(event: str, dataset: Location, payload: dict[str, Any]) -> None:
    if lost := _send(event, dataset, payload):
        logging.getLogger("shardmill").warning("%s", lost)


def _send(event: str, dataset: Location, payload: dict[str, Any]) -> str | None:
    """Return a warning if the event was lost."""
    root = open_storage(split_ref(dataset)[0]).root
    labels = {key: str(payload[key]) for key in ("version", "tag") if key in payload}
    short = {k: v[:_MOST_ITEMS] if isinstance(v, tuple) else v for k, v in payload.items()}
    try:
        if server_is_configured():
            with no_telemetry():
                from shardmill.flows.events import deliver

                deliver(event, root, short, **labels)
    except Exception as error:  # The change has landed, whatever is wrong with Prefect.
        return (
            f"The change was made, but its event {event} was lost: the Prefect server did not "
            f"take it ({type(error).__name__}). Check PREFECT_API_URL, and start by hand any "
            "automation that waits for the event."
        )
    return None
