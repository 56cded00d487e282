"""The `images` kind: pictures, each with a class, a caption or neither."""

__all__: list[str] = []
