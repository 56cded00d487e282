"""The checks that compare a version's splits with the version before, and day with day."""

from collections import Counter, defaultdict
from itertools import chain, islice
from typing import Any

from shardmill._spelling import option
from shardmill._words import count, some
from shardmill.store import filenames
from shardmill.store.manifest import DROPPED
from shardmill.store.versions import Version
from shardmill.tasks.model.checks import (
    Check,
    Row,
    Table,
    at_least,
    between,
    place,
)
from shardmill.tasks.model.metadata import totals
from shardmill.tasks.model.plan import Output, Plan

USUAL_SPLITS = "partition_has_usual_splits"
_SPLITS_KEEP_ROWS = "splits_keep_their_rows"


def _moved(plan: Plan) -> list[Row]:
    """Compare the split of each kept partition's rows with the one that they had."""
    before = plan.head.build.split_map if plan.head else {}
    kept = (p for p in plan.partitions if p.name not in plan.incoming)
    found = defaultdict(list)
    for partition in kept:
        for split, now in partition.splits(plan.split_map).items():
            found[before[split], now].append(repr(partition.name))
    return [
        {
            "names": some(names),
            "was": was,
            "now": now,
            "moved": int((was == "train") != (now == "train")),
        }
        for (was, now), names in found.items()
    ]


def kept_splits(plan: Plan) -> list[Check]:
    check = Check(
        "kept_rows_keep_their_split",
        Table.of("kept_splits", rows := _moved(plan)),
        between("moved", 0, 0),
        lambda row: (
            f"{option('split')} renames a split in every partition, so the {row['was']} rows of "
            f"{row['names']} would become {row['now']}."
        ),
        f"To put only this source in a split, give {option('as_split', 'test')} instead. "
        f"To move them all, give {option('allow_shrink', True)}.",
    )
    return [check] if rows and plan.options.split and not plan.options.allow_shrink else []


def lost_splits(plan: Plan) -> list[Check]:
    """The rows that leave the window are no loss, unless they are the last of their split."""
    remaining, rows = plan.splits, []
    for split in plan.splits_of(plan.leaving):
        if split not in remaining:
            names = [p.name for p in plan.leaving if split in plan.splits_of([p])]
            rows.append({"split": split, "names": some(names), "present": 0})
    check = Check(
        _SPLITS_KEEP_ROWS,
        Table.of("lost_splits", rows),
        between("present", 1, 1),
        lambda row: (
            f"{option('keep_partitions', plan.options.keep_partitions)} would drop "
            f"{row['names']}, and with that the whole {row['split']} split."
        ),
        "Publish that split in a newer partition, or keep more partitions. "
        f"If the loss is meant, give {option('allow_shrink', True)}.",
    )
    return [check] if rows and not plan.options.allow_shrink else []


def usual_splits(plan: Plan) -> list[Check]:
    """A day without a split that both days beside it have is probably still arriving."""
    # The days that leave count too, or a short window would have none to compare with.
    days = (p for p in (*plan.leaving, *plan.partitions) if p.name)
    splits = {p.name: {*p.splits(plan.split_map).values()} for p in days}
    # A day that is all test says nothing of what the others should have.
    names, rows = [n for n in splits if "train" in splits[n] or n in plan.incoming], []
    for at, name in enumerate(names):
        # Those before it; for the first days, those after it that are published already.
        later = (other for other in names[at + 1 :] if other not in plan.incoming)
        beside = (
            [*islice(chain(names[max(at - 2, 0) : at], later), 2)] if name in plan.incoming else []
        )
        usual = splits[beside[0]] & splits[beside[1]] if len(beside) == 2 else set()
        rows += [
            {"name": name, "split": s, "present": int(s in splits[name])} for s in sorted(usual)
        ]
    check = Check(
        USUAL_SPLITS,
        Table.of("partition_splits", rows),
        between("present", 1, 1),
        lambda row: f"Partition {row['name']} has no {row['split']} split, as those beside it do.",
        "Check that its source is complete. "
        f"If that is meant, give {option('allow_shrink', True)}.",
        warning=True,
    )
    return [check] if rows and not (plan.options.allow_shrink or plan.options.as_split) else []


def shrink_checks(plan: Plan, output: Output, head: Version) -> list[Check]:
    """Compare with the newest version, under today's split names so that a renaming is no loss."""
    if plan.options.allow_shrink:
        return []
    published = totals(
        head.table(filenames.MANIFEST, ["partition", "shard", "rows"]), "rows", "partition", "shard"
    )
    before: Counter[tuple[str, str]] = Counter()
    leaving = {partition.name for partition in plan.leaving}
    for partition in (p for p in head.build.partitions if p.name not in leaving):
        for shard in partition.shards:
            split = plan.split_map[shard.source_split]
            before[partition.name, split] += published[partition.name, shard.name]
    after = totals(output.manifest, "rows", "partition", "split")

    dropped = sum(rows for (*_, check), rows in output.rejected_counts.items() if check == DROPPED)
    cause = (
        f"{option('drop_leaked')} took out {count(dropped, 'row')}: look at them in the report."
        if dropped
        else "Check that the source is complete."
    )

    def check(name: str, old: Counter[Any], new: Counter[Any], *, warning: bool) -> list[Check]:
        rows_by_split = [
            {"split": place(*at), "before": rows, "least": rows - rows // 5, "rows": new[at]}
            for at, rows in old.items()
        ]
        found = Check(
            name,
            Table.of("changes", rows_by_split),
            at_least("rows", "least"),
            lambda row: (
                f"{row['split']} had {count(row['before'], 'row')} "
                f"in version {head.number}, and now has {row['rows']:,}."
            ),
            f"{cause} If the loss is meant, give {option('allow_shrink', True)}.",
            warning,
        )
        return [found] if rows_by_split else []

    replaced = Counter({at: n for at, n in before.items() if at[0] and at[0] in plan.incoming})
    return [
        *check(_SPLITS_KEEP_ROWS, _by_split(before), _by_split(after), warning=False),
        *check("partition_keeps_its_rows", replaced, after, warning=True),
    ]


def _by_split(counts: Counter[Any]) -> Counter[tuple[str, str]]:
    sums: Counter[tuple[str, str]] = Counter()
    for (_, split), rows in counts.items():
        sums["", split] += rows
    return sums
