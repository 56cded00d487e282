"""How images are stored: as a whole tree for each version, or shared between versions."""

__all__: list[str] = []
