"""Making a checked build visible as the next version."""

from datetime import UTC, datetime

import pyarrow.compute as pc

from shardmill._errors import DatasetError
from shardmill.store import layout
from shardmill.store.log import CommitLog
from shardmill.store.manifest import encode_table
from shardmill.store.records import Build, DatasetState, VersionEntry, encode_json, sha256
from shardmill.store.versions import Version
from shardmill.tasks.kind import Output, Plan
from shardmill.tasks.plan import libraries
from shardmill.tasks.quality.report import Report


def commit(
    log: CommitLog[DatasetState],
    parent: tuple[int, DatasetState | None],
    plan: Plan,
    output: Output,
    report: Report,
) -> Version | None:
    """Return the new version, or None if another run committed after `parent`."""
    number, state = parent
    versions = state.versions if state else []
    entry = VersionEntry(
        version=versions[-1].version + 1 if versions else 1,
        build=plan.build,
        build_sha256=_write_documents(plan, output, report),
        created_at=datetime.now(UTC).replace(microsecond=0),
        partition=plan.partition.name or None,
        rows=output.metadata["splits"],
        bytes=pc.sum(output.manifest["size"]).as_py(),
    )
    state = state or DatasetState(kind=plan.kind.name, versions=[])
    plan.dataset.sync()
    landed = log.append(number + 1, state.model_copy(update={"versions": [*versions, entry]}))
    return Version(plan.dataset, entry) if landed else None


def _write_documents(plan: Plan, output: Output, report: Report) -> str:
    """Return the hash of build.json.

    Nothing is overwritten: a run with the same content may have committed this very folder.
    """

    def put(name: str, data: bytes, *, must_match: bool) -> str:
        key = f"{plan.folder}/{name}"
        stored = data if plan.dataset.create(key, data) else plan.dataset.read(key)
        if must_match and stored != data:
            raise DatasetError(
                f"{plan.dataset.url(key)} was left by another run and differs from this run's. "
                f"If `shardmill versions` does not list build {plan.build}, delete that file "
                "and run again."
            )
        return sha256(stored)

    hashes = {
        layout.MANIFEST: put(layout.MANIFEST, encode_table(output.manifest), must_match=True),
        layout.REJECTED: put(layout.REJECTED, encode_table(output.rejected), must_match=True),
        layout.METADATA: put(layout.METADATA, encode_json(output.metadata), must_match=True),
        # These two also record gate options. Whichever run wrote them, this content passed.
        layout.QUALITY: put(layout.QUALITY, report.encode(), must_match=False),
    }
    build = Build(
        kind=plan.kind.name,
        split_map=plan.split_map,
        partitions=list(plan.partitions),
        empty_folders=list(output.empty_folders),
        libraries=libraries(),
        sha256=hashes,
    )
    return put(layout.BUILD, build.encode(), must_match=False)
