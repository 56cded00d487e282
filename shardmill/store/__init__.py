"""Storage access, the commit log, manifests and metadata.json. Internal."""

__all__: list[str] = []
