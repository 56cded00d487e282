"""A run's report, as one HTML file."""

__all__: list[str] = []
