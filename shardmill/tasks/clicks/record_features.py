"""The features that a click version's records have."""

from typing import Any

from shardmill.formats.carried_features import CarriedLayout
from shardmill.store.schema import Schema


def record_features(schema: Schema) -> dict[str, dict[str, Any]]:
    """Return metadata.json's `features`, from which a TFRecord reader builds its feature spec."""
    return {
        "den_fea": {"dtype": "float32", "length": schema.width("dense")},
        "spa_fea": {"dtype": "int64", "length": schema.width("categorical")},
        "label": {"dtype": "float32", "length": 1},
        **CarriedLayout(schema.carried()).described(),
    }
