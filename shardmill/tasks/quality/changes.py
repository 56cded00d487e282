"""The checks that compare a version's splits with the version before, and day with day."""

from collections import Counter, defaultdict
from itertools import chain, islice
from typing import Any

from shardmill._spelling import option
from shardmill._words import count, some
from shardmill.store import filenames
from shardmill.store.manifest import DROPPED
from shardmill.store.records import Partition
from shardmill.store.versions import Version
from shardmill.tasks.model.checks import (
    Check,
    Row,
    Table,
    at_least,
    between,
    each,
    none_of,
    place,
    worded,
)
from shardmill.tasks.model.gaps import RANGE_IS_COMPLETE, is_day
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
        none_of("moved", "split(s) moved into or out of train"),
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
        each(between("present", 1, 1), "lost split(s)"),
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
    days = (p for p in (*plan.leaving, *plan.partitions) if p.name and p.name not in plan.test_days)
    splits = {p.name: {*p.splits(plan.split_map).values()} for p in days}
    # A day that is all test says nothing of what the others should have.
    names, rows = [n for n in splits if "train" in splits[n] or n in plan.incoming], []
    for at, name in enumerate(names):
        # Those before it; for the first days, those after it that are published already.
        later = (other for other in names[at + 1 :] if other not in plan.incoming)
        is_new = name in plan.incoming and name not in plan.accepted
        beside = [*islice(chain(names[max(at - 2, 0) : at], later), 2)] if is_new else []
        usual = splits[beside[0]] & splits[beside[1]] if len(beside) == 2 else set()
        rows += [
            {"partition": name, "split": s, "present": int(s in splits[name])}
            for s in sorted(usual)
        ]
    check = Check(
        USUAL_SPLITS,
        Table.of("partition_splits", rows),
        each(between("present", 1, 1), "missing split(s)"),
        lambda row: (
            f"Partition {row['partition']} has no {row['split']} split, as those beside it do."
        ),
        "Check that its source is complete. "
        f"If that is meant, give {option('allow_shrink', True)}.",
        warning=True,
    )
    return [check] if rows and not (plan.options.allow_shrink or plan.options.as_split) else []


def _is_all_test(partition: Partition) -> bool:
    return all(shard.source_split == "test" for shard in partition.shards)


def newest_days_in_test(plan: Plan) -> list[Check]:
    """Days are held out to measure a model on what came after its training data."""
    days = [p for p in plan.partitions if is_day(p.name)]
    whole = [p.name for p in days if _is_all_test(p)]
    if not (whole and plan.incoming):
        return []
    test, problems = plan.split_map["test"], []
    if later := [p.name for p in days if p.name > whole[0] and "train" in plan.splits_of([p])]:
        older = [name for name in whole if name < later[-1]]
        problems.append(
            f"The {test} split is no longer the newest: it has {some(older)}, "
            f"and train has {some(later)}."
        )
    others = (p for p in plan.partitions if plan.test_days and p.name not in plan.test_days)
    if extra := [p.name or "(unnamed)" for p in others if test in plan.splits_of([p])]:
        problems.append(
            f"Beside the last {count(len(plan.test_days), 'day')} of the range, "
            f"the {test} split has rows of {some(extra)}."
        )
    found = f"other rows in {test} too" if problems else f"only the newest days in {test}"
    check = Check(
        "test_is_the_newest_days",
        Table.of("test_days", [{"problem": " ".join(problems), "problems": len(problems)}]),
        worded(between("problems", 0, 0), f"only the newest days in {test}", found),
        lambda row: str(row["problem"]),
        f"Backfill a range that covers these days, with {option('test_days')}. "
        "A day's own test files stay in test.",
        warning=True,
    )
    return [check]


def whole_range(plan: Plan) -> list[Check]:
    if plan.gaps is None:
        return []
    kept = {partition.name for partition in plan.partitions}
    rows = [
        {"text": f"{day}: {why}" + " Its earlier copy stays." * (day in kept), "left_out": 1}
        for day, why in plan.gaps.reasons.items()
    ]
    check = Check(
        RANGE_IS_COMPLETE,
        Table.of("range", rows or [{"text": "", "left_out": 0}]),
        none_of("left_out", "day(s) left out"),
        lambda row: str(row["text"]),
        "Backfill again when these days are there and whole.",
        warning=True,
    )
    return [check]


def _changing_sides(plan: Plan, head: Version) -> set[str]:
    """Name the days that `test_days` moves into test or out of it."""
    was_test = {p.name: _is_all_test(p) for p in head.build.partitions if plan.test_days}
    both = (p for p in plan.partitions if p.name in was_test)
    return {p.name for p in both if _is_all_test(p) != was_test[p.name]}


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
            {
                "partition": name,
                "split": place(name, split) if split else f"Partition {name}",
                "before": rows,
                "least": rows - rows // 5,
                "rows": new[name, split],
            }
            for (name, split), rows in old.items()
        ]
        found = Check(
            name,
            Table.of("changes", rows_by_split),
            at_least("rows", "least", "row(s)", "split"),
            lambda row: (
                f"{row['split']} had {count(row['before'], 'row')} "
                f"in version {head.number}, and now has {row['rows']:,}."
            ),
            f"{cause} If the loss is meant, give {option('allow_shrink', True)}.",
            warning,
        )
        return [found] if rows_by_split else []

    # A day that changes sides is no loss to its old split, unless that leaves the split empty.
    moved, remaining = _changing_sides(plan, head), plan.splits
    stay = Counter(
        {at: n for at, n in before.items() if at[0] not in moved or at[1] not in remaining}
    )
    replaced = Counter({at: n for at, n in before.items() if at[0] and at[0] in plan.incoming})
    return [
        *check(_SPLITS_KEEP_ROWS, _by_split(stay), _by_split(after), warning=False),
        *check(
            "partition_keeps_its_rows", _whole(moved, replaced), _whole(moved, after), warning=True
        ),
    ]


def _whole(names: set[str], counts: Counter[Any]) -> Counter[tuple[str, str]]:
    """Add up the splits of each partition in `names`."""
    sums: Counter[tuple[str, str]] = Counter()
    for (name, split), rows in counts.items():
        sums[name, "" if name in names else split] += rows
    return sums


def _by_split(counts: Counter[Any]) -> Counter[tuple[str, str]]:
    sums: Counter[tuple[str, str]] = Counter()
    for (_, split), rows in counts.items():
        sums["", split] += rows
    return sums
