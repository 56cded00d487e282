"""img2dataset writes 00000_stats.json once 00000.tar is whole, with the number of its images."""

from collections.abc import Sequence

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill._words import count
from shardmill.storage.base import FileInfo
from shardmill.tasks.model.checks import note_on
from shardmill.tasks.sources.archives.archive import ENDING
from shardmill.tasks.sources.documents import read_json_object
from shardmill.tasks.sources.listing import FileListing, is_excluded

_STATS = "_stats.json"


def stats_files(listing: FileListing, keys: Sequence[str]) -> dict[str, FileInfo]:
    """Map each tar to its stats. Raise if there are stats whose tar is missing."""
    wanted = {ENDING.sub(_STATS, key): key for key in keys}
    found = {key: file for name, key in wanted.items() if (file := listing.files.get(name))}
    for name in listing.files if found and not listing.is_selection else ():
        tar = f"{name.removesuffix(_STATS)}.tar"
        is_lone = name.endswith(_STATS) and name not in wanted
        if (
            is_lone
            and name.removesuffix(_STATS)[-1:].isdigit()
            and not is_excluded(tar, listing.exclude)
        ):
            raise SourceError(
                f"{listing.url(tar)} is missing, though {name} is there. Copy it, or give "
                f"{option('exclude', [name])}."
            )
    return found


def unfinished_notes(listing: FileListing, keys: Sequence[str]) -> list[str]:
    lacking = [key for key in keys if ENDING.sub(_STATS, key) not in listing.files]
    told = "Other tars have a stats file, but not {}, so img2dataset may not have finished there."
    return note_on(lacking, told) if len(lacking) < len(keys) else []


def check_count(listing: FileListing, key: str, stats: FileInfo, samples: int) -> None:
    stated = read_json_object(listing.storage, stats).get("successes", samples)
    if stated != samples:
        raise SourceError(
            f"{listing.url(key)} holds {count(samples, 'sample')}, but {stats.key} counts {stated} "
            f"successes. Copy both again. If you changed the tar, give "
            f"{option('exclude', [f'*{_STATS}'])}."
        )
