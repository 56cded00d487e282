"""`shardmill convert`: a plain tree with no versions, added to a range of shards at a time."""

__all__: list[str] = []
