"""The check that no shard of a numbered series is missing."""

from collections.abc import Iterable

from shardmill.tasks.model.checks import Check, Table, between
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.series import by_series, series_faults

PARTIAL_SERIES = "pattern_takes_whole_series"


def series_checks(listing: FileListing, keys: Iterable[str]) -> list[Check]:
    groups = by_series(keys)
    if listing.is_one_file or not groups:
        return []
    rows = []
    for series, places in groups.items():
        faults = series_faults(listing, places)
        rows.append({"series": series, "faults": len(faults), "details": " ".join(faults)})
    return [
        Check(
            PARTIAL_SERIES if listing.is_selection else "series_is_complete",
            Table.of("series", rows),
            between("faults", 0, 0),
            lambda row: str(row["details"]),
            "Copy the missing shards, and remove any that an older download left.",
            warning=listing.is_selection,  # A pattern may be meant to take only some.
        )
    ]
