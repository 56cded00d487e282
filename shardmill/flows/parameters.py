"""The flows' parameters, with the titles and descriptions that Prefect's run form shows."""

import datetime
import warnings
from typing import Annotated, Any, Literal

from pydantic import Field

# Prefect makes a pydantic model of a flow's arguments at each call, and one is named `validate`.
warnings.filterwarnings("ignore", 'Field name "validate" in ', UserWarning)


def _about(title: str, description: str, **limits: Any) -> Any:
    return Field(title=title, description=description, **limits)


Source = Annotated[str, _about("Source", "A folder or URL. {date} in it stands for the day.")]
Dataset = Annotated[str, _about("Dataset", "The folder or URL that holds the versions.")]

Start = Annotated[datetime.date, _about("Start date", "The first day to publish.")]
End = Annotated[datetime.date, _about("End date", "The last day to publish. It is included.")]
RequireEveryDay = Annotated[
    bool, _about("Require every day", "Publish nothing if a day of the range is missing.")
]

Day = Annotated[
    datetime.date | None,
    _about("Date", "The day to publish. By default, it follows from the scheduled time."),
]
TimeZone = Annotated[str, _about("Time zone", "In which the scheduled time becomes a day.")]
LagDays = Annotated[int, _about("Lag in days", "1 publishes the day before the scheduled one.")]
Marker = Annotated[
    str | None, _about("Marker", "A file, such as _SUCCESS, without which a source is not whole.")
]
Quiet = Annotated[
    str, _about("Quiet time", "How long a source must have been left alone, such as 1m.")
]
Retries = Annotated[int, _about("Retries", "Further tries while the source is not whole.", ge=0)]
RetryDelay = Annotated[str, _about("Retry delay", "The time between those tries, such as 5m.")]

Kind = Annotated[
    Literal["images", "criteo"] | None, _about("Kind", "By default, what the source holds.")
]
Partition = Annotated[
    str | None, _about("Partition", "The one to replace or add. With {date}, it is the day.")
]
Expect = Annotated[
    str | None, _about("Expected figures", "A JSON file with metadata.json's keys, to be matched.")
]
Split = Annotated[
    dict[str, str] | None, _about("Split names", 'New names, such as {"validation": "val"}.')
]
MaxRejected = Annotated[
    int | str, _about("Most rejected rows", "Bad rows to leave out of a partition: 20, or 0.1%.")
]
Resize = Annotated[int | None, _about("Resize", "Shrink images to this shorter side, in pixels.")]
Validate = Annotated[
    Literal["decode", "header"], _about("Image check", "Decode each image, or read its header.")
]
ImageColumn = Annotated[str | None, _about("Image column", "Needed when it cannot be told.")]
LabelColumn = Annotated[str | None, _about("Label column", "Needed when it cannot be told.")]
Layout = Annotated[
    Literal["tree", "shared"] | None,
    _about("Layout", "A whole tree for each version, or shared images. By default, as before."),
]
AllowShrink = Annotated[
    bool, _about("Allow shrinking", "Accept losing a split, or over 20% of its rows.")
]
FailOn = Annotated[list[str] | None, _about("Fail on", "Warnings that should fail the gate.")]
CheckWithTensorflow = Annotated[
    bool, _about("Check with TensorFlow", "Have TensorFlow read the TFRecord parts back.")
]
Rebuild = Annotated[
    bool, _about("Rebuild", "Convert everything again, even if unchanged or rolled back.")
]
Workers = Annotated[int | None, _about("Workers", "How many parts are converted at once.")]
Dask = Annotated[
    str | None, _about("Dask scheduler", "Convert on this cluster, such as tcp://scheduler:8786.")
]
DryRun = Annotated[bool, _about("Dry run", "Say what would be done, and change nothing.")]

Keep = Annotated[int, _about("Keep", "The newest versions to keep, beside the tagged ones.", ge=1)]
Grace = Annotated[str, _about("Grace period", "How long an expired version stays, such as 7d.")]
