"""The schemas of click logs. Criteo's is built in."""

from collections.abc import Sequence

from shardmill.features.criteo_names import CRITEO_DENSE, CRITEO_IDS
from shardmill.store.schema import Column, Schema
from shardmill.store.versions import Version


def criteo_schema(hotness: Sequence[int] | None = None) -> Schema:
    """Return Criteo's columns. `hotness` gives the ids in each categorical column, if several."""
    lengths = enumerate(hotness or [1] * CRITEO_IDS, 1)
    return Schema(
        columns=(
            Column(name="label", role="label"),
            *(Column(name=f"I{number}", role="dense") for number in range(1, CRITEO_DENSE + 1)),
            *(Column(name=f"C{n}", role="categorical", length=length) for n, length in lengths),
        )
    )


CRITEO = criteo_schema()


def schema_of(version: Version) -> Schema:
    """Return a version's schema. One that does not store it is Criteo's."""
    if version.build.columns:
        return Schema(columns=tuple(version.build.columns))
    return criteo_schema(version.metadata["hotness_per_table"])
