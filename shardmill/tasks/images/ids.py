"""Give each image its lasting id."""

from collections.abc import Container
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill._spelling import option
from shardmill._words import count
from shardmill.store.images import ID_DIGITS, image_table
from shardmill.store.versions import Version
from shardmill.tasks.model.checks import Check, Table, none_of, place
from shardmill.tasks.model.plan import Output, Plan

CHECKS = {
    "ids_are_there": "Missing ids are within the limit",
    "ids_are_distinct": "No id names two different images",
}
WARNINGS = {"ids_last": "The ids come from where they came from before"}


@dataclass(frozen=True)
class OldIds:
    """The ids of images that release 0.1.0 changed, which were made from the stored bytes."""

    ids: NDArray[np.bytes_]  # Sorted.

    @classmethod
    def of(cls, head: Version | None) -> "OldIds":
        ids = np.empty(0, f"S{ID_DIGITS}")
        if head:
            table = image_table(head, columns=["id", "sha256", "changed"])
            table = table.filter(pc.is_valid(table["changed"]))
            stored = pc.utf8_slice_codeunits(table["sha256"], 0, ID_DIGITS)
            old = stored.filter(pc.equal(stored, table["id"]))
            ids = np.sort(np.array(old.to_pylist(), ids.dtype))
        return cls(ids)

    def find(self, stored_sha256: str, removed: Container[str]) -> str | None:
        """Return the id of an image that is converted again, if it had one of these."""
        id = stored_sha256[:ID_DIGITS]
        at = int(np.searchsorted(self.ids, id.encode()))
        return id if id in removed or self.ids[at : at + 1].tolist() == [id.encode()] else None


def are_from_a_column(plan: Plan) -> bool:
    return any("id_column" in partition.settings for partition in plan.partitions)


def changed_ids(plan: Plan) -> list[str]:
    """Say so if this run takes its ids from elsewhere than the newest version did."""
    stored = plan.head.build.partitions if plan.head else []
    before = {partition.name: partition.settings.get("id_column") for partition in stored}
    for name, item in plan.incoming.items() if stored else ():
        was = before.get(name, before[stored[-1].name])
        if was != (now := item.partition.settings.get("id_column")):
            old, new = (option("id_column", c) if c else "the images' bytes" for c in (was, now))
            return [f"The dataset has ids from {old}, but this run takes ids from {new}."]
    return []


def lasting_checks(plan: Plan) -> list[Check]:
    problems = changed_ids(plan)
    check = Check(
        "ids_last",
        Table.of("id_sources", [{"changes": len(problems)}]),
        none_of("changes", "change(s) in where ids come from"),
        lambda _: problems[0],
        "An image with another id may change sides in a holdout. Roll back if that is not meant.",
        warning=True,
    )
    return [check] if plan.head else []


def distinct_check(output: Output) -> Check:
    manifest, shared = output.manifest, []
    if pc.count_distinct(manifest["id"]).as_py() < len(manifest):
        counts = manifest.group_by("id", use_threads=False).aggregate(
            [("sha256", "count_distinct")]
        )
        shared = counts.filter(pc.field("sha256_count_distinct") > 1)["id"]

    def explain(_: object) -> str:
        own = manifest.filter(pc.field("id") == shared[0])
        first, other = own.slice(0, 1), own.filter(pc.field("sha256") != own["sha256"][0])
        rows = (
            table.select(["partition", "shard", "row"]).to_pylist()[0] for table in (first, other)
        )
        places = " and ".join(
            f"row {r['row']} of {place(r['partition'], r['shard'])}" for r in rows
        )
        return (
            f"Different images share {count(len(shared), 'id')}: {places} have "
            f"{shared[0].as_py()!r}."
        )

    return Check(
        "ids_are_distinct",
        Table.of("ids", [{"shared": len(shared)}]),
        none_of("shared", "shared id(s)"),
        explain,
        f"Choose another {option('id_column')}, or leave it out and carry that column with "
        f"{option('columns')}.",
    )
