"""The checks that a source is whole, by its numbered series and by its dataset card."""

from collections.abc import Collection, Iterable, Mapping

from shardmill._spelling import option
from shardmill.tasks.model.checks import Check, Table, equal, none_of
from shardmill.tasks.sources.cards import CARD, rows_on_card
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.series import by_series, series_faults

PARTIAL_SERIES = "pattern_takes_whole_series"


def series_checks(listing: FileListing, keys: Iterable[str]) -> list[Check]:
    groups = by_series(dict.fromkeys(keys))
    if listing.is_one_file or not groups:
        return []
    rows = []
    for series, places in groups.items():
        faults = series_faults(listing, places)
        rows.append({"series": series, "faults": len(faults), "details": " ".join(faults)})
    return [
        Check(
            PARTIAL_SERIES if listing.is_narrowed else "series_is_complete",
            Table.of("series", rows),
            none_of("faults", "fault(s) in a series"),
            lambda row: str(row["details"]),
            "Copy the missing shards, and remove any that an older download left.",
            warning=listing.is_narrowed,  # A pattern may be meant to take only some.
        )
    ]


def card_checks(
    listing: FileListing, keys: Collection[str], rows: Mapping[str, int]
) -> list[Check]:
    """Compare the `rows` of each split, which the files `keys` hold, with the card's counts."""
    if not (stated := rows_on_card(listing, keys)):
        return []
    if not rows.keys() <= stated.keys():  # The splits were drawn in another way.
        stated, rows = {"all splits": sum(stated.values())}, {"all splits": sum(rows.values())}
    table = [{"split": s, "stated": n, "found": rows.get(s, 0)} for s, n in stated.items()]
    check = Check(
        "matches_the_card",
        Table.of("card", table),
        equal("stated", "found", "row(s)", "split"),
        lambda row: (
            f"{listing.url(CARD)} counts {row['stated']:,} rows in {row['split']}, "
            f"but the source has {row['found']:,}."
        ),
        f"Download what is missing. If you mean only a part, give {option('exclude', [CARD])}.",
    )
    return [check]
