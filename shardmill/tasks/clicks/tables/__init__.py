"""A file's named columns as they are, before a schema says what they mean."""

__all__: list[str] = []
