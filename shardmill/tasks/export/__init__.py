"""Copying a version out in the forms that other tools read."""

__all__: list[str] = []
