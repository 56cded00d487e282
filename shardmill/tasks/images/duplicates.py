"""The pictures that a version holds more than once: their table, and the warnings."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from shardmill._spelling import option
from shardmill._words import count
from shardmill.storage.base import Storage
from shardmill.store import filenames
from shardmill.store.packs import read_image
from shardmill.tasks.images.copies import Candidates, confirmed
from shardmill.tasks.images.copy_sorts import CONFLICT, EARLIER, REPEAT
from shardmill.tasks.model.checks import (
    ESTIMATE,
    NONE_FOUND,
    Check,
    Row,
    Table,
    amount,
    between,
    worded,
)

DUPLICATE, LEAK, LABEL_CONFLICT = "duplicate", "leak", "label_conflict"
WARNINGS = {
    "no_duplicate_images": "No picture is in one split twice",
    "no_leaked_images": "No picture is in two splits",
    "no_label_conflicts": "No picture has two labels",
}


def find_duplicates(manifest: pa.Table, dataset: Storage, *, exact_only: bool) -> pa.Table:
    """Return the table of duplicates.parquet."""
    sorts, tables = {LEAK: EARLIER, LABEL_CONFLICT: CONFLICT, DUPLICATE: REPEAT}, []
    found = confirmed(
        [*map(Candidates(manifest, exact_only=exact_only).pairs, sorts.values())],
        manifest,
        partial(read_image, dataset, manifest),
        dataset.concurrency,
    )
    for problem, (rows, others, exact) in zip(sorts, found, strict=True):
        columns = {"problem": pa.repeat(problem, len(rows)), "exact": exact}
        for prefix, chosen in (("", rows), ("other_", others)):
            columns[f"{prefix}file"] = chosen
            names = ("split", "name", "label", "id", "source_name")
            columns |= {prefix + name: manifest[name].take(chosen) for name in names}
        tables.append(pa.table(columns))
    return pa.concat_tables(tables)


def _named(pair: Row, prefix: str) -> str:
    source = pair[f"{prefix}source_name"]
    return str(pair[f"{prefix}name"]) + (f" (from {source})" if source else "")


def duplicate_checks(
    duplicates: pa.Table, splits: Sequence[str], drops: bool, *, exact_only: bool
) -> list[Check]:
    dropping = "only out of a split named train" if drops else "out of train"
    listed = f"{filenames.DUPLICATES} lists them."

    def check(name: str, problem: str, noun: str, what: str, remedy: str) -> Check:
        found = duplicates.filter(pc.field("problem") == problem)
        by_split = {split: found.filter(pc.field("split") == split) for split in splits}

        def explain(row: Row) -> str:
            own = by_split[row["split"]]
            first, exact = own.slice(0, 1).to_pylist()[0], pc.sum(own["exact"]).as_py()
            others = " or ".join(pc.unique(own["other_split"]).to_pylist())
            return (
                f"{row['split']} has {count(len(own), 'image')} {what.format(others)} "
                f"({exact:,} byte for byte, {len(own) - exact:,} alike), "
                f"such as {_named(first, '')} and {_named(first, 'other_')}."
            )

        rows = [{"split": split, "images": len(own)} for split, own in by_split.items()]
        table = Table.of(f"{problem}s", rows)
        if len(found):
            # The search for altered copies goes by a hash, and can miss some.
            observed = amount(len(found), noun) + ESTIMATE * (not exact_only)
        else:
            observed = NONE_FOUND + " (only exact copies were sought)" * exact_only
        rule = worded(between("images", 0, 0), amount(0, noun), observed)
        return Check(name, table, rule, explain, f"{remedy} {listed}", True)

    return [
        check(
            "no_leaked_images",
            LEAK,
            "leaked image(s)",
            "also found in {}",
            f"Scores on them will be too good. {option('drop_leaked')} takes copies {dropping}.",
        ),
        check(
            "no_label_conflicts",
            LABEL_CONFLICT,
            "image(s) with two labels",
            "also found under another label",
            "Correct the labels if that is not meant, in the source or with `shardmill relabel`.",
        ),
        check(
            "no_duplicate_images",
            DUPLICATE,
            "repeated image(s)",
            "that it holds already",
            "Remove the copies from the source if that is not meant.",
        ),
    ]
