"""A dataset's commit log, versions and manifests. Internal."""

__all__: list[str] = []
