"""Published versions as datasets: one module for each kind, listed in kinds.py."""

__all__: list[str] = []
