"""Describe a version of images: its schema, metadata, tables and further documents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.store import filenames
from shardmill.store.copy_groups import next_groups
from shardmill.store.images import LISTED, identified
from shardmill.store.manifest import carried_in, encode_table, with_columns
from shardmill.store.packs import extensions
from shardmill.store.records import FORMAT_VERSION, WITH_IMAGE_FEATURES, Partition
from shardmill.store.schema import Column, Role, Schema
from shardmill.tasks.images import duplicates, leaks
from shardmill.tasks.images.carried import features_of
from shardmill.tasks.images.classes import Classes, class_table, nested
from shardmill.tasks.images.ids import are_from_a_column
from shardmill.tasks.images.imagefolder import caption_files, column_files
from shardmill.tasks.images.labels import each_label
from shardmill.tasks.images.layouts.base import ImageLayout
from shardmill.tasks.images.names import Names, empty_folders
from shardmill.tasks.images.revision import Revision
from shardmill.tasks.model.kind import Extras
from shardmill.tasks.model.metadata import totals
from shardmill.tasks.model.plan import Plan


@dataclass(frozen=True)
class ImageDescriber:
    plan: Plan
    classes: Classes
    layout: ImageLayout
    names: Names
    revision: Revision

    @property
    def _targets(self) -> dict[Role, str]:
        """Map `label`, `caption` or both to the manifest's column that holds it."""
        if self.classes.is_captioned:
            return {"caption": "text"}
        targets: dict[Role, str] = {"label": "labels" if self.classes.is_multi_label else "label"}
        if any(summary.labelled_too for summary in self.classes.summaries.values()):
            targets["caption"] = "text"
        return targets

    @property
    def _has_columns(self) -> bool:
        """Tell whether an image has more than a folder's name, or metadata.jsonl, can say."""
        has_more = len(self.revision.carried) or len(self._targets) > 1
        return bool(has_more or self.classes.is_multi_label or are_from_a_column(self.plan))

    @property
    def schema(self) -> Schema:
        roles: list[Role] = ["image", *self._targets]
        carried = (
            Column(name=f.name, role="carried", dtype=str(f.type)) for f in self.revision.carried
        )
        return Schema(columns=(*(Column(name=role, role=role) for role in roles), *carried))

    def metadata(
        self, partitions: Sequence[Partition], manifest: pa.Table, stored: Mapping[str, str]
    ) -> dict[str, Any]:
        names = self.classes.names(partitions)
        rows = totals(each_label(manifest, "split", "rows"), "rows", "split", "label")
        carried, features = self.schema.carried(), features_of(self.revision.carried)
        return {
            "format_version": self._format(manifest),
            "num_classes": len(names),
            "class_counts": nested(rows, self.plan.splits_of(partitions)),
            "class_names": names,
            "captioned": self.classes.is_captioned,
            **({"multi_label": True} if self.classes.is_multi_label else {}),
            **({"carried": carried} if carried else {}),
            **({"carried_features": features} if features else {}),
        }

    def _format(self, manifest: pa.Table) -> int:
        """Return the lowest format whose releases can read the version, and make the next one."""
        uses_more = self._has_columns or self.layout.is_packed or self.plan.edit
        if uses_more or pc.any(pc.equal(extensions(manifest), "webp")).as_py():
            return WITH_IMAGE_FEATURES
        return self.plan.head.build.format_version if self.plan.head else FORMAT_VERSION

    def file_names(self, manifest: pa.Table, rejected: pa.Table) -> pa.Array:
        return self.layout.file_names(self.plan, self.names, manifest, rejected)

    def tables(self, manifest: pa.Table, metadata: Mapping[str, Any]) -> dict[str, pa.Table]:
        manifest = identified(manifest)
        listed = [
            ("id", "id"),
            *self._targets.items(),
            *((n, n) for n in ("split", "name", *LISTED)),
        ]
        images = pa.table({name: manifest[column] for name, column in listed})
        return {
            "classes": class_table(metadata),
            "duplicates": duplicates.find_duplicates(
                manifest, self.plan.dataset, exact_only=leaks.is_exact_only(self.plan)
            ),
            "images": with_columns(images, carried_in(manifest)),
        }

    def extras(self, tables: Mapping[str, pa.Table], metadata: Mapping[str, Any]) -> Extras:
        images, carried, documents = tables["images"], self.revision.carried.names, {}
        if self._has_columns:
            columns = ["id", *self._targets, *carried]
            if not (metadata["class_names"] or self.classes.is_captioned):
                columns.remove("label")
            documents = column_files(
                images, columns, metadata["class_names"], metadata.get("carried_features", {})
            )
        elif self.classes.is_captioned:
            documents = caption_files(tables["manifest"])
        if carried:
            documents[filenames.COLUMNS] = encode_table(images.select(carried))
        if self.revision.corrections.ids:
            documents[filenames.CORRECTIONS] = self.revision.corrections.encode()
        if len(groups := next_groups(self.plan.head, images["id"], tables["duplicates"])):
            documents[filenames.COPY_GROUPS] = encode_table(groups)
        counts = metadata["class_counts"] if self.names.has_class_folders else {}
        return Extras(documents, empty_folders(counts, metadata["num_classes"]))
