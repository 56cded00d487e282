"""How images are stored: as a tree for each version, or in files or tars that versions share."""

__all__: list[str] = []
