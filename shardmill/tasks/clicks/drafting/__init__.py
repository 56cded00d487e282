"""Drafting a schema from a sample of a source's rows."""

__all__: list[str] = []
