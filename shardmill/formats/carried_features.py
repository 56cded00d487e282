"""Which features of a `tf.train.Example` hold a click row's carried columns."""

from collections.abc import Mapping
from typing import Any, NamedTuple

# A column's dtype, and that of the feature under the column's name.
_STORED_AS = {
    **dict.fromkeys(("int64", "uint64", "bool", "timestamp"), "int64"),
    **dict.fromkeys(("float32", "float64"), "float32"),
    "text": "string",
}
_BITS_SUFFIX = "_float64_bits"


class Feature(NamedTuple):
    name: str
    dtype: str  # As TensorFlow names it.
    column: str


class CarriedLayout:
    """The features of carried columns, in the order in which a record has them.

    Attributes:
        dtypes: Each column's dtype, in the schema's order.
        features: One for each column, and after a float64's a second with its exact bits.
        exact: For each column, the place in `features` of the one that loses nothing.
    """

    def __init__(self, dtypes: Mapping[str, str]) -> None:
        self.dtypes = dict(dtypes)
        self.features: list[Feature] = []
        self.exact: dict[str, int] = {}
        for column, dtype in dtypes.items():
            self.features.append(Feature(column, _STORED_AS[dtype], column))
            if dtype == "float64":
                name = column + _BITS_SUFFIX
                while name in dtypes:  # A column may have any name, so none can be reserved.
                    name += "_"
                self.features.append(Feature(name, "int64", column))
            self.exact[column] = len(self.features) - 1

    def described(self) -> dict[str, dict[str, Any]]:
        """Return the features as metadata.json lists them."""
        found = {name: {"dtype": dtype, "length": 1} for name, dtype, _ in self.features}
        for column, dtype in self.dtypes.items():
            found[column]["carries"] = dtype
            if (exact := self.features[self.exact[column]].name) != column:
                found[column]["bits"] = exact
        return found


NOTHING_CARRIED = CarriedLayout({})
