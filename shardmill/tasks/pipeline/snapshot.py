"""A source, taken in: its shards, their fingerprints, and what a first pass over them finds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from posixpath import dirname
from typing import Any

from shardmill._errors import SourceError, UsageError
from shardmill._spelling import option
from shardmill._threads import ordered_map
from shardmill.storage.base import Storage
from shardmill.storage.locations import open_storage
from shardmill.store.records import Partition, Shard, SourceFile, digest
from shardmill.store.versions import Version
from shardmill.tasks.model.kind import Kind, Scan, Survey
from shardmill.tasks.model.progress import Progress
from shardmill.tasks.model.user_suites import check_own, own_expectations
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline.executors import Engine, run_all
from shardmill.tasks.quality.common import SIGNS_OF_A_PARTIAL_DAY, WARNINGS
from shardmill.tasks.quality.expect import Expected, read_expected
from shardmill.tasks.quality.tables import COMMON_TABLES
from shardmill.tasks.sources.fingerprints import fingerprints
from shardmill.tasks.sources.listing import Source, SourceShard, list_source

# Raise this when a converter's bytes change, so that old and new bytes never share a key.
_OUTPUT_REVISION = 1


@dataclass(frozen=True)
class Intake:
    """A fingerprinted source: all that planning needs, whichever version it lands on."""

    name: str  # Of its partition.
    kind: Kind
    options: Options
    source: Source
    shards: list[SourceShard]
    fingerprints: dict[str, str]
    expected: Expected | None
    scanned: Mapping[str, list[Any]] = field(default_factory=dict)  # By shard name.
    scan_keys: Sequence[str] = ()

    @cached_property
    def contents(self) -> dict[str, str]:
        """By shard name. No shard's name goes in: adding one to a series renames all of them."""
        settings, prints = self.kind.settings(self.options), self.fingerprints
        return {
            shard.name: digest(
                *(self.kind.name, _OUTPUT_REVISION, settings),
                [prints[file.key] for file in shard.files],
                # Which file a path names can depend on the shard's folder.
                shard.linked
                and [dirname(shard.name), *((f.key, prints[f.key]) for f in shard.linked)],
            )
            for shard in self.shards
        }

    @cached_property
    def content(self) -> str:
        return digest([(s.name, s.split, self.contents[s.name]) for s in self.shards])

    @cached_property
    def gate(self) -> str:
        options = self.options
        return digest(
            self.expected and self.expected.fields,
            str(options.max_rejected),
            # Those ask only if it is whole yet.
            sorted({*options.fail_on} - {*SIGNS_OF_A_PARTIAL_DAY}),
            options.check_with_tensorflow,
            [own.content for own in own_expectations(options.suite)],
        )

    @cached_property
    def survey(self) -> Survey:
        return self.kind.survey(self.source, self.shards, self.options, self.scanned)

    @cached_property
    def partition(self) -> Partition:
        return Partition(
            name=self.name,
            source=self.source.location,
            settings=self.kind.settings(self.options),
            content=self.content,
            gate=self.gate,
            shards=[self._record(shard) for shard in self.shards],
            facts=self.survey.facts,
        )

    def identity(self, shard: SourceShard) -> str:
        """Of its bytes alone, whatever the settings."""
        first, *linked = (self.fingerprints[file.key] for file in (*shard.files, *shard.linked))
        return digest(first, linked) if linked else first

    def _record(self, shard: SourceShard) -> Shard:
        bounds, content = self.survey.bounds[shard.name], self.contents[shard.name]
        return Shard(
            name=shard.name,
            source_split=shard.split,
            files=[
                SourceFile(name=file.key, size=file.size, fingerprint=self.fingerprints[file.key])
                for file in shard.files
            ],
            content=content,
            key=digest(content, bounds, self.survey.readings.get(shard.name)),
            bounds=bounds,
            scanned=self.scanned.get(shard.name, []),
        )


def take_in(
    kind: Kind, source: Source, shards: list[SourceShard], options: Options, name: str = ""
) -> Intake:
    check_options(options, [kind])
    expected = read_expected(kind, source, options.expect)
    files = list({f.key: f for shard in shards for f in (*shard.files, *shard.linked)}.values())
    prints = fingerprints(source.storage, files)
    return Intake(name, kind, options, source, shards, prints, expected)


def scanned(
    intakes: Sequence[Intake],
    dataset: Storage,
    head: Version | None,
    engine: Engine,
    progress: Progress,
) -> list[Intake]:
    """With their first passes made. A shard that `head` holds has had its own."""
    earlier = (
        {s.content: s.scanned for p in head.build.partitions for s in p.shards} if head else {}
    )
    results: list[dict[str, list[Any]]] = [{} for _ in intakes]
    keys: list[list[str]] = [[] for _ in intakes]

    def scans_of(at: tuple[int, SourceShard]) -> Sequence[Scan]:
        intake, shard = intakes[at[0]], at[1]
        content = intake.contents[shard.name]
        if content in earlier and not intake.options.rebuild:
            results[at[0]][shard.name] = earlier[content]
            return []
        return intake.kind.scans(intake.source, shard, content, dataset, intake.options)

    shards = [(number, shard) for number, intake in enumerate(intakes) for shard in intake.shards]
    found = ordered_map(scans_of, shards, intakes[0].source.storage.concurrency if intakes else 1)
    scans = [(*at, scan) for at, some in zip(shards, found, strict=True) for scan in some]
    workers = intakes[0].options.workers if intakes else None
    answers = run_all([scan for *_, scan in scans], engine, workers, progress, "Scanning")
    for (number, shard, scan), answer in zip(scans, answers, strict=True):
        results[number].setdefault(shard.name, []).append(answer)
        keys[number] += filter(None, [scan.key])
    return [
        replace(intake, scanned=found, scan_keys=own) if any(found.values()) else intake
        for intake, found, own in zip(intakes, results, keys, strict=True)
    ]


def check_options(options: Options, kinds: Sequence[Kind]) -> None:
    """What `Options` cannot check alone: that they suit one of `kinds`."""
    built_in = {*WARNINGS, *(name for kind in kinds for name in kind.warnings)}
    own = own_expectations(options.suite)
    check_own(own, [*COMMON_TABLES, *(name for kind in kinds for name in kind.tables)])
    known = sorted({*built_in, *(item.name for item in own if item.warning)})
    for flag, names in ((option("fail_on"), options.fail_on), (option("silence"), options.silence)):
        for name in sorted(set(names).difference(known)):
            raise UsageError(
                f"{flag} names {name!r}, which is not a warning. Give one of: {', '.join(known)}."
            )
    if options.layout and not any(options.layout in kind.layouts for kind in kinds):
        raise UsageError(
            f"{option('layout', options.layout)} does not apply to a dataset of kind "
            f"{kinds[0].name}. "
            "Leave it out."
        )


def check_unchanged(intake: Intake, dataset: Storage) -> None:
    """Reads are pinned, but a shard may be replaced after its last read, or be added."""
    source, kind, options = intake.source, intake.kind, intake.options
    try:
        now = list_source(open_storage(source.location), dataset)
        added = {*kind.data_keys(now, options)} - source.files.keys()
    except SourceError as error:
        raise source.storage.changed_while_read("") from error
    files = [file for shard in intake.shards for file in (*shard.files, *shard.linked)]
    found = ordered_map(
        lambda f: now.find(f.key), files, now.storage.concurrency * now.is_selection
    )
    changed = [file.key for file, other in zip(files, found, strict=True) if file != other]
    for key in (*changed, *sorted(added)):
        raise source.storage.changed_while_read(key)
