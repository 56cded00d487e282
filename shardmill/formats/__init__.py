"""Codecs that writers and readers share. Internal."""

__all__: list[str] = []
