"""The data and protocols that the pipeline, the kinds and the gate share."""

__all__: list[str] = []
