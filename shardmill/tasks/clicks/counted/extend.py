"""Give ids to the new keys of a version's incoming partitions."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill._threads import ordered_map
from shardmill.features.id_columns import IdColumn
from shardmill.formats.hash_table import MAX_VALUE, Ints
from shardmill.store.vocabularies import BUCKETS, Vocabularies
from shardmill.tasks.clicks.counted.scan import read_runs
from shardmill.tasks.clicks.counted.tally import Stretch, Tally, scan_is_gone
from shardmill.tasks.model.parts import RunTasks
from shardmill.tasks.model.plan import Plan

_STORED_BYTES_A_TALLY = 2**28  # It only streams these, so they cost time and no memory.


def extend(
    known: Vocabularies,
    plan: Plan,
    columns: Sequence[IdColumn],
    scans: Mapping[str, Sequence[str]],
    tally_bytes: int,
    run: RunTasks,
) -> Vocabularies:
    """`scans` has the files of each incoming partition's counts."""
    dataset = plan.dataset

    def runs_of(key: str) -> Ints:
        if (runs := read_runs(dataset, key)) is None:
            raise scan_is_gone(dataset, key)
        return runs.edges

    keys = [key for own in scans.values() for key in own]
    edges = dict(zip(keys, ordered_map(runs_of, keys, dataset.concurrency), strict=True))
    size = sum(int(edges[key][-1, -1]) for key in keys)
    if not size:
        return known
    stored = sum(file.size for file in known.files)
    count = min(max(-(-size // tally_bytes), stored // _STORED_BYTES_A_TALLY), BUCKETS)
    min_counts = {column.vocabulary: column.min_count for column in columns if not column.hash}

    def tally(buckets: tuple[int, int]) -> Tally:
        stretches = {
            name: [Stretch(k, *pair) for k in own for pair in edges[k][:, buckets].tolist()]
            for name, own in scans.items()
        }
        files = {
            "segments": [file for file in known.segments if file.overlaps(buckets)],
            "rare": [file for file in known.rare if file.overlaps(buckets)],
        }
        own = known.model_copy(update=files)
        return Tally(dataset, plan.build, buckets, min_counts, stretches, own)

    tallies = [*map(tally, pairwise(BUCKETS * n // count for n in range(count + 1)))]
    sizes, segments, rare = dict(known.sizes), [*known.segments], [*known.rare]
    for segment, counts in run(tallies, "Counting keys"):
        rare += counts
        if segment:
            ranges = [r._replace(first_id=sizes[r.vocabulary]) for r in segment.ranges]
            sizes |= {r.vocabulary: r.first_id + r.keys for r in ranges}
            segments.append(segment.model_copy(update={"ranges": ranges}))
    for name in (name for name, size in sizes.items() if size > MAX_VALUE):
        raise SourceError(
            f"{name} would have {sizes[name]:,} ids, over the limit of {MAX_VALUE:,}. "
            f"Raise {option('min_count')}, or hash that column."
        )
    return known.model_copy(update={"sizes": sizes, "segments": segments, "rare": rare})
