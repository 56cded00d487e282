"""Caches that spare the loader a request or a decode: in memory, on disk, and of decoded images."""

__all__: list[str] = []
