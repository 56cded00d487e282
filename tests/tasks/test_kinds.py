"""Choosing a source's reader, and what it takes to add one."""

from dataclasses import dataclass

import numpy as np
import pytest

from shardmill import SourceError, publish
from shardmill.store.schema import Column, Schema
from shardmill.tasks.clicks.kind import Clicks
from shardmill.tasks.clicks.readers.base import ClickReader, ClickShard, click_batch
from shardmill.tasks.clicks.rules import Rules
from shardmill.tasks.kinds import KINDS
from shardmill.tasks.model.reader import Claim, one_shard_per_file
from tests.support.commands import cli
from tests.support.logs import read_rows, write_logs
from tests.support.readers import open_source
from tests.support.reading import metadata
from tests.support.sources import write_criteo, write_images, write_pictures


def test_a_source_that_no_reader_takes_is_described_beside_the_forms_that_are_read(source):
    for name in ("a.wav", "b.wav", "speakers.xml"):
        (source / name).write(b"RIFF")
    with pytest.raises(
        SourceError, match=r"3 files \(\.wav: 2, \.xml: 1\), such as a\.wav"
    ) as error:
        open_source(source)
    forms = str(error.value).splitlines()[2:]
    assert len(forms) == sum(len(kind.readers) for kind in KINDS.values())
    assert all(any(word in form for form in forms) for word in ("cat/1.jpg", "I1", ".npy", "CSV"))


def test_two_kinds_in_one_source_need_a_choice(source):
    write_images(source), write_criteo(source / "clicks")
    with pytest.raises(SourceError, match="Choose with `kind='images'` or `kind='criteo'`"):
        open_source(source)
    assert [s.name for s in open_source(source, kind="criteo").shards] == [
        "clicks/test",
        "clicks/train",
    ]


def test_pictures_beside_other_data_are_not_taken_for_class_folders(source):
    write_logs(source), write_pictures(source, "plots/a.png", "logos/b.png")
    assert [shard.name for shard in open_source(source).shards] == ["test.txt", "train.txt"]


@dataclass
class Seeded(ClickShard):
    """A format with a schema of its own: the file's name is the seed of its rows."""

    source_file: tuple = ()
    schema: Schema = None
    rules: Rules = None

    def ranges(self):
        return [(0, 300)]

    def batches(self, start, stop):
        yield click_batch(*seeded_rows(self.source_file[1].key, self.schema))

    def reads(self, start, stop):
        return 0, 0


def seeded_rows(name, schema):
    random = np.random.default_rng(list(name.encode()))
    dense = random.integers(0, 99, (300, schema.width("dense")))
    return (
        random.integers(0, 2, 300),
        dense,
        random.integers(0, 50, (300, schema.width("categorical"))) * 7,
    )


@dataclass
class SeededReader(ClickReader):
    schema: Schema
    name = description = "seeds"

    def claim(self, listing, options):
        return Claim([key for key in listing.files if key.endswith(".seed")])

    def shards(self, listing, keys, options, sizes):
        rules = Rules.for_raw_rows(self.schema, options)
        return one_shard_per_file(
            listing, keys, lambda file: Seeded((listing.storage, file), self.schema, rules)
        )


@pytest.mark.parametrize(("dense", "categorical"), [(40, 3), (0, 30), (2, 0)])
def test_a_new_reader_with_other_columns_needs_nothing_but_itself(disk, inject, dense, categorical):
    roles = ["label", *["dense"] * dense, *["categorical"] * categorical]
    schema = Schema(columns=[Column(name=f"x{at}", role=role) for at, role in enumerate(roles)])
    inject(kinds=[Clicks([SeededReader(schema)])])
    for day in "abc":
        result = publish((disk / f"{day}.seed").write(day.encode()), disk / "data", partition=day)
    assert (result.warnings, metadata(disk, result)["vocab_sizes"]) == ((), [50] * categorical)
    assert cli("drop", disk / "data", "a", "b").code == cli("verify", disk / "data").code == 0
    labels, counts, keys = seeded_rows("c.seed", schema)
    found = read_rows(disk / "data")
    np.testing.assert_array_equal(found["label"], labels)
    np.testing.assert_allclose(found["dense"], np.log(counts + 4.0), rtol=2e-7)
    assert [
        len(set(zip(a, b, strict=True))) for a, b in zip(found["ids"].T, keys.T, strict=True)
    ] == [len({*column}) for column in keys.T]
    assert found["ids"].shape == keys.shape
    stored = (disk.at(result.path) / "build.json").json()["columns"]
    assert [column["role"] for column in stored] == roles
