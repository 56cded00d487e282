"""The options that several commands take."""

from typing import Annotated

from typer import Argument, Option

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Dataset = Annotated[str, Argument(help="The folder of its versions, or s3://bucket/name.")]
Ref = Annotated[
    str,
    Argument(
        metavar="DATASET[@REF]", help="REF is a version number, a tag or latest (the default)."
    ),
]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would be done, and change nothing.")]

Kind = Annotated[str | None, Option(metavar="images|criteo", help="By default, what SOURCE holds.")]
Expect = Annotated[
    str | None, Option(metavar="FILE", help="Figures to match, with metadata.json's keys.")
]
Split = Annotated[
    list[str] | None, Option(metavar="OLD=NEW", help="Rename a split. May be repeated.")
]
MaxRejected = Annotated[
    str, Option(metavar="N|N%", help="Leave out up to this many bad rows instead of failing.")
]
Resize = Annotated[int | None, Option(metavar="PX", help="Shrink images to this shorter side.")]
Validate = Annotated[str, Option(metavar="decode|header", help="How much of each image to check.")]
ImageColumn = Annotated[str | None, Option(metavar="NAME", help="The column with the images.")]
LabelColumn = Annotated[str | None, Option(metavar="NAME", help="The column with the labels.")]
TextColumn = Annotated[str | None, Option(metavar="NAME", help="The column with the captions.")]
Unlabelled = Annotated[
    bool, Option("--unlabelled", help="Publish the images without labels or captions.")
]
Train = Annotated[str | None, Option(metavar="DAYS", help="Criteo: such as 0,1,2 or 0-22.")]
Test = Annotated[str | None, Option(metavar="DAYS", help="Criteo: such as 23.")]
Ids = Annotated[
    str,
    Option(metavar="vocabulary|modulo", help="Click logs: number the keys, or take them as ids."),
]
Modulo = Annotated[int, Option(metavar="N", help="Click logs: a key is its id modulo this.")]
DenseMissing = Annotated[
    int, Option(metavar="N", help="Click logs: what an empty dense cell counts as.")
]
DenseAdd = Annotated[int, Option(metavar="N", help="Click logs: added to every dense value.")]
ClipDense = Annotated[
    bool, Option("--clip-dense", help="Criteo: raise dense values of -3 or less to -2.")
]
Layout = Annotated[
    str | None,
    Option(metavar="tree|shared", help="A whole tree for each version, or images shared by all."),
]
AllowShrink = Annotated[
    bool, Option("--allow-shrink", help="Accept losing a split, or over 20% of its rows.")
]
FailOn = Annotated[
    list[str] | None, Option(metavar="WARNING", help="Fail on this warning. May be repeated.")
]
Silence = Annotated[
    list[str] | None, Option(metavar="WARNING", help="Do not print this warning. May be repeated.")
]
Suite = Annotated[
    list[str] | None,
    Option(metavar="FILE", help="Your own Great Expectations suite, as JSON. May be repeated."),
]
DropLeaked = Annotated[
    bool, Option("--drop-leaked", help="Leave out train images that another split has too.")
]
CheckWithTensorflow = Annotated[
    bool, Option("--check-with-tensorflow", help="Have TensorFlow read the parts back.")
]
Rebuild = Annotated[bool, Option("--rebuild", help="Convert every shard again, even if unchanged.")]
Workers = Annotated[int | None, Option(metavar="N", help="Parts to convert at once.")]
Dask = Annotated[
    str | None, Option(metavar="ADDRESS", help="Convert on this Dask scheduler's workers.")
]
Prefect = Annotated[
    bool | None, Option(help="Run as a Prefect flow. By default, only if a server is configured.")
]
