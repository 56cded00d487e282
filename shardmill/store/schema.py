"""A version's schema: its columns, and the role that each plays in a sample."""

from typing import Literal

from pydantic import BaseModel

Role = Literal["image", "label", "caption", "dense", "categorical", "carried"]


class Column(BaseModel, frozen=True, defer_build=True):
    name: str
    role: Role
    length: int = 1  # Values in each row. A multi-hot categorical column has several.
    dtype: str | None = None  # Of a carried column.


class Schema(BaseModel, frozen=True, defer_build=True):
    columns: tuple[Column, ...]

    def names(self, role: Role) -> list[str]:
        return [column.name for column in self.columns if column.role == role]

    def lengths(self, role: Role) -> list[int]:
        return [column.length for column in self.columns if column.role == role]

    def carried(self) -> dict[str, str]:
        """Return each carried column's dtype, in order."""
        return {c.name: c.dtype or "" for c in self.columns if c.role == "carried"}

    def width(self, role: Role) -> int:
        """Count the values that a row has in all the columns of this role."""
        return sum(self.lengths(role))
