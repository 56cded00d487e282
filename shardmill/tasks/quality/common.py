"""The checks that every kind of dataset gets."""

from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill._spelling import option
from shardmill._words import count, some
from shardmill.store import filenames
from shardmill.store.listing import ABSENT, find_stored, worth_listing
from shardmill.store.manifest import ON_PURPOSE
from shardmill.store.packs import stored_files
from shardmill.tasks.model.checks import (
    Check,
    Row,
    Table,
    at_most,
    between,
    each,
    equal,
    none_of,
    place,
)
from shardmill.tasks.model.gaps import RANGE_IS_COMPLETE
from shardmill.tasks.model.gate_results import NOTES, SHOWN_ROWS
from shardmill.tasks.model.metadata import totals
from shardmill.tasks.model.plan import KindInfo, Output, Plan
from shardmill.tasks.model.source_checks import PARTIAL_SERIES
from shardmill.tasks.quality.changes import (
    USUAL_SPLITS,
    kept_splits,
    lost_splits,
    newest_days_in_test,
    usual_splits,
    whole_range,
)

# Nobody reads a warning in time, so these fail a run that is unattended.
SIGNS_OF_A_PARTIAL_DAY = ("partition_keeps_its_rows", USUAL_SPLITS, PARTIAL_SERIES)
CHECKS = {
    "rows_accounted_for": "Every source row is published or listed as rejected",
    "no_empty_split": "Every split has rows",
    "rejected_within_limit": "Rejected rows are within the limit",
    "manifest_matches_storage": "Storage holds the manifest's files and bytes",
    "splits_keep_their_rows": "No split lost over 20% of its rows",
    "kept_rows_keep_their_split": "No other partition's rows move into or out of train",
    "matches_expected": "The figures match yours",
    "every_expectation_ran": "Every check examined its whole table",
    "series_is_complete": "No shard of a numbered series is missing",
    "matches_the_card": "Each split has the rows that its dataset card counts",
}
WARNINGS = {
    "no_rejected_rows": "No row was rejected as faulty",
    "no_repeated_shards": "No two shards are identical",
    "partition_keeps_its_rows": "The replaced partition lost no more than 20% of its rows",
    "partition_has_usual_splits": "The partition has the splits of those beside it",
    "test_is_the_newest_days": "The days that are held out as test are the newest",
    RANGE_IS_COMPLETE: "Every day of the backfill's range is published",
    "notes": "Nothing about the source needed a remark",
    "pattern_takes_whole_series": "The pattern takes every shard of its series",
}

_FILL_SPLIT = "Restore its rows, or take its files out of the source."


def descriptions(kind: KindInfo) -> dict[str, str]:
    """Return what each built-in check of this kind promises, by the check's name."""
    return {**CHECKS, **WARNINGS, **kind.checks, **kind.warnings}


def notes(plan: Plan) -> list[str]:
    told = list(dict.fromkeys(n for item in plan.incoming.values() for n in item.notes))
    found = {
        shard.source_split for item in plan.incoming.values() for shard in item.partition.shards
    }
    if "validation" in found and plan.split_map["validation"] == "test" and not plan.options.split:
        kept_name = {"validation": "validation"}
        told.append(
            "The source's validation split is published as test. "
            f"To keep its name, give {option('split', kept_name)}."
        )
    if "train" in found and plan.split_map["train"] != "train" and not plan.options.split:
        told.append(
            f"The source's train split is published as {plan.split_map['train']}, as an earlier "
            f"run asked. To keep its name, give {option('split', {'train': 'train'})}."
        )
    if len(plan.partitions) > 1 and not plan.partitions[0].name:
        told.append(
            f"The version also holds the rows published from {plan.partitions[0].source} without "
            f"{option('partition')}. If the partitions repeat those, remove them with: "
            f"shardmill drop {plan.dataset.root} ''"
        )
    return told


def notes_check(plan: Plan) -> list[Check]:
    """Make the notes a check, for a run that asks to fail on them."""
    rows = [{"note": note, "notes": 1} for note in notes(plan)] or [{"note": "", "notes": 0}]
    check = Check(
        NOTES,
        Table.of(NOTES, rows),
        none_of("notes", "remark(s)"),
        lambda row: str(row["note"]),
        f"If that is meant, leave out {option('fail_on', [NOTES])}.",
    )
    return [check] if NOTES in plan.options.fail_on else []


def rejected_from_sources(plan: Plan, output: Output) -> dict[str, Counter[str]]:
    """Count the faulty rows, by incoming partition and check."""
    found = {name: Counter[str]() for name in plan.incoming}
    for (partition, _, check), rows in output.rejected_counts.items():
        if partition in found and check not in ON_PURPOSE:
            found[partition][check] += rows
    return found


def source_checks(plan: Plan) -> list[Check]:
    rows: Counter[tuple[str, str]] = Counter()
    for name, item in plan.incoming.items():
        for shard in item.partition.shards:
            rows[name, shard.source_split] += shard.rows
    twins = defaultdict(list)
    for placed in plan.shards:
        twins[placed.shard.content].append(place(placed.partition, placed.shard.name))
    splits = [{"partition": p, "split": split, "rows": n} for (p, split), n in rows.items()]
    not_empty = Check(
        "no_empty_split",
        Table.of("source_splits", splits),
        each(between("rows", 1), "empty split(s)"),
        lambda row: (
            f"The {row['split']} split of {plan.incoming[row['partition']].listing.location} "
            "has no rows."
        ),
        _FILL_SPLIT,
    )
    return [
        *([not_empty] if splits else []),
        *usual_splits(plan),
        *kept_splits(plan),
        *lost_splits(plan),
        *newest_days_in_test(plan),
        *whole_range(plan),
        Check(
            "no_repeated_shards",
            Table.of("contents", [{"shards": some(v), "copies": len(v)} for v in twins.values()]),
            each(between("copies", 1, 1), "repeated shard(s)"),
            lambda row: f"These shards are identical: {row['shards']}.",
            "Remove the copies if that is not meant.",
            warning=True,
        ),
    ]


