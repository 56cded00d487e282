"""The index of a large version, which a host builds once and its processes share."""

import hashlib
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from shardmill import DatasetError, publish
from shardmill.loaders import Loader, open_dataset
from shardmill.loaders.cache import tables
from shardmill.loaders.datasets.published import image_index
from shardmill.store import streaming
from tests.support.datasets import plain
from tests.support.sources import table, write_images

STORED = Path(__file__).parents[2] / "stored/release-0.1.0/datasets"


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    """Every version counts as large, and is read in many pieces."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(image_index, "LEAST_SHARED_ROWS", 1)
    monkeypatch.setattr(streaming, "_MANIFEST_BATCH_ROWS", 5)
    monkeypatch.setattr(streaming, "_CARRIED_BATCH_ROWS", 3)
    return tmp_path / "cache/shardmill/tables"


def everything(data):
    return plain(list(Loader(data, 4))), [*map(data.origin, range(len(data)))], data.fingerprint


@pytest.mark.parametrize("layout", ["tree", "shared"])
def test_the_index_gives_the_manifests_rows_and_their_fingerprint(place, layout, monkeypatch):
    monkeypatch.setattr(image_index, "HASHED_AT_ONCE", 7)
    write_images(place / "source")
    result = publish(place / "source", place / "data", layout=layout)
    for split in ("train", "test"):
        manifest = (place.at(result.path) / "manifest.parquet").rows()
        rows = [row for row in manifest if row["split"] == split]
        data = open_dataset(place / "data", split)
        assert [label for _, label in data] == [row["label"] for row in rows]
        assert [data.origin(at)[1:] for at in range(len(rows))] == [
            (row["shard"], row["row"], place / "data" / row["path"]) for row in rows
        ]
        pieces = [rows[at : at + 7] for at in range(0, len(rows), 7)]
        text = "".join(repr([row[key] for row in p]) for key in ("sha256", "label") for p in pieces)
        assert data.fingerprint == hashlib.sha256(text.encode()).hexdigest()[:24]


def test_any_path_survives_as_a_template_and_a_number():
    sha256 = "0123456789ab" + "f" * 52
    paths = ["a/{0}.j}g", "a.b/c", "7", "é/000.png", "a/12345678901234.jpg", "1-0123456789ab.webp"]
    templates, which, numbers = image_index._templates(paths, [sha256] * len(paths))
    pairs = zip(which.to_pylist(), numbers.to_pylist(), strict=True)
    assert [templates[at].format(number, sha256) for at, number in pairs] == paths


def test_each_split_gets_its_own_rows_of_the_columns(disk):
    for seed, split in enumerate(("train", "test")):
        (disk / f"source/{split}.parquet").write(table(seed, 7, n=range(10 * seed, 10 * seed + 7)))
    publish(disk / "source", disk / "data", columns="n", id_column="n")
    for first, split in ((0, "train"), (10, "test")):
        samples = list(open_dataset(disk / "data", split, columns=["id", "n"]))
        assert [(s["id"], s["n"]) for s in samples] == [
            (str(n), n) for n in range(first, first + 7)
        ]


def test_images_of_the_first_release_have_ids_too():
    data = open_dataset(STORED / "resized", columns=["id", "source_width"])
    stored = Path(data.origin(1).path).read_bytes()
    assert data[1]["id"] == hashlib.sha256(stored).hexdigest()[:24]
    assert data[1]["source_width"] is None


def test_ranks_that_open_together_build_the_index_once(published, monkeypatch, cache):
    location, built, write = published("images").location, [], tables._write
    monkeypatch.setattr(tables, "_write", lambda *given: built.append(write(*given)))
    with ThreadPoolExecutor(4) as pool:
        assert len({data.fingerprint for data in pool.map(open_dataset, [location] * 4)}) == 1
    assert len(built) == len([*cache.glob("*.arrows")]) == 1


def test_a_spawned_worker_maps_the_index_instead_of_getting_a_copy(published):
    data = open_dataset(published("images").location, columns="id")
    assert data[0]["id"].encode() not in pickle.dumps(data)
    assert bytes.fromhex(data[0]["id"]) not in pickle.dumps(data)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert plain(pool.apply(data.__getitem__, [17])) == plain(data[17])


@pytest.mark.parametrize("damage", [lambda b: b[:-99] + b"x" + b[-98:], lambda b: b[:50], bytes])
def test_a_damaged_or_deleted_index_is_built_again(published, cache, damage):
    location = published("images").location
    expected = everything(data := open_dataset(location))
    [entry] = cache.glob("*.arrows")
    sound = entry.read_bytes()
    entry.unlink()
    if damage is not bytes:
        entry.write_bytes(damage(sound))
    assert everything(open_dataset(location)) == everything(data) == expected
    assert entry.read_bytes() == sound


def test_without_a_writable_cache_each_process_holds_its_own_index(
    published, monkeypatch, tmp_path, caplog
):
    expected = everything(open_dataset(location := published("images").location))
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert everything(pickle.loads(pickle.dumps(open_dataset(location)))) == expected
    assert caplog.text.count("set XDG_CACHE_HOME") == 1


def test_a_full_cache_loses_the_index_that_was_opened_longest_ago(published, cache, monkeypatch):
    location = published("images", seeds=(0, 1)).location
    oldest = open_dataset(f"{location}@1")
    [entry] = cache.glob("*.arrows")
    os.utime(entry, (0, 0))
    open_dataset(f"{location}@2")
    monkeypatch.setattr(tables, "LIMIT", 2 * entry.stat().st_size + 100)
    open_dataset(location, "test")
    assert (entry.exists(), len([*cache.glob("*.arrows")])) == (False, 2)
    assert len(list(oldest)) == 18


def test_an_altered_manifest_is_refused_and_leaves_no_index(disk, cache):
    write_images(disk / "source")
    manifest = disk.at(publish(disk / "source", disk / "data").path) / "manifest.parquet"
    manifest.write(manifest.read().replace(b"train", b"trian"))
    with pytest.raises(DatasetError, match=r"manifest\.parquet was altered"):
        open_dataset(disk / "data")
    assert [path.name for path in cache.iterdir()] == ["lock"]


@pytest.mark.slow
def test_loading_images_and_columns_does_not_import_pandas(published):
    code = (
        "import sys; from shardmill.loaders import open_dataset\n"
        "data = open_dataset(sys.argv[1], columns=['id', 'width', 'label'])\n"
        "data[0], data.fingerprint; assert 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, published("images").location], check=True)
