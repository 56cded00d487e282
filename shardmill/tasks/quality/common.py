"""The checks that every kind of dataset gets."""

from collections import Counter, defaultdict

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.store import layout
from shardmill.store.verify import stored_sizes
from shardmill.store.versions import Version
from shardmill.tasks.kind import Output, Plan
from shardmill.tasks.metadata import totals
from shardmill.tasks.quality.checks import (
    Check,
    Row,
    Table,
    at_most,
    between,
    count,
    equal,
    place,
    some,
)
from shardmill.tasks.quality.report import SHOWN_ROWS

WARNINGS = ("no_repeated_shards", "no_rejected_rows", "partition_keeps_its_rows")

_ABSENT = -1
_FILL_SPLIT = "Restore its rows, or take its files out of the source."


def notes(plan: Plan) -> list[str]:
    told = []
    found = {shard.source_split for shard in plan.partition.shards}
    if "validation" in found and plan.split_map["validation"] == "test" and not plan.options.split:
        told.append(
            "The source's validation split is published as test. "
            "To keep its name, give --split validation=validation."
        )
    if len(plan.partitions) > 1 and not plan.partitions[0].name:
        told.append(
            f"The version also holds the rows published from {plan.partitions[0].source} without "
            "--partition. If the partitions repeat those, publish them to a new dataset."
        )
    return told


def rejected_from_source(plan: Plan, output: Output) -> Counter[str]:
    """By check."""
    by_check: Counter[str] = Counter()
    for (partition, _, check), rows in output.rejected_counts.items():
        if partition == plan.partition.name:
            by_check[check] += rows
    return by_check


def source_checks(plan: Plan) -> list[Check]:
    rows: Counter[str] = Counter()
    for shard in plan.partition.shards:
        rows[shard.source_split] += shard.rows
    twins = defaultdict(list)
    for placed in plan.shards:
        twins[placed.shard.key].append(place(placed.partition, placed.shard.name))
    return [
        Check(
            "no_empty_split",
            Table.of("source_splits", [{"split": name, "rows": n} for name, n in rows.items()]),
            between("rows", 1),
            lambda row: f"The {row['split']} split of {plan.source.url()} has no rows.",
            _FILL_SPLIT,
        ),
        Check(
            "no_repeated_shards",
            Table.of("contents", [{"shards": some(v), "copies": len(v)} for v in twins.values()]),
            between("copies", 1, 1),
            lambda row: f"These shards are identical: {row['shards']}.",
            "Remove the copies if that is not meant.",
            warning=True,
        ),
    ]


def rejection_checks(plan: Plan, output: Output) -> list[Check]:
    by_check, allowed = rejected_from_source(plan, output), plan.rejections_allowed
    total = by_check.total()
    own = output.rejected.filter(pc.field("partition") == plan.partition.name)

    def examples(rows: pa.Table, found: int, joint: str) -> str:
        lines = [
            f"{plan.source.url(row['shard'])}, row {row['row']}: {row['reason']}."
            for row in rows.slice(0, SHOWN_ROWS).to_pylist()
        ]
        more = [f"And {count(found - len(lines), 'more row')}."] if found > len(lines) else []
        return joint.join(lines + more)

    def cause(name: str, remedy: str) -> Check:
        return Check(
            name,
            Table.of("rejections", [{"rejected": by_check[name]}]),
            between("rejected", 0, allowed),
            lambda _: examples(own.filter(pc.field("check") == name), by_check[name], "\n  "),
            remedy,
        )

    overall = Table.of("rejections", [{"rejected": total}])
    checks = [cause(name, remedy) for name, remedy in plan.kind.rejections.items()]
    checks.append(
        Check(
            "rejected_within_limit",
            overall,
            between("rejected", 0, allowed),
            lambda _: f"{count(total, 'row')} cannot be published, and the limit is {allowed:,}.",
            f"To publish without them, give --max-rejected {total}.",
        )
    )
    if total <= allowed:
        checks.append(
            Check(
                "no_rejected_rows",
                overall,
                between("rejected", 0, 0),
                lambda _: f"Left out {count(total, 'row')}. {examples(own, total, ' ')}",
                f"{layout.REJECTED}, beside the gate's {layout.QUALITY}, lists them.",
                warning=True,
            )
        )
    return checks


