"""What the torch and Paddle loaders share."""

__all__: list[str] = []
