"""The flows' parameters, with the descriptions that Prefect's run form shows."""

import datetime
import warnings
from typing import Annotated, Any, Literal

from pydantic import Field

# Prefect makes a pydantic model of a flow's arguments at each call, and one is named `validate`.
warnings.filterwarnings("ignore", 'Field name "validate" in ', UserWarning)


Source = Annotated[str, Field(description="A folder or URL. {date} in it stands for the day.")]
Dataset = Annotated[str, Field(description="The folder or URL that holds the versions.")]

Start = Annotated[datetime.date, Field(description="The first day to publish.")]
End = Annotated[datetime.date, Field(description="The last day to publish. It is included.")]
RequireEveryDay = Annotated[
    bool, Field(description="Publish nothing if a day of the range is missing.")
]

Day = Annotated[
    datetime.date | None,
    Field(description="The day to publish. By default, it follows from the scheduled time."),
]
TimeZone = Annotated[str, Field(description="In which the scheduled time becomes a day.")]
LagDays = Annotated[int, Field(description="1 publishes the day before the scheduled one.")]
Marker = Annotated[
    str | None, Field(description="A file, such as _SUCCESS, without which a source is not whole.")
]
Quiet = Annotated[
    str, Field(description="How long a source must have been left alone, such as 1m.")
]
Retries = Annotated[int, Field(description="Further tries while the source is not whole.", ge=0)]
RetryDelay = Annotated[str, Field(description="The time between those tries, such as 5m.")]

Kind = Annotated[
    Literal["images", "criteo"] | None, Field(description="By default, what the source holds.")
]
Partition = Annotated[
    str | None, Field(description="The one to replace or add. With {date}, it is the day.")
]
Expect = Annotated[
    str | None, Field(description="A JSON file with metadata.json's keys, to be matched.")
]
Split = Annotated[
    dict[str, str] | None, Field(description='New names, such as {"validation": "val"}.')
]
MaxRejected = Annotated[
    int | str, Field(description="Bad rows to leave out of a partition: 20, or 0.1%.")
]
Resize = Annotated[int | None, Field(description="Shrink images to this shorter side, in pixels.")]
Validate = Annotated[
    Literal["decode", "header"], Field(description="Decode each image, or read its header.")
]
ImageColumn = Annotated[str | None, Field(description="Needed when it cannot be told.")]
LabelColumn = Annotated[str | None, Field(description="Needed when it cannot be told.")]
TextColumn = Annotated[str | None, Field(description="The column with the captions.")]
Unlabelled = Annotated[bool, Field(description="Publish the images without labels or captions.")]
Train = Annotated[str | None, Field(description="Criteo: the days of train, such as 0-22.")]
Test = Annotated[str | None, Field(description="Criteo: the days of test, such as 23.")]
Ids = Annotated[
    Literal["vocabulary", "modulo"],
    Field(description="Click logs: number the keys from 0, or take them as the ids."),
]
Modulo = Annotated[int, Field(description="Click logs: a key is its id modulo this.")]
DenseMissing = Annotated[int, Field(description="Click logs: what an empty dense cell counts as.")]
DenseAdd = Annotated[int, Field(description="Click logs: added to every dense value.")]
ClipDense = Annotated[bool, Field(description="Criteo: raise dense values of -3 or less to -2.")]
Layout = Annotated[
    Literal["tree", "shared"] | None,
    Field(description="A whole tree for each version, or shared images. By default, as before."),
]
AllowShrink = Annotated[bool, Field(description="Accept losing a split, or over 20% of its rows.")]
FailOn = Annotated[list[str] | None, Field(description="Warnings that should fail the gate.")]
Silence = Annotated[list[str] | None, Field(description="Warnings for the report alone.")]
Suite = Annotated[
    list[str | dict[str, Any]] | None,
    Field(description="Your own Great Expectations suites: JSON files, or their content."),
]
DropLeaked = Annotated[
    bool, Field(description="Leave out train images that another split has too.")
]
CheckWithTensorflow = Annotated[
    bool, Field(description="Have TensorFlow read the TFRecord parts back.")
]
Rebuild = Annotated[
    bool, Field(description="Convert everything again, even if unchanged or rolled back.")
]
Workers = Annotated[int | None, Field(description="How many parts are converted at once.")]
Dask = Annotated[
    str | None, Field(description="Convert on this cluster, such as tcp://scheduler:8786.")
]
DryRun = Annotated[bool, Field(description="Say what would be done, and change nothing.")]

Keep = Annotated[
    int, Field(description="The newest versions to keep, beside the tagged ones.", ge=1)
]
Grace = Annotated[str, Field(description="How long an expired version stays, such as 7d.")]
