"""How click records are stored: as TFRecord files, which versions share."""

__all__: list[str] = []
