"""The metadata.json of Criteo binaries."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from shardmill._errors import SourceError
from shardmill.features.criteo_names import CRITEO_IDS
from shardmill.storage.base import FileInfo, Storage
from shardmill.store.schema import Schema
from shardmill.tasks.clicks.options import ClickOptions
from shardmill.tasks.clicks.rules import Rules
from shardmill.tasks.clicks.schema import criteo_schema
from shardmill.tasks.sources.documents import read_json_object

RawType = Literal["int32", "float32", "int64", "uint32", "uint64", "float64"]
_ONE_FOR_EACH_TABLE = Field(min_length=CRITEO_IDS, max_length=CRITEO_IDS)
_MOST_IDS_A_TABLE = 10_000


class Declared(BaseModel, frozen=True, defer_build=True):
    """Only the last two keys have defaults: a wrong guess at another would go unnoticed."""

    vocab_sizes: Annotated[list[Annotated[int, Field(gt=0, lt=2**63)]], _ONE_FOR_EACH_TABLE]
    label_raw_type: RawType
    dense_raw_type: RawType
    category_raw_type: RawType
    dense_log: bool
    hotness_per_table: Annotated[
        list[Annotated[int, Field(gt=0, le=_MOST_IDS_A_TABLE)]], _ONE_FOR_EACH_TABLE
    ] = [1] * CRITEO_IDS
    labelled: bool = True

    @property
    def raw_types(self) -> tuple[str, str, str]:
        return self.label_raw_type, self.dense_raw_type, self.category_raw_type

    @property
    def columns(self) -> Schema:
        return criteo_schema(self.hotness_per_table)

    def rules(self, options: ClickOptions) -> Rules:
        own = self.model_dump(include={"vocab_sizes", "dense_log", "hotness_per_table"})
        return Rules(**own, clip_dense=options.clip_dense)


REQUIRED_KEYS = [name for name, field in Declared.model_fields.items() if field.is_required()]


def read_declared(storage: Storage, file: FileInfo, **defaults: Any) -> Declared:
    given = {k: v for k, v in read_json_object(storage, file).items() if v is not None}
    try:
        return Declared.model_validate(defaults | given)
    except ValidationError as error:
        problems = "; ".join(
            f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].lower()}"
            for problem in error.errors()[:5]
        )
        raise SourceError(
            f"{storage.url(file.key)} is not usable: {problems}. Correct the file."
        ) from error
