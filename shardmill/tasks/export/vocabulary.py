"""A version's counted vocabularies as one table, for an exported folder."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.features.segments import ids_in, read_keys
from shardmill.storage.base import HashedSink, Storage
from shardmill.store import filenames
from shardmill.store.versions import Version
from shardmill.store.vocabularies import Vocabularies


def export_vocabularies(version: Version, found: Vocabularies, target: Storage) -> None:
    key = pa.large_string() if found.modulo is None else pa.int64()
    schema = pa.schema({"vocabulary": pa.string(), "id": pa.int64(), "key": key})
    with (
        target.writer(filenames.VOCABULARY) as append,
        pq.ParquetWriter(HashedSink(append), schema, compression="zstd") as writer,
    ):
        for segment in found.segments:
            names, _, counts = zip(*segment.ranges, strict=True)
            names = pa.array(names).take(np.arange(len(names)).repeat(counts))
            columns = [names, ids_in(segment), read_keys(version.storage, segment)]
            writer.write_table(pa.table(columns, schema=schema))
