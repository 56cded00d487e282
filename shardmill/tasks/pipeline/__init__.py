"""The steps of a run: plan, convert or reuse, check, and commit."""

__all__: list[str] = []
