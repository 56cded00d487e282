"""The last stage: write a checked build's documents, and make it the next version."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from shardmill._errors import DatasetError
from shardmill.store import filenames
from shardmill.store.log import CommitLog
from shardmill.store.manifest import encode_table, without_carried
from shardmill.store.packs import stored_files
from shardmill.store.records import DatasetState, VersionEntry, encode_json, now, sha256
from shardmill.store.sweeps import no_sweep_since
from shardmill.store.versions import Version
from shardmill.tasks.model.gate_results import Report
from shardmill.tasks.model.kind import Draft
from shardmill.tasks.model.plan import Output
from shardmill.tasks.pipeline.holds import Held, holds_after
from shardmill.tasks.pipeline.planning import Parent
from shardmill.tasks.report.render import render


def commit(
    log: CommitLog[DatasetState],
    parent: Parent,
    draft: Draft,
    output: Output,
    report: Report,
    change: str,
    held: Sequence[Held],
) -> Version | None:
    """Return the new version, or None if another run committed after `parent`."""
    plan, state = draft.plan, parent.state
    draft = replace(draft, format_version=output.metadata["format_version"])
    names = list(plan.incoming)
    entry = VersionEntry(
        version=state.next_version,
        build=plan.build,
        build_sha256=_write_documents(draft, output, report),
        created_at=now().replace(microsecond=0),
        partition=names[0] or None if len(names) == 1 else None,
        rows=output.metadata["splits"],
        bytes=pc.sum(stored_files(output.manifest, ["size"])["size"]).as_py(),
        change=change,
    )
    plan.dataset.sync()
    holds = holds_after(parent, plan, held)
    update = {"versions": [*state.versions, entry], "holds": holds, "vocabulary_of": None}
    with no_sweep_since(plan.dataset, parent.last_sweep) as is_safe:
        record = state.model_copy(update=update).needing(draft.format_version)
        is_first = is_safe and log.append(parent.number + 1, record)
    return Version(plan.dataset, entry) if is_first else None


def _write_documents(draft: Draft, output: Output, report: Report) -> str:
    """Write the version's documents, and return the hash of build.json.

    Nothing is overwritten: a run with the same content may have committed this very folder.
    """
    plan = draft.plan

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

    def put_table(name: str, table: pa.Table, *, plain: bool = False) -> str:
        return put(name, encode_table(table, plain=plain), must_match=True)

    statistics = [*plan.kind.statistics]
    manifest = without_carried(output.manifest)
    hashes = {
        filenames.MANIFEST: put_table(filenames.MANIFEST, manifest.drop_columns(statistics)),
        filenames.STATISTICS: put_table(
            filenames.STATISTICS, manifest.select(statistics), plain=True
        ),
        filenames.REJECTED: put_table(filenames.REJECTED, output.rejected),
        filenames.METADATA: put(filenames.METADATA, encode_json(output.metadata), must_match=True),
        **{name: put(name, data, must_match=True) for name, data in output.documents.items()},
        **output.stored,
        # These three also record gate options. Whichever run wrote them, this content passed.
        filenames.QUALITY: put(filenames.QUALITY, report.encode(), must_match=False),
        filenames.REPORT: put(filenames.REPORT, render(draft, report, output), must_match=False),
    }
    build = draft.as_build(output.empty_folders, hashes)
    return put(filenames.BUILD, build.encode(), must_match=False)
