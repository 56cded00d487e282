"""Writing and checking the states that loaders save."""

from collections.abc import Mapping
from typing import Any

from shardmill._errors import UsageError

FORMAT_VERSION = 1


def new_state(loader: str, identity: Mapping[str, Any], **progress: Any) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "loader": loader, **identity, **progress}


def read_state(
    state: Any, loader: str, identity: Mapping[str, Any], *counters: str
) -> tuple[int, ...]:
    """Return a state's `counters`. Refuse a state from another loader, format, data or order."""
    version = state.get("format_version") if isinstance(state, Mapping) else None
    if type(version) is not int:
        raise UsageError("This is not a loader's state. Give what state_dict() returned.")
    if version > FORMAT_VERSION:
        raise UsageError(
            f"The state has format version {version}, but this shardmill reads up to "
            f"{FORMAT_VERSION}. Upgrade shardmill."
        )
    for key, value in {"loader": loader, **identity}.items():
        if state.get(key) != value:
            remedy = _REMEDIES.get(key, "Build the loader as it was when the state was saved.")
            raise UsageError(
                f"The state was saved with {key} {state.get(key)!r}, but this loader has "
                f"{value!r}. {remedy}"
            )
    for key in counters:
        if type(state.get(key)) is not int or state[key] < 0:
            raise damaged_state(key)
    return tuple(state[key] for key in counters)


def damaged_state(key: str) -> UsageError:
    return UsageError(f"The state's {key} is damaged. Give what state_dict() returned, unchanged.")


_OTHER_DATA = (
    "It belongs to other data: open the version that it was saved on, as in DATASET@7, "
    "and make the same view of it, if any."
)
_REMEDIES = {
    "samples": _OTHER_DATA,
    "content": _OTHER_DATA,
    "order_version": "Upgrade shardmill.",
}
