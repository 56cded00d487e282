"""`open_encoder`: raw rows to a model's inputs, at serving time."""

__all__: list[str] = []
