"""Files on local disk, on S3, or behind any other fsspec URL. Internal."""

__all__: list[str] = []
