"""The `relabel` and `remove` commands, which correct images by their ids."""

__all__: list[str] = []