def output_checks(plan: Plan, output: Output) -> list[Check]:
    published = totals(output.manifest, "rows", "partition", "shard")
    rejected: Counter[tuple[str, str]] = Counter()
    for (partition, shard, _), rows in output.rejected_counts.items():
        rejected[partition, shard] += rows

    shards, kept = [], Counter[str]()
    for placed in plan.shards:
        at = (placed.partition, placed.shard.name)
        found = published[at] + rejected[at]
        shards.append({"shard": place(*at), "source_rows": placed.shard.rows, "found": found})
        if plan.is_from_source(placed):
            kept[placed.split] += published[at]
    return [
        Check(
            "rows_accounted_for",
            Table.of("shards", shards),
            equal("source_rows", "found"),
            lambda row: (
                f"{row['shard']} has {count(row['source_rows'], 'row')}, "
                f"but {row['found']:,} were published or rejected."
            ),
            "Copy the shard again, and run with --rebuild.",
        ),
        Check(
            "no_empty_split",
            Table.of("splits", [{"split": split, "rows": n} for split, n in kept.items()]),
            between("rows", 1),
            lambda row: f"Every row of the {row['split']} split was rejected.",
            _FILL_SPLIT,
        ),
        *([_storage_check(plan, output)] if len(output.manifest) else []),
    ]


def _storage_check(plan: Plan, output: Output) -> Check:
    paths = output.manifest["path"].to_pylist()
    stored = stored_sizes(plan.dataset, plan.build, paths)
    extra = sorted(stored.keys() - {*paths, *(f"{plan.folder}/{n}" for n in layout.DOCUMENTS)})
    files = {
        "path": paths + extra,
        "size": output.manifest["size"].to_pylist() + [_ABSENT] * len(extra),
        "stored_size": [stored.get(path, _ABSENT) for path in paths + extra],
    }

    def explain(row: Row) -> str:
        url = plan.dataset.url(row["path"])
        if row["size"] == _ABSENT:
            return f"{url} is not in the manifest."
        if row["stored_size"] == _ABSENT:
            return f"{url} is missing."
        return f"{url} holds {count(row['stored_size'], 'byte')}, not {row['size']:,}."

    return Check(
        "manifest_matches_storage",
        Table("files", pa.table(files)),
        equal("size", "stored_size"),
        explain,
        "Delete stray files. To remake the others, publish their partition with --rebuild.",
    )


def shrink_checks(plan: Plan, output: Output, head: Version) -> list[Check]:
    """Against the newest version, under today's split names so that a renaming is no loss."""
    if plan.options.allow_shrink:
        return []
    published = totals(
        head.table(layout.MANIFEST, ["partition", "shard", "rows"]), "rows", "partition", "shard"
    )
    before: Counter[tuple[str, str]] = Counter()
    for partition in head.build.partitions:
        for shard in partition.shards:
            split = plan.split_map[shard.source_split]
            before[partition.name, split] += published[partition.name, shard.name]
    after = totals(output.manifest, "rows", "partition", "split")

    def check(name: str, only: str | None) -> list[Check]:
        old, new = Counter[str](), Counter[str]()
        for sums, counts in ((old, before), (new, after)):
            for (partition, split), rows in counts.items():
                if only in (None, partition):
                    sums[split] += rows
        rows_by_split = [
            {"split": split, "before": rows, "least": rows - rows // 5, "rows": new[split]}
            for split, rows in old.items()
        ]
        found = Check(
            name,
            Table.of("changes", rows_by_split),
            at_most("least", "rows"),
            lambda row: (
                f"{place(only or '', row['split'])} had {count(row['before'], 'row')} "
                f"in version {head.number}, and now has {row['rows']:,}."
            ),
            "Check that the source is complete. If the loss is meant, give --allow-shrink.",
            warning=only is not None,
        )
        return [found] if rows_by_split else []

    checks = check("splits_keep_their_rows", None)
    if plan.partition.name:
        checks += check("partition_keeps_its_rows", plan.partition.name)
    return checks
