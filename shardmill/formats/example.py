"""Any `tf.train.Example`, parsed by protobuf with no TensorFlow."""

from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

_Field = descriptor_pb2.FieldDescriptorProto
_DTYPES = {"Bytes": object, "Floats": np.float32, "Ints": np.int64}


def _example_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")

    def message(name: str, *fields: tuple[str, int | str], repeated: bool = False) -> None:
        described = file.message_type.add(name=name)
        label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
        for number, (field, kind) in enumerate(fields, 1):
            typed = {"type_name": f".{kind}"} if isinstance(kind, str) else {"type": kind}
            described.field.add(name=field, number=number, label=label, **typed)

    message("Bytes", ("value", _Field.TYPE_BYTES), repeated=True)
    message("Floats", ("value", _Field.TYPE_FLOAT), repeated=True)
    message("Ints", ("value", _Field.TYPE_INT64), repeated=True)
    message("Feature", ("as_bytes", "Bytes"), ("as_floats", "Floats"), ("as_ints", "Ints"))
    message("Entry", ("key", _Field.TYPE_STRING), ("value", "Feature"))
    message("Features", ("feature", "Entry"), repeated=True)
    message("Example", ("features", "Features"))
    pool = descriptor_pool.DescriptorPool()  # Its own, so that TensorFlow's cannot clash.
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


_Example = _example_class()


def parse_example(payload: bytes) -> dict[str, NDArray[Any]]:
    """A 1-D array for each feature: float32, int64, or bytes objects."""
    try:
        example = _Example.FromString(payload)
    except DecodeError as error:
        raise ValueError("is not a tf.train.Example") from error
    if payload and not example.HasField("features"):
        raise ValueError("is not a tf.train.Example")
    features = {}
    for entry in example.features.feature:
        features[entry.key] = np.empty(0, np.float32)
        for field, values in entry.value.ListFields():
            features[entry.key] = np.array(list(values.value), _DTYPES[field.message_type.name])
    return dict(sorted(features.items()))
