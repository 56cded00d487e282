"""Zips and tars, written with the standard library and pyarrow alone."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import warnings
import zipfile

import pyarrow as pa

COMPRESSORS = {
    "tar": bytes,
    "tar.gz": lambda data: gzip.compress(data, mtime=0),
    "tgz": lambda data: gzip.compress(data, mtime=0),
    "tar.bz2": bz2.compress,
    "tar.xz": lzma.compress,
    "tar.zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
ENDINGS = ["zip", *COMPRESSORS]


def _pairs(members):
    return members.items() if isinstance(members, dict) else members


def tar(members, **options):
    """A member's content is bytes, None for a folder, or a link's type and target."""
    with tarfile.open(None, "w", sink := io.BytesIO(), **options) as archive:
        for name, content in _pairs(members):
            info = tarfile.TarInfo(name)
            if content is None:
                info.type = tarfile.DIRTYPE
            elif isinstance(content, tuple):
                info.type, info.linkname = content
            else:
                info.size = len(content)
            archive.addfile(info, io.BytesIO(content) if info.size else None)
    return sink.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of a name that is there twice.
        for name, content in _pairs(members):
            info = zipfile.ZipInfo(f"{name}/" if content is None else name)
            if is_link := isinstance(content, tuple):
                info.external_attr = 0o120777 << 16
            archive.writestr(info, content[1] if is_link else content or b"", method)
    return sink.getvalue()


def write_archive(path, members):
    ending = next(ending for ending in ENDINGS if path.endswith(f".{ending}"))
    return path.write(zipped(members) if ending == "zip" else COMPRESSORS[ending](tar(members)))


def named(*names):
    """Files that hold their own names, which a reader alone does not mind."""
    return {name: name.encode() for name in names}


def json_lines(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()
