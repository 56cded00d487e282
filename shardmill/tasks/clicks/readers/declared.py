"""Click logs whose columns a schema declares, in Parquet or in delimited text."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from shardmill._errors import SourceError
from shardmill._spelling import option
from shardmill._words import some
from shardmill.features.schema import ClickSchema
from shardmill.storage.base import FileInfo
from shardmill.tasks.clicks.options import ClickOptions
from shardmill.tasks.clicks.readers.base import ClickReader, ClickShard
from shardmill.tasks.clicks.tables.files import in_folders, open_table, table_keys
from shardmill.tasks.clicks.tables.text_file import text_keys
from shardmill.tasks.model.parts import PartSizes
from shardmill.tasks.model.reader import (
    Claim,
    Evidence,
    ShardFiles,
    one_shard_per_file,
    one_shard_per_split,
)
from shardmill.tasks.sources.listing import FileListing
from shardmill.tasks.sources.parquet import is_csv, parquet_keys


class DeclaredTables(ClickReader):
    name = "tables with a schema"
    description = "Any click log in Parquet or delimited text, with a schema"
    refuses = ("ids", "modulo", "dense_missing", "dense_add", "clip_dense")

    def claim(self, listing: FileListing, options: ClickOptions) -> Claim:
        if options.schema is None:
            return Claim([])
        schema = ClickSchema.model_validate(options.schema)
        return Claim(table_keys(listing, schema.names, schema.header), Evidence.ASKED_FOR)

    def shards(
        self, listing: FileListing, keys: Sequence[str], options: ClickOptions, sizes: PartSizes
    ) -> list[ShardFiles[ClickShard]]:
        schema, storage = ClickSchema.model_validate(options.schema), listing.storage
        is_parquet = bool(parquet_keys(listing))

        def open_shard(file: FileInfo) -> ClickShard:
            from shardmill.tasks.clicks.readers.declared_shard import DeclaredShard

            table = open_table(
                storage, file, sizes, schema.names, schema.header, is_parquet=is_parquet
            )
            return DeclaredShard.open(
                table, schema, in_folders(storage, file.key, schema.names), options
            )

        shards = [
            replace(shard, context=str(found) if found else "")
            for shard in one_shard_per_file(listing, keys, open_shard)
            for found in [in_folders(storage, shard.name, schema.names)]
        ]
        return one_shard_per_split(listing, shards, options.split_column, _by_split)

    def unread_data(self, listing: FileListing, read: Collection[str]) -> list[str]:
        tables = filter(is_csv, (key for key in listing.files if key not in read))
        return [*dict.fromkeys([*super().unread_data(listing, read), *tables])]

    def explain(self, listing: FileListing, options: ClickOptions) -> None:
        keys = parquet_keys(listing) or [*filter(partial(_is_a_table, listing), text_keys(listing))]
        if options.schema is not None:
            raise SourceError(
                f"{option('schema')} reads Parquet and delimited text, and {listing.location} has "
                f"only {some([*listing.files])}. Check the location."
            )
        if keys:
            raise SourceError(
                f"If it is a click log with columns of its own, give its {option('schema')}. "
                "Every run needs it. To draft one:\n"
                f"  shardmill schema {listing.location} --label COLUMN > schema.yaml"
            )


def _is_a_table(listing: FileListing, key: str) -> bool:
    return listing.is_one_file or is_csv(key) or not key.lower().endswith((".txt", ".log"))


def _by_split(shard: ClickShard, column: str) -> dict[str, ClickShard]:
    from shardmill.tasks.clicks.readers.declared_shard import DeclaredShard

    assert isinstance(shard, DeclaredShard), "This reader opened it."
    return shard.by_split(column)
