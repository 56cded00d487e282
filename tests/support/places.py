"""A folder on disk or on S3, read and changed without shardmill."""

import json
import os

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq


class Place(str):
    def __new__(cls, url, fs=None):
        place = super().__new__(cls, url)
        place.fs = fs or fsspec.filesystem("file", auto_mkdir=True)
        return place

    def __truediv__(self, name):
        return Place(f"{self}/{name}", self.fs)

    def __reduce__(self):
        return str, (str(self),)

    def at(self, url):
        return Place(url, self.fs)

    @property
    def is_local(self):
        return not self.startswith("s3://")

    def write(self, data):
        self.remove()  # Published files are read-only, and may be hard links.
        self.fs.pipe_file(str(self), data)
        return self

    def write_json(self, value):
        return self.write(json.dumps(value).encode())

    def read(self):
        return self.fs.cat_file(str(self))

    def json(self):
        return json.loads(self.read())

    def rows(self):
        return pq.read_table(pa.BufferReader(self.read())).to_pylist()

    def exists(self):
        return self.fs.exists(str(self))

    def remove(self):
        if self.fs.isfile(str(self)):
            self.fs.rm_file(str(self))

    def names(self):
        root = self.removeprefix("s3://")
        return sorted(os.path.relpath(path, root) for path in self.fs.find(root))

    def contents(self, *suffixes):
        return {n: (self / n).read() for n in self.names() if n.endswith(suffixes or "")}

    def copy_from(self, folder):
        for name, data in Place(str(folder)).contents().items():
            (self / name).write(data)
        return self
