"""What metadata.json says of a click version's records: their features, and their columns."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from shardmill.formats.carried_features import CarriedLayout
from shardmill.store.schema import Schema
from shardmill.tasks.clicks.rules import Rules


def record_features(schema: Schema) -> dict[str, dict[str, Any]]:
    """Return metadata.json's `features`, from which a TFRecord reader builds its feature spec."""
    return {
        "den_fea": {"dtype": "float32", "length": schema.width("dense")},
        "spa_fea": {"dtype": "int64", "length": schema.width("categorical")},
        "label": {"dtype": "float32", "length": 1},
        **CarriedLayout(schema.carried()).described(),
    }


def record_columns(
    schema: Schema, rules: Rules, vocab_sizes: Sequence[int]
) -> list[dict[str, Any]]:
    """Return metadata.json's `columns`, from which a model is built."""
    described, places = [], Counter[str]()
    sizes, numberings = iter(vocab_sizes), iter(rules.id_columns)
    dense = iter(rules.declared.dense if rules.declared else ())
    for column in schema.columns:
        own: dict[str, Any] = {"name": column.name, "role": column.role}
        if column.role == "carried":
            own["dtype"] = column.dtype
        elif column.role != "label":
            own["place"] = places[column.role]
            places[column.role] += column.length
        if column.role == "dense" and (entry := next(dense, None)):
            own |= entry.model_dump(include={"transform", "missing"})
        if column.role == "categorical":
            own |= {"length": column.length, "vocab_size": next(sizes), "vocabulary": column.name}
            if numbering := next(numberings, None):
                own |= numbering.model_dump(include={"vocabulary", "hash"}, exclude_none=True)
        described.append(own)
    return described
