"""Names for versions. A tagged version never expires."""

import re

from shardmill._errors import DatasetError, UsageError
from shardmill._spelling import option
from shardmill.storage.locations import Location
from shardmill.store.log import CommitLog, log_single_writer_warnings
from shardmill.store.records import DatasetState
from shardmill.store.versions import find_kept_version, open_for_writing, published, split_ref

_NAME = re.compile(r"\w[\w.+-]{0,127}")


def tag(dataset: Location, name: str, *, force: bool = False) -> tuple[int, int | None]:
    """Return the number of the tagged version, and of the one that had the tag before."""
    if not _NAME.fullmatch(name) or name.isdecimal() or name.lower() == "latest":
        raise UsageError(
            f"{name!r} cannot be a tag. Use up to 128 letters, digits and . _ - +, "
            "but not a whole number or latest."
        )
    location, ref = split_ref(dataset)
    storage, number = open_for_writing(location), 0
    before: int | None = None

    def edit(found: DatasetState | None) -> DatasetState | None:
        nonlocal number, before
        state = published(storage, found)
        # After a lost race, `latest` still means the version that it meant at first.
        number = find_kept_version(storage, state, str(number) if number else ref).number
        if (before := state.tags.get(name)) == number:
            return None
        if name in state.tags and not force:
            raise DatasetError(
                f"{name!r} already names version {state.tags[name]} of {storage.root}, and keeps "
                f"it from being vacuumed. To move the tag, give {option('force', True)}."
            )
        return state.model_copy(update={"tags": state.tags | {name: number}})

    CommitLog(storage, DatasetState).amend(edit)
    log_single_writer_warnings(storage)
    return number, before


def untag(dataset: Location, name: str) -> int:
    """Return the number of the version that had the tag."""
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
