"""An upgrade changes nothing by itself: a release's datasets stay current, and are reused."""

import json

import pytest

import shardmill
from tests.stored.describe import RELEASES, data_files, recorded
from tests.support import sources
from tests.support.commands import cli
from tests.support.places import Place

every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
every_publish = pytest.mark.parametrize(
    ("release", "name", "publish"),
    [
        pytest.param(release, name, publish, id=f"{release.name}-{name}")
        for release, publishes in recorded("publishes.json")
        for name, publish in publishes.items()
    ],
)


@pytest.fixture(autouse=True)
def _copied(release, name, source, data):
    source.copy_from(release / "sources" / name)
    data.copy_from(release / "datasets" / name)


def stored_files(dataset):
    files = dataset.contents()
    return {name: files[name] for name in files if not ("_work/" in name or name.endswith("/lock"))}


def flags(options, folder):
    spelled = options | {
        "suite": [(folder / "suite.json").write_json(suite) for suite in options.get("suite", ())],
        "split": [f"{old}={new}" for old, new in options.get("split", {}).items()],
    }
    for name, value in spelled.items():
        flag = "--" + name.replace("_", "-")
        for each in value if isinstance(value, list) else [value]:
            yield from [flag] if each is True else [flag, each]


def narrowed(found, stored):
    """`found` without the keys that `stored` lacks, since later code may add keys and columns."""
    if isinstance(found, dict) and isinstance(stored, dict):
        return {key: narrowed(found[key], stored[key]) for key in stored if key in found}
    if isinstance(found, list) and isinstance(stored, list) and len(found) == len(stored):
        return [narrowed(*pair) for pair in zip(found, stored, strict=True)]
    return found


def documents(folder):
    """What a version's folder says about its data, without what depends on the build's id."""
    names = folder.names()
    found = {name: (folder / name).rows() for name in names if name.endswith(".parquet")}
    found |= folder.contents(".jsonl") | {"metadata": (folder / "metadata.json").json()}
    for row in found["manifest.parquet"]:
        del row["path"]
    build = (folder / "build.json").json()
    for partition in build["partitions"]:
        del partition["source"]
    found["checks"] = {
        f"{result['name']} {result['success']}": True
        for result in (folder / "quality.json").json()["results"]
    }
    return found | {key: build[key] for key in build.keys() - {"sha256", "libraries"}}


@every_publish
def test_the_same_source_and_options_write_nothing(disk, source, data, publish):
    before = stored_files(data)
    result = shardmill.publish(source, data, **publish["options"])
    assert (result.version, result.changed, result.converted) == (1, False, 0)
    ran = cli("publish", source, data, *flags(publish["options"], disk), "--json")
    assert (ran.code, json.loads(ran.out)["changed"]) == (0, False)
    assert stored_files(data) == before  # A gate that ran again would have left a report.


@every_publish
def test_an_added_shard_reuses_the_others_and_gives_the_releases_files(
    release, name, source, data, publish
):
    added = publish["added"]
    source.copy_from(release / "added" / name)
    result = shardmill.publish(source, data, **added["options"])
    assert (result.version, result.converted, result.reused) == (2, 1, 2)
    assert list(data_files(data, result).items()) == list(added["files"].items())
    # The release can still read it.
    assert {
        json.loads(text).get("format_version", 1) for text in data.contents(".json").values()
    } == {1}


@every_publish
def test_a_rebuild_gives_the_same_files_rows_and_digests(source, data, name, publish):
    first = shardmill.publish(source, data, **publish["options"])
    files, stored = data_files(data, first), documents(Place(first.path))
    if name in ("binaries", "records"):  # They have no days, in which the release found "no gap".
        del stored["checks"]["no_missing_days True"]
    if name == "text-labels":  # The release compared no number with the range.
        del stored["checks"]["labels_in_range True"]
    result = shardmill.publish(source, data, **publish["options"], rebuild=True)
    assert (result.version, result.converted) == (2, 2)
    assert data_files(data, result) == files
    assert narrowed(documents(Place(result.path)), stored) == stored


@every_release
@pytest.mark.parametrize("name", ["rolled-back-images", "rolled-back-log"])
def test_a_rollback_still_holds(source, data):
    before = stored_files(data)
    result = shardmill.backfill(source / "{date}", data, "2026-01-01", "2026-01-02")
    assert (result.version, result.changed) == (3, False)
    assert (result.current, result.held) == (("2026-01-01",), ("2026-01-02",))
    result = shardmill.publish(source / "2026-01-02", data, partition="2026-01-02")
    assert (result.version, result.changed, result.held) == (3, False, ("2026-01-02",))
    assert stored_files(data) == before


@every_release
@pytest.mark.parametrize("name", ["converted"])
def test_convert_adds_only_the_shards_that_its_tree_lacks(source, data):
    before = stored_files(data)
    result = shardmill.convert_parquet_to_imagenet_folder(source, data, 0, 1)
    assert (result.converted, result.reused, stored_files(data)) == (0, 3, before)

    result = shardmill.convert_parquet_to_imagenet_folder(source, data)
    assert (result.converted, result.rows) == (1, {"train": 9, "test": 3})
    train = [row for number in range(3) for row in sources.image_rows(number, 3)]
    expected = sources.expected_tree({"train": train, "test": sources.image_rows(9, 3)})
    assert data.contents(".jpg") == expected
