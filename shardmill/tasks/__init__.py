"""The work of publishing, as plain functions. Internal."""

__all__: list[str] = []
