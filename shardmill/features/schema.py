"""The schema that a user declares for a click log. docs/reference/schema.md describes its keys."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from shardmill.store.schema import Column, Schema

FORMAT_VERSION = 1
MAX_LENGTH = 10_000

CarriedType = Literal["int64", "uint64", "float32", "float64", "bool", "timestamp", "text"]
Name = Annotated[str, Field(min_length=1)]

_MAX_FLOAT32 = 3.4e38


class _Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, defer_build=True, extra="forbid", coerce_numbers_to_str=True
    )


class Entry(_Section):
    name: Name
    optional: bool = False  # Whether a file may lack the column. Its cells are then empty.
    mixed_types: bool = False  # Whether one file may have text in it, and another numbers.


class Dense(Entry):
    transform: Literal["none", "log1p"] = "none"
    missing: Annotated[float, Field(ge=-_MAX_FLOAT32, le=_MAX_FLOAT32)] = 0


class Categorical(Entry):
    hash: Annotated[int, Field(ge=1, le=2**62)] | None = None
    min_count: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    vocabulary_of: Name | None = None
    length: Annotated[int, Field(ge=1, le=MAX_LENGTH)] | None = None  # Set for a list of keys.
    separator: Name | None = None
    type: Literal["integer"] | None = None  # If set, the text 7.0 is the key 7.


class Carried(Entry):
    type: CarriedType | None = None  # By default, the one that the files have.


class ClickSchema(_Section):
    """Its columns are lists, since databases and digests do not keep the order of a mapping."""

    format_version: Annotated[int, Field(ge=1)] = FORMAT_VERSION
    label: Name
    dense: tuple[Dense, ...] = ()
    categorical: tuple[Categorical, ...] = ()
    columns: tuple[Carried, ...] = ()
    ignore: tuple[Name, ...] = ()  # Columns that are left out with no remark.
    header: tuple[Name, ...] = ()  # The column names of text files that have no header.

    @property
    def entries(self) -> list[Entry]:
        return [*self.dense, *self.categorical, *self.columns]

    @property
    def names(self) -> list[str]:
        """Every column that is read, once each."""
        return [*dict.fromkeys([self.label, *(entry.name for entry in self.entries)])]

    def as_json(self) -> dict[str, Any]:
        own = self.model_dump(mode="json", exclude_defaults=True)
        return {"format_version": self.format_version, **own}

    def as_columns(self, carried_types: dict[str, str]) -> Schema:
        return Schema(
            columns=(
                Column(name=self.label, role="label"),
                *(Column(name=entry.name, role="dense") for entry in self.dense),
                *(
                    Column(name=entry.name, role="categorical", length=entry.length or 1)
                    for entry in self.categorical
                ),
                *(
                    Column(name=entry.name, role="carried", dtype=carried_types[entry.name])
                    for entry in self.columns
                ),
            )
        )
