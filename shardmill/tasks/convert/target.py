"""The tree that `convert` adds to."""

import fcntl
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from shardmill._errors import DatasetError
from shardmill._threads import ordered_map
from shardmill._words import some
from shardmill.storage.base import Storage
from shardmill.storage.locations import open_storage
from shardmill.storage.retries import with_retries
from shardmill.store import filenames
from shardmill.store.log import CommitLog
from shardmill.store.records import encode_json
from shardmill.tasks.convert.ledger import Ledger
from shardmill.tasks.convert.selection import stable_name
from shardmill.tasks.images import tree
from shardmill.tasks.model.kind import Output, Plan
from shardmill.tasks.model.progress import Progress
from shardmill.tasks.pipeline.snapshot import Intake
from shardmill.tasks.sources.listing import SourceShard


class Tree:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.hidden = open_storage(storage.url(filenames.CONVERT))
        self.log = CommitLog(self.hidden, Ledger)
        self._identities: dict[str, str] = {}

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
                "to the tree could overwrite or repeat images. Use a new --output_dir."
            )

    def missing(
        self, intake: Intake, *, test_was_named: bool
    ) -> tuple[list[SourceShard], list[str]]:
        """The shards to add, and a warning if some are left out to keep the splits as they are."""
        ledger = self.log.head()[1] or Ledger()
        self._check_images_remain(ledger)
        neighbours = {*map(stable_name, intake.source.files)}
        self._identities = {s.name: ledger.identity(s.name, neighbours) for s in intake.shards}
        claims = {name: ledger.claims.get(key) for name, key in self._identities.items()}
        has_other_test = any(claim.split == "test" for claim in ledger.claims.values()) and not any(
            claims[shard.name] for shard in intake.shards if shard.split == "test"
        )

        wanted, left_out = [], []
        for shard in intake.shards:
            key, url, claim = (
                self._identities[shard.name],
                intake.source.url(shard.name),
                claims[shard.name],
            )
            ledger.check_same(key, intake.identity(shard), url)
            if claim and (claim.split, shard.split) == ("train", "test"):
                raise DatasetError(f"{url} is already in train/. Give --val_file another shard.")
            held_out = claim and claim.split != shard.split
            if held_out or (shard.split == "test" and has_other_test and not test_was_named):
                left_out.append(shard.name)
            elif not ledger.is_done(key):
                wanted.append(shard)
        warning = f"Left out {some(left_out)}: an earlier --val_file chose what is in test/."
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

    def add(self, intake: Intake, plan: Plan, output: Output, progress: Progress) -> None:
        labels = {name: survey.labels for name, survey in intake.survey.details.items()}

        def claim(ledger: Ledger) -> Ledger:
            declared = intake.survey.facts["class_names"]
            ledger = ledger.with_classes(
                declared, output.metadata["num_classes"], self.storage.root
            )
            for shard in intake.shards:
                fingerprint, rows = (
                    intake.identity(shard),
                    Counter(labels[shard.name].tolist()),
                )
                ledger = ledger.claiming(
                    self._identities[shard.name], shard.name, shard.split, fingerprint, rows
                )
            return ledger

        ledger = self._update(claim)
        numbers = {
            shard.name: tree.number_rows(labels[shard.name], Counter(first))
            for shard in intake.shards
            if (first := ledger.claims[self._identities[shard.name]].first_numbers) is not None
        }

        def place(file: tuple[str, str, int, int, str]) -> tuple[str, int]:
            split, shard, row, label, path = file
            if shard in numbers:
                number, extension = int(numbers[shard][row]), path.rpartition(".")[2]
                name = tree.Names(ledger.num_classes).of(split, label, number, extension)
                with_retries(partial(self.storage.copy, f"{filenames.CONVERT}/{path}", name))
            return shard, label

        progress.stage("Adding to the tree", len(output.manifest), "rows")
        columns = output.manifest.select(["split", "shard", "row", "label", "path"]).to_pydict()
        images: dict[str, Counter[int]] = defaultdict(Counter)
        files = zip(*columns.values(), strict=True)
        for shard_name, label in ordered_map(place, files, self.storage.concurrency):
            images[shard_name][label] += 1
            progress.advance(1)
        self.storage.sync()

        def finish(ledger: Ledger) -> Ledger:
            for shard in intake.shards:
                ledger = ledger.finishing(self._identities[shard.name], images[shard.name])
            return ledger

        self._update(finish)

    def describe(self) -> Ledger:
        """Write metadata.json and the empty class folders from the ledger."""
        ledger = self.log.head()[1] or Ledger()
        metadata = ledger.metadata()
        self.storage.make_folders(tree.empty_folders(metadata["class_counts"], ledger.num_classes))
        self.storage.write(filenames.METADATA, encode_json(metadata))
        return ledger

    def clear_staging(self) -> None:
        self.hidden.delete_folder(filenames.RECEIPTS)
        self.hidden.delete_folder(filenames.VERSIONS)
        self.storage.delete_folder(filenames.TEMPORARY)

    def _update(self, change: Callable[[Ledger], Ledger]) -> Ledger:
        self.log.amend(lambda ledger: change(ledger or Ledger()))
        return self.log.head()[1] or Ledger()
