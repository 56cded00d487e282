"""A version described in MLCommons' Croissant 1.0, with paths that start from the file's folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from posixpath import commonpath, splitext
from typing import Any

from shardmill._errors import DatasetError, UsageError
from shardmill._spelling import option
from shardmill._words import rows_text
from shardmill.storage.base import Storage
from shardmill.store import filenames
from shardmill.store.images import targets_of
from shardmill.store.records import encode_json
from shardmill.store.versions import Version
from shardmill.tasks.export.folder import holds_tfrecords

Node = dict[str, Any]

_TERMS = (
    *("citeAs", "column", "extract", "field", "fileProperty", "fileObject", "fileSet", "format"),
    *("includes", "isLiveDataset", "jsonPath", "key", "md5", "parentField", "path", "recordSet"),
    *("references", "regex", "repeated", "replace", "samplingRate", "separator", "source"),
    *("subField", "transform", "equivalentProperty"),
)
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    **{term: {"@id": f"cr:{term}", "@type": "@json"} for term in ("data", "examples")},
    **{term: f"cr:{term}" for term in _TERMS},
}
_MEDIA_TYPES = {
    ".jpg": "image/jpeg",
    ".png": "image/png",
    ".webp": "image/webp",
    ".tfrecord": "application/octet-stream",
}


@dataclass(frozen=True)
class About:
    """What only the user can say. Whatever is not given is left out."""

    name: str | None
    description: str | None
    license: str | None
    people: Sequence[str]
    organizations: Sequence[str]
    url: str | None


def write_croissant(version: Version, about: About, export: Storage | None) -> str:
    """Beside the dataset's log, or in an export of the version. Return the file's location."""
    if export is None:
        if version.build.layout == "packed":
            raise UsageError(
                f"{version.ref} is packed, and Croissant needs a file for each image. Run "
                f"`shardmill export {version.ref} DIR`, and give {option('export', 'DIR')}."
            )
        target, key = version.storage, f"croissant-{version.number}.json"
        fields = _describe(version, about, f"{version.folder}/{filenames.MANIFEST}", "path")
    else:
        _check_is_export(version, export)
        target, key = export, "croissant.json"
        target.write(filenames.MANIFEST, version.document(filenames.MANIFEST))
        fields = _describe(version, about, filenames.MANIFEST, "name")
    target.write(key, encode_json(fields))
    if export:
        export.delete_folder(filenames.TEMPORARY)
    return target.url(key)


def _check_is_export(version: Version, export: Storage) -> None:
    wanted = zip(
        *version.table(filenames.MANIFEST, ["name", "size"]).to_pydict().values(), strict=True
    )
    sizes = {file.key: file.size for file in export.walk()}
    for name in (name for name, size in wanted if sizes.get(name) != size):
        raise DatasetError(
            f"{export.url(name)} is missing, or is not from {version.ref}. "
            f"First run: shardmill export {version.ref} DIR"
        )


def _describe(version: Version, about: About, manifest: str, column: str) -> Node:
    paths = version.table(filenames.MANIFEST, [column])[column].to_pylist()
    folder = commonpath([min(paths), max(paths)]) if len(paths) > 1 else ""
    endings = sorted({splitext(path)[1] for path in paths})
    is_images = not holds_tfrecords(version)
    creators = [
        *({"@type": "sc:Person", "name": name} for name in about.people),
        *({"@type": "sc:Organization", "name": name} for name in about.organizations),
    ]
    given = {"license": about.license, "creator": creators, "url": about.url}
    what = "Images" if is_images else "Criteo click rows as TFRecord"
    return {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": about.name or version.storage.root.rpartition("/")[2],
        "description": about.description or f"{what}: {rows_text(version.entry.rows)}.",
        "version": f"{version.number}.0.0",
        "datePublished": f"{version.entry.created_at:%Y-%m-%d}",
        **{key: value for key, value in given.items() if value},
        "distribution": [
            {
                "@type": "cr:FileObject",
                "@id": "manifest",
                "contentUrl": manifest,
                "encodingFormat": "application/x-parquet",
                "sha256": version.expected_sha256(filenames.MANIFEST),
            },
            {
                "@type": "cr:FileSet",
                "@id": "data",
                "encodingFormat": [_MEDIA_TYPES[ending] for ending in endings],
                "includes": [f"{folder}/*{ending}".lstrip("/") for ending in endings],
            },
        ],
        "recordSet": _images(version, column) if is_images else _parts(version.metadata, column),
    }


def _record_set(name: str, fields: dict[str, Node], **more: Any) -> Node:
    listed = [
        {"@type": "cr:Field", "@id": f"{name}/{n}", "name": n, **f} for n, f in fields.items()
    ]
    return {"@type": "cr:RecordSet", "@id": name, "name": name, **more, "field": listed}


def _column(name: str, kind: str = "sc:Text") -> Node:
    return {
        "dataType": kind,
        "source": {"fileObject": {"@id": "manifest"}, "extract": {"column": name}},
    }


def _of_file(part: str, kind: str) -> Node:
    return {
        "dataType": kind,
        "source": {"fileSet": {"@id": "data"}, "extract": {"fileProperty": part}},
    }


def _images(version: Version, column: str) -> list[Node]:
    metadata = version.metadata
    fields = {
        "label": {"label": _column("label", "sc:Integer")},
        "labels": {"label": _column("labels", "sc:Integer") | {"repeated": True}},
        "text": {"text": _column("text")},
    }
    target = {k: v for name in targets_of(version).values() for k, v in fields[name].items()}
    samples = {
        "split": _column("split"),
        "path": _column(column) | {"references": {"field": {"@id": "files/path"}}},
        "image": {"dataType": "sc:ImageObject", "source": {"field": {"@id": "files/image"}}},
        **target,
    }
    files = {
        "path": _of_file("fullpath", "sc:Text"),
        "image": _of_file("content", "sc:ImageObject"),
    }
    names = [
        {"classes/label": at, "classes/name": n} for at, n in enumerate(metadata["class_names"])
    ]
    classes = {"label": {"dataType": "sc:Integer"}, "name": {"dataType": "sc:Text"}}
    return [
        _record_set("samples", samples),
        _record_set("files", files, key={"@id": "files/path"}),
        *(
            [_record_set("classes", classes, key={"@id": "classes/label"}, data=names)]
            if names
            else []
        ),
    ]


def _parts(metadata: dict[str, Any], column: str) -> list[Node]:
    fields = {
        "split": _column("split"),
        "path": _column(column),
        "sha256": _column("sha256"),
        **{name: _column(name, "sc:Integer") for name in ("rows", "clicks")},
    }
    *others, last = metadata["features"]
    description = (
        "Croissant cannot describe the inside of a TFRecord file, so these are the files. "
        f"Each of their records is a tf.train.Example with {', '.join(others)} and {last}."
    )
    return [_record_set("parts", fields, description=description)]
