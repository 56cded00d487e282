"""Reading a source with its reader alone, which is far quicker than publishing it."""

from itertools import pairwise

import numpy as np

from shardmill.storage.locations import open_storage
from shardmill.tasks.clicks.chunks import Chunk, Piece, read_chunks
from shardmill.tasks.images.carried import decode_schema
from shardmill.tasks.images.labels import label_of
from shardmill.tasks.images.reading import Reading
from shardmill.tasks.kinds import KINDS, choose_reader
from shardmill.tasks.model.parts import PartSizes, Span
from shardmill.tasks.options import Options
from shardmill.tasks.sources.listing import list_source


def open_source(location, sizes=None, **options):
    """The kind's `Source`, as the reader that claims `location` finds it."""
    options = Options(**options)
    listing = list_source(open_storage(location), open_storage("/no/dataset"), options.exclude)
    kind, reader, claim = choose_reader(listing, options, KINDS.values())
    return kind.open(reader, listing, claim.keys, options, sizes or PartSizes())


def click_chunks(shard):
    """Every chunk of an open click shard, range by range, after a first pass for its lines."""
    rows = lines = 0
    for start, stop in shard.ranges():
        scanned = [Chunk(shard, batch) for batch in shard.batches(start, stop)]
        yield from read_chunks(shard, Piece(start, stop, 0, 0), rows, lines)
        rows, lines = rows + sum(map(len, scanned)), lines + (scanned[-1].lines if scanned else 0)


def read_clicks(location, sizes=None, **options):
    """The labels, dense values and keys of all shards, and why each unreadable row is so."""
    source = open_source(location, sizes, **options)
    chunks = [chunk for shard in source.shards for chunk in click_chunks(shard.group.open())]
    return {
        "label": [
            x for c in chunks for x in ([-1] * len(c) if c.labels is None else c.labels.tolist())
        ],
        "dense": np.vstack([chunk.dense for chunk in chunks]).tolist(),
        "keys": np.vstack([chunk.ids for chunk in chunks]).tolist(),
        "errors": {
            chunk.first_row + row: chunk.why_unreadable(row)
            for chunk in chunks
            if chunk.unreadable is not None
            for row in np.flatnonzero(chunk.unreadable).tolist()
        },
    }


def image_readings(location, sizes=None, **options):
    """A `Reading` for each part. Labels that are text are numbered in sorted order."""
    source = open_source(location, sizes, **options)
    profile = source.profile({})
    classes = {name: n for n, name in enumerate(sorted(profile.summary.text_labels))}
    carried = decode_schema(profile.summary.carried)
    for shard in source.shards:
        bounds = profile.bounds[shard.name]
        for index, (start, stop) in enumerate(pairwise(bounds)):
            span = Span(shard.split, "", shard.name, "", index, start, stop)
            yield Reading.of(profile.shards[shard.name], span, classes, carried)


def read_images(location, sizes=None, **options):
    """Each split's images, each with its caption or else its class number."""
    found = {}
    for reading in image_readings(location, sizes, **options):
        found.setdefault(reading.span.split, []).extend(
            (
                reading.image(row),
                row.caption if reading.has_captions else label_of(row.label, reading.classes),
            )
            for batch in reading.batches()
            for row in batch
        )
    return found