def rejection_checks(plan: Plan, output: Output, name: str, by_check: Counter[str]) -> list[Check]:
    """Check the rejected rows of the incoming partition `name` against the limit."""
    total, allowed = by_check.total(), plan.rejections_allowed(name)
    faulty = (pc.field("partition") == name) & ~pc.field("check").isin(ON_PURPOSE)
    own = output.rejected.filter(faulty) if total else output.rejected
    source, of = plan.incoming[name].listing, f" of partition {name}" if name else ""

    def examples(rows: pa.Table, found: int, joint: str) -> str:
        lines = [
            f"{source.url(row['shard'])}, row {row['row']}: {row['reason']}."
            for row in rows.slice(0, SHOWN_ROWS).to_pylist()
        ]
        more = [f"And {count(found - len(lines), 'more row')}."] if found > len(lines) else []
        return joint.join(lines + more)

    def cause(name: str, remedy: str) -> Check:
        return Check(
            name,
            Table.of("rejections", [{"rejected": by_check[name], "allowed": allowed}]),
            at_most("rejected", "allowed", "row(s) rejected for this cause", "partition"),
            lambda _: examples(own.filter(pc.field("check") == name), by_check[name], "\n  "),
            remedy,
        )

    overall = Table.of("rejections", [{"rejected": total, "allowed": allowed}])
    checks = [cause(name, remedy) for name, remedy in plan.kind.rejections().items()]
    checks.append(
        Check(
            "rejected_within_limit",
            overall,
            at_most("rejected", "allowed", "rejected row(s)", "partition"),
            lambda _: (
                f"{count(total, 'row')}{of} cannot be published, and the limit is {allowed:,}."
            ),
            f"To publish without them, give {option('max_rejected', total)}.",
        )
    )
    if total <= allowed:
        checks.append(
            Check(
                "no_rejected_rows",
                overall,
                none_of("rejected", "rejected row(s)"),
                lambda _: f"Left out {count(total, 'row')}. {examples(own, total, ' ')}",
                f"{filenames.REJECTED}, beside the gate's {filenames.QUALITY}, lists them.",
                warning=True,
            )
        )
    return checks


def output_checks(plan: Plan, output: Output) -> list[Check]:
    published = totals(output.manifest, "rows", "partition", "shard")
    rejected: Counter[tuple[str, str]] = Counter()
    for (partition, shard, _), rows in output.rejected_counts.items():
        rejected[partition, shard] += rows

    shards, kept = [], Counter[tuple[str, str]]()
    for placed in plan.shards:
        at = (placed.partition, placed.shard.name)
        found = published[at] + rejected[at]
        shards.append({"shard": place(*at), "source_rows": placed.shard.rows, "found": found})
        if plan.is_from_source(placed):
            kept[placed.partition, placed.split] += published[at]
    not_all_rejected = Check(
        "no_empty_split",
        Table.of("splits", [{"partition": p, "split": s, "rows": n} for (p, s), n in kept.items()]),
        each(between("rows", 1), "wholly rejected split(s)"),
        lambda row: (
            f"Every row of the {place(row['partition'], row['split'] + ' split')} was rejected."
        ),
        _FILL_SPLIT,
        description="No split had all of its rows rejected",
    )
    return [
        Check(
            "rows_accounted_for",
            Table.of("shards", shards),
            equal("source_rows", "found", "row(s)", "shard"),
            lambda row: (
                f"{row['shard']} has {count(row['source_rows'], 'row')}, "
                f"but {row['found']:,} were published or rejected."
            ),
            f"Copy the shard again, and run with {option('rebuild', True)}.",
        ),
        *([not_all_rejected] if kept else []),
        *_storage_check(plan, output),
    ]


def _storage_check(plan: Plan, output: Output) -> list[Check]:
    manifest = worth_listing(
        stored_files(output.manifest, ["partition", "path", "size"]), [*plan.incoming]
    )
    if not len(manifest):
        return []
    stored = find_stored(plan.dataset, plan.build, manifest["path"])
    documents = (*filenames.DOCUMENTS, *output.stored, *output.documents)
    others = stored.others.keys() - {f"{plan.folder}/{name}" for name in documents}
    # Only a tree is read by listing it, so only there does a stray file become a sample.
    extra = sorted(key for key in others if key.startswith(plan.folder))
    files = {
        "path": pa.chunked_array([*manifest["path"].chunks, pa.array(extra, pa.string())]),
        "size": np.append(manifest["size"], np.full(len(extra), ABSENT)),
        "stored_size": np.append(stored.sizes, np.array([*map(stored.others.get, extra)], int)),
    }

    def explain(row: Row) -> str:
        url = plan.dataset.url(row["path"])
        if row["size"] == ABSENT:
            return f"{url} is not in the manifest."
        if row["stored_size"] == ABSENT:
            return f"{url} is missing."
        return f"{url} holds {count(row['stored_size'], 'byte')}, not {row['size']:,}."

    check = Check(
        "manifest_matches_storage",
        Table("files", pa.table(files)),
        each(equal("size", "stored_size"), "missing, stray or wrong-sized file(s)"),
        explain,
        "Delete stray files. "
        f"To remake the others, publish their partition with {option('rebuild', True)}.",
    )
    return [check]
