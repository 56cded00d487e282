"""Criteo split binaries to TFRecord parts."""

__all__: list[str] = []
