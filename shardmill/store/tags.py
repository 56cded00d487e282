"""Names for versions. A tagged version never expires."""

import re

from shardmill._errors import DatasetError, UsageError
from shardmill._spelling import option
from shardmill.storage.locations import Location
from shardmill.store.log import CommitLog, log_single_writer_warnings
from shardmill.store.records import DatasetState
from shardmill.store.versions import find_kept_version, open_for_writing, published, split_ref

_NAME = re.compile(r"\w[\w.+-]{0,127}")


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
    if not _NAME.fullmatch(name) or name.isdecimal() or name.lower() == "latest":
        raise UsageError(
            f"{name!r} cannot be a tag. Use up to 128 letters, digits and . _ - +, "
            "but not a whole number or latest."
        )
    location, ref = split_ref(dataset)
    storage, number = open_for_writing(location), 0

    def edit(found: DatasetState | None) -> DatasetState | None:
        nonlocal number
        state = published(storage, found)
        # After a lost race, `latest` still means the version that it meant at first.
        number = find_kept_version(storage, state, str(number) if number else ref).number
        if state.tags.get(name) == number:
            return None
        if name in state.tags and not force:
            raise DatasetError(
                f"{name!r} already names version {state.tags[name]} of {storage.root}, and keeps "
                f"it from being vacuumed. To move the tag, give {option('force', True)}."
            )
        return state.model_copy(update={"tags": state.tags | {name: number}})

    CommitLog(storage, DatasetState).amend(edit)
    log_single_writer_warnings(storage)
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
    storage, number = open_for_writing(split_ref(dataset)[0]), 0

    def edit(found: DatasetState | None) -> DatasetState:
        nonlocal number
        state = published(storage, found)
        tags = dict(state.tags)
        if name not in tags:
            raise DatasetError(
                f"{storage.root} has no tag {name!r}. Its tags are: {', '.join(tags) or 'none'}."
            )
        number = tags.pop(name)
        return state.model_copy(update={"tags": tags})

    CommitLog(storage, DatasetState).amend(edit)
    log_single_writer_warnings(storage)
    return number
