"""The first stage: choose a source's reader, find its shards, and fingerprint their files."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from shardmill._errors import SourceError, UsageError
from shardmill._spelling import option
from shardmill._threads import ordered_map
from shardmill.storage.base import Storage
from shardmill.storage.locations import open_storage
from shardmill.store.records import digest
from shardmill.tasks.kinds import KINDS, AnyKind, Match, check_all_is_read, choose_reader
from shardmill.tasks.model.kind import Source, SourceProfile
from shardmill.tasks.model.reader import SourceShard
from shardmill.tasks.model.user_suites import check_user_expectations, user_expectations
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline.injection import Injected
from shardmill.tasks.quality.common import SIGNS_OF_A_PARTIAL_DAY, WARNINGS, descriptions
from shardmill.tasks.quality.expect import Expected, read_expected
from shardmill.tasks.quality.tables import COMMON_TABLES
from shardmill.tasks.sources.fingerprints import fingerprints
from shardmill.tasks.sources.listing import FileListing, list_source
from shardmill.tasks.sources.splits import split_order

# Raise this when a converter's bytes change, so that old and new bytes never share a key.
_OUTPUT_REVISION = 1


@dataclass(frozen=True)
class SourceSnapshot:
    """A source as it was at one moment. It does not depend on the version that it lands on."""

    options: Options
    listing: FileListing
    match: Match
    source: Source[SourceProfile]
    fingerprints: Mapping[str, str]  # By file key.
    expected: Expected | None

    @property
    def name(self) -> str:
        """The name of its partition, which is empty if the dataset is published whole."""
        return self.options.partition or ""

    @property
    def kind(self) -> AnyKind:
        return self.match.kind

    @property
    def shards(self) -> Sequence[SourceShard[object]]:
        return self.source.shards

    @cached_property
    def contents(self) -> dict[str, str]:
        """Map each shard's name to a digest of its bytes and settings.

        The name is left out of the digest, because adding a shard to a series renames all of them.
        """
        common = (self.kind.info.name, _OUTPUT_REVISION, self.source.settings)
        contents, prints = {}, self.fingerprints
        for group in (shard.group for shard in self.shards):
            own = [prints[file.key] for file in group.files]
            # Which file a path names can depend on the shard's folder.
            linked = [(file.key, prints[file.key]) for file in group.linked]
            named = [posixpath.dirname(group.name), *linked] if linked else []
            contents[group.name] = digest(*common, own, named, *filter(None, [group.context]))
        return contents

    @cached_property
    def content(self) -> str:
        """A digest of all that decides the partition's data."""
        return digest([(s.name, s.split, self.contents[s.name]) for s in self.shards])

    @cached_property
    def gate(self) -> str:
        """A digest of the options that decide whether the same data passes the gate."""
        options = self.options
        return digest(
            self.expected and self.expected.fields,
            str(options.max_rejected),
            # These checks only detect a day that is still arriving, so they are left out.
            sorted({*options.fail_on} - {*SIGNS_OF_A_PARTIAL_DAY}),
            options.check_with_tensorflow,
            [item.content for item in user_expectations(options.suite)],
        )

    def identity(self, shard: SourceShard[object]) -> str:
        """Return a digest of the shard's bytes alone, whatever the settings."""
        first, *others = (self.fingerprints[file.key] for file in shard.every_file)
        return digest(first, others) if others else first


def take_snapshot(listing: FileListing, options: Options, injected: Injected) -> SourceSnapshot:
    match = choose_reader(listing, options, injected.kinds)
    check_options(options, [match.kind])
    source = match.kind.open(match.reader, listing, match.claim.keys, options, injected.sizes)
    read = (file.key for shard in source.shards for file in shard.every_file)
    check_all_is_read(listing, match, read, options)
    expected = read_expected(match.kind.info, listing, options.expect)
    return SourceSnapshot(options, listing, match, source, fingerprint(listing, source), expected)


def fingerprint(listing: FileListing, source: Source[SourceProfile]) -> dict[str, str]:
    files = {file.key: file for shard in source.shards for file in shard.every_file}
    return fingerprints(listing.storage, list(files.values()))


def check_options(options: Options, kinds: Sequence[AnyKind]) -> None:
    """Check what `Options` cannot check alone: that they suit one of these kinds."""
    infos, users = [kind.info for kind in kinds], user_expectations(options.suite)
    if len(infos) == 1:
        options.refuse_others(infos[0].options, f"a dataset of kind {infos[0].name}")
    tables = [*COMMON_TABLES, *(name for info in infos for name in info.tables)]
    taken = {name for kind in KINDS.values() for name in descriptions(kind.info)}
    check_user_expectations(users, tables, taken)
    built_in = {*WARNINGS, *(name for info in infos for name in info.warnings)}
    known = sorted({*built_in, *(item.name for item in users if item.warning)})
    for key, names in (("fail_on", options.fail_on), ("silence", options.silence)):
        for name in sorted(set(names).difference(known)):
            raise UsageError(
                f"{option(key)} names {name!r}, which is not a warning. "
                f"Give one of: {', '.join(known)}."
            )
    if not any(info.layout(options.layout) for info in infos):
        raise UsageError(
            f"{option('layout', options.layout)} does not apply to a dataset of kind "
            f"{infos[0].name}. Leave it out."
        )


def check_unchanged(snapshot: SourceSnapshot, dataset: Storage) -> None:
    """Raise if a file was added, or was replaced after its last read. Reads check themselves."""
    before = snapshot.listing
    try:
        now = list_source(
            open_storage(before.storage.locate(before.location)), dataset, before.exclude
        )
        added = {*snapshot.match.reader.claim(now, snapshot.options).keys} - before.files.keys()
        added -= {file.key for file in before.hidden}
    except SourceError as error:
        raise before.storage.changed_while_read("") from error
    files = [file for shard in snapshot.shards for file in shard.every_file]
    # Only a file that a selection's listing lacks takes a request.
    threads = now.storage.concurrency * any(file.key not in now.files for file in files)
    found = ordered_map(lambda file: now.find(file.key), files, threads)
    pairs = zip(files, found, strict=True)
    changed = [file.key for file, other in pairs if not before.storage.is_unchanged(file, other)]
    for key in (*changed, *sorted(added)):
        raise before.storage.changed_while_read(key)


def split_files(
    snapshots: Collection[SourceSnapshot], split_map: Mapping[str, str]
) -> dict[str, tuple[str, ...]]:
    """Name the files or folders that each published split takes its rows from."""
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for snapshot in snapshots:
        prefix = f"{snapshot.name}: " if len(snapshots) > 1 else ""
        for shard in snapshot.shards:
            name = shard.name if shard.group.folder is None else f"{shard.group.folder or '.'}/"
            found[split_map.get(shard.split, shard.split)][prefix + name] = None
    return {split: tuple(found[split]) for split in sorted(found, key=split_order)}
