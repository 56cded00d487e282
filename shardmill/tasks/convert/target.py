"""The tree that `convert` adds to."""

import fcntl
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from shardmill._errors import DatasetError
from shardmill._spelling import option
from shardmill._threads import ordered_map
from shardmill._words import some
from shardmill.storage.base import Storage
from shardmill.storage.locations import open_storage
from shardmill.storage.retries import with_retries
from shardmill.store import filenames
from shardmill.store.log import CommitLog
from shardmill.store.manifest import row_ranges
from shardmill.store.records import digest, encode_json
from shardmill.tasks.convert.ledger import Ledger
from shardmill.tasks.convert.selection import stable_name
from shardmill.tasks.images.classes import Classes
from shardmill.tasks.images.imagefolder import CAPTIONS_FILE, caption_files
from shardmill.tasks.images.labels import Labels
from shardmill.tasks.images.names import Names, empty_folders, number_rows
from shardmill.tasks.model.plan import Output
from shardmill.tasks.model.progress import Progress
from shardmill.tasks.pipeline.snapshot import SourceSnapshot


class PlainTree:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.hidden = open_storage(storage.locate(storage.url(filenames.CONVERT)))
        self.log = CommitLog(self.hidden, Ledger)
        self._identities: dict[str, str] = {}

    def ledger(self) -> Ledger:
        return self.log.head()[1] or Ledger()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Local calls take turns, since they share the staging folder."""
        if self.log.head()[1] is None:
            self._refuse_foreign_files()
        if not self.storage.is_local:
            yield
            return
        self.hidden.create("lock", b"")
        with open(self.hidden.url("lock"), "rb+") as lock:
            with suppress(OSError):  # Some network filesystems have no locks.
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _refuse_foreign_files(self) -> None:
        found = (file for split in ("train", "test") for file in self.storage.walk(split))
        file = self.storage.stat(filenames.METADATA) or next(found, None)
        if file and self.log.head()[1] is None:
            raise DatasetError(
                f"{self.storage.url(file.key)} was not written by shardmill convert, so adding "
                f"to the tree could overwrite or repeat images. Use a new {option('output_dir')}."
            )

    def missing(
        self, snapshot: SourceSnapshot, *, test_was_named: bool
    ) -> tuple[set[str], list[str]]:
        """Name the shards to add. Also warn if some are left out to keep the splits as they are."""
        ledger = self.ledger()
        self._check_images_remain(ledger)
        neighbours = {*map(stable_name, snapshot.listing.files)}
        self._identities = {s.name: ledger.identity(s.name, neighbours) for s in snapshot.shards}
        claims = {name: ledger.claims.get(key) for name, key in self._identities.items()}
        has_other_test = any(claim.split == "test" for claim in ledger.claims.values()) and not any(
            claims[shard.name] for shard in snapshot.shards if shard.split == "test"
        )

        wanted, left_out = set(), []
        for shard in snapshot.shards:
            key, url, claim = (
                self._identities[shard.name],
                snapshot.listing.url(shard.name),
                claims[shard.name],
            )
            ledger.check_same(key, snapshot.identity(shard), url)
            if claim and (claim.split, shard.split) == ("train", "test"):
                raise DatasetError(
                    f"{url} is already in train/. Give {option('val_file')} another shard."
                )
            held_out = claim and claim.split != shard.split
            if held_out or (shard.split == "test" and has_other_test and not test_was_named):
                left_out.append(shard.name)
            elif not ledger.is_done(key):
                wanted.add(shard.name)
        warning = (
            f"Left out {some(left_out)}: an earlier {option('val_file')} chose what is in test/."
        )
        return wanted, [warning] if left_out else []

    def _check_images_remain(self, ledger: Ledger) -> None:
        for split, counts in ledger.images.items():
            found = sum("/img_" in file.key for file in self.storage.walk(split))
            if found < sum(counts.values()):
                raise DatasetError(
                    f"{self.storage.url(split)} holds {found:,} of the {sum(counts.values()):,} "
                    f"images that convert put there. To start again, delete {self.storage.root} "
                    f"whole, with its {filenames.CONVERT} folder."
                )

    def add(
        self,
        snapshot: SourceSnapshot,
        classes: Classes,
        labels: Mapping[str, Labels],
        output: Output,
        progress: Progress,
    ) -> None:
        """Link the staged images into the tree. `labels` has each shard's, for every source row."""

        def claim(ledger: Ledger) -> Ledger:
            ledger = ledger.with_classes(classes, self.storage.root)
            for shard in snapshot.shards:
                fingerprint, rows = (
                    snapshot.identity(shard),
                    Counter(labels[shard.name].tolist()),
                )
                ledger = ledger.claiming(
                    self._identities[shard.name], shard.name, shard.split, fingerprint, rows
                )
            return ledger

        ledger = self._update(claim)
        numbers = {
            shard.name: number_rows(labels[shard.name], Counter(first))
            for shard in snapshot.shards
            if (first := ledger.claims[self._identities[shard.name]].first_numbers) is not None
        }

        names = Names(ledger.num_classes, ledger.captioned)

        def place(file: tuple[str, str, int, int, str]) -> tuple[str, int, str]:
            split, shard, row, label, path = file
            name = ""
            if shard in numbers:
                number, extension = int(numbers[shard][row]), path.rpartition(".")[2]
                name = names.of(split, label, number, extension)
                with_retries(partial(self.storage.copy, f"{filenames.CONVERT}/{path}", name))
            return shard, label, name

        progress.stage("Adding to the tree", len(output.manifest), "rows")
        columns = output.manifest.select(["split", "shard", "row", "label", "path"]).to_pydict()
        images: dict[str, Counter[int]] = defaultdict(Counter)
        files = zip(*columns.values(), strict=True)
        placed = []
        for shard_name, label, name in ordered_map(place, files, self.storage.concurrency):
            images[shard_name][label] += 1
            placed.append(name)
            progress.advance(1)
        if ledger.captioned:
            self._keep_captions(
                output.manifest.drop_columns("name").append_column("name", [placed])
            )
        self.storage.sync()

        def finish(ledger: Ledger) -> Ledger:
            for shard in snapshot.shards:
                ledger = ledger.finishing(self._identities[shard.name], images[shard.name])
            return ledger

        self._update(finish)

    def describe(self) -> Ledger:
        """Write metadata.json, the captions and the empty class folders from the ledger."""
        ledger = self.ledger()
        metadata = ledger.metadata()
        self.storage.make_folders(empty_folders(metadata["class_counts"], ledger.num_classes))
        for split in ledger.images if ledger.captioned else ():
            with self.storage.writer(f"{split}/{CAPTIONS_FILE}") as append:
                for key, claim in ledger.claims.items():
                    if (
                        claim.split == split
                        and ledger.is_done(key)
                        and (file := self.hidden.stat(_captions_key(key)))
                    ):
                        append(self.hidden.read(file.key))
        self.storage.write(filenames.METADATA, encode_json(metadata))
        return ledger

    def _keep_captions(self, manifest: pa.Table) -> None:
        """Store each shard's lines of metadata.jsonl, for `describe` to join once it is done."""
        manifest = manifest.filter(pc.field("name") != "")
        for (shard,), rows in row_ranges(manifest, "shard").items():
            [lines] = caption_files(manifest.slice(*rows)).values()
            self.hidden.write(_captions_key(self._identities[shard]), lines)

    def clear_staging(self) -> None:
        self.hidden.delete_folder(filenames.RECEIPTS)
        self.hidden.delete_folder(filenames.VERSIONS)
        self.storage.delete_folder(filenames.TEMPORARY)

    def _update(self, change: Callable[[Ledger], Ledger]) -> Ledger:
        self.log.amend(lambda ledger: change(ledger or Ledger()))
        return self.ledger()


def _captions_key(identity: str) -> str:
    return f"captions/{digest(identity)}.jsonl"
