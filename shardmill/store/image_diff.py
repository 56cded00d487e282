"""The images that differ between two versions, by id."""

from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.store.images import image_table, targets_of
from shardmill.store.versions import Version

_NO_LABEL = "unlabelled"


def changed_images(old: Version, new: Version) -> Iterator[tuple[str, str, str | None, str | None]]:
    """Yield the topic, the id, and the label before and after. Classes go by their names."""
    tables = [_labels(version) for version in (old, new)]
    # Identical images share an id, so an id's labels are a set.
    differ = [
        a.join(b, ["id", "label"], join_type="left anti")["id"] for a, b in (tables, tables[::-1])
    ]
    changed = sorted({id for ids in differ for id in ids.to_pylist()})
    was, now = (_by_id(table, changed) for table in tables)
    for id in (id for id in changed if id not in was):
        yield "added", id, None, now[id]
    for id in (id for id in changed if id not in now):
        yield "removed", id, was[id], None
    for id in (id for id in changed if id in was and id in now):
        yield "relabelled", id, was[id], now[id]


def _labels(version: Version) -> pa.Table:
    """Return each image's id, and its classes' names or its caption as text."""
    target = next(iter(targets_of(version)))
    ids, labels = image_table(version, columns=["id", target]).columns
    names = pa.array([_NO_LABEL, *version.metadata["class_names"]], pa.string())
    if version.metadata.get("multi_label"):
        lists = labels.combine_chunks()
        named = pa.ListArray.from_arrays(lists.offsets, names.take(pc.add(lists.values, 1)))
        labels = pc.if_else(lists.is_null(), _NO_LABEL, pc.binary_join(named, ", "))
    elif target == "label":
        labels = names.take(pc.add(labels, 1))
    return pa.table({"id": ids, "label": labels.cast(pa.large_string())})


def _by_id(table: pa.Table, ids: list[str]) -> dict[str, str]:
    labels = defaultdict[str, set[str]](set)
    rows = table.filter(pc.is_in(table["id"], pa.array(ids, pa.string())))
    for id, label in zip(*rows.to_pydict().values(), strict=True):
        labels[id].add(label)
    return {id: " and ".join(sorted(own)) for id, own in labels.items()}
