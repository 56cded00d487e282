"""Finding a source's files, their splits, and whether they have all arrived."""

__all__: list[str] = []
