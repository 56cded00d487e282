"""The quality gate."""

__all__: list[str] = []
