"""Datasets that are read by index. base.py has the interface, and wrapper.py builds on it."""

__all__: list[str] = []
