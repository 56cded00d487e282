"""Images that carry a column of each kind of Arrow type, and the Python values that they hold."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa

from tests.support.sources import table

COUNT = 8
_ROWS = range(COUNT)
BOX = pa.list_(pa.float32(), 4)
# The first batch of four has three boxes in every image.
BOXES = [[[row, n, 2.5, 3] for n in range(many)] for row, many in enumerate([3] * 4 + [0, 1, 5, 2])]
MASKS = np.arange(COUNT * 6, dtype=np.uint8).reshape(COUNT, 2, 3)
_MASK = pa.fixed_shape_tensor(pa.uint8(), [2, 3])

COLUMNS = {
    "weight": pa.array([row / 4 for row in _ROWS], pa.float32()),
    "small": pa.array([60_000 + row for row in _ROWS], pa.uint16()),
    "flag": pa.array([row % 3 == 0 for row in _ROWS]),
    "taken": pa.array([datetime(9000, 1, 1 + row) for row in _ROWS], pa.timestamp("us")),
    "day": pa.array([date(1970, 1, 1 + row) for row in _ROWS]),
    "clock": pa.array([time(0, 0, row) for row in _ROWS], pa.time32("ms")),
    "exposure": pa.array([timedelta(seconds=row) for row in _ROWS], pa.duration("ms")),
    "point": pa.array([[row, -row] for row in _ROWS], pa.list_(pa.int16(), 2)),
    "mask": pa.array(MASKS.reshape(COUNT, 6).tolist(), pa.list_(pa.uint8(), 6)).cast(_MASK),
    "note": pa.array([f"é{row}" for row in _ROWS]),
    "camera": pa.array(["ab"[row % 2] for row in _ROWS]).dictionary_encode(),
    "boxes": pa.array(BOXES, pa.list_(BOX)),
    "objects": pa.array(
        [{"count": len(boxes), "boxes": boxes} for boxes in BOXES],
        pa.struct({"count": pa.int32(), "boxes": pa.list_(BOX)}),
    ),
    "blob": pa.array([bytes([row, 0]) for row in _ROWS]),
    "age": pa.array([None if row == 6 else row for row in _ROWS]),
    "price": pa.array([Decimal(f"{row}.10") for row in _ROWS]),
    "tags": pa.array([["a", str(row)] for row in _ROWS]),
    "scores": pa.array([{"a": row} for row in _ROWS], pa.map_(pa.string(), pa.int64())),
    "parts": pa.array([[{"name": "leg", "n": row}] for row in _ROWS]),
    "nothing": pa.nulls(COUNT),
}


def write_columns(folder, **columns):
    (folder / "train.parquet").write(table(0, COUNT, **(columns or COLUMNS)))
    return folder
