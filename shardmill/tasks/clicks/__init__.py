"""The kind for click logs, which become TFRecord parts. Its stored name is `criteo`."""

__all__: list[str] = []
