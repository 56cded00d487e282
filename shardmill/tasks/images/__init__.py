"""Parquet shards to an ImageFolder tree."""

__all__: list[str] = []
