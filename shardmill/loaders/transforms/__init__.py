"""Operations on samples."""

__all__: list[str] = []
