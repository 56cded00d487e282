"""Making batches ahead of the trainer, in order, on threads or processes."""

__all__: list[str] = []
