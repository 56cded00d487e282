"""Random-access sources."""

__all__: list[str] = []
