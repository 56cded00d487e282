"""hf:// URLs, through the Hub's real client."""

import json
import os
import pickle

import pytest

import shardmill
from shardmill import ShardmillError, publish
from shardmill.storage.locations import open_storage
from tests.support.commands import cli, cli_process
from tests.support.hub import URL, running_hub
from tests.support.reading import images
from tests.support.sources import expected_tree, image_rows, shard, write_criteo

pytestmark = pytest.mark.slow

FIRST, SECOND = "data/train-a.parquet", "data/train-b.parquet"


@pytest.fixture
def hub(monkeypatch):
    from huggingface_hub import HfFileSystem, constants

    with running_hub() as hub:
        # The client reads these variables as it is imported.
        settings = {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_XET": True, "ENDPOINT": hub.endpoint}
        settings |= {"HF_HUB_DISABLE_TELEMETRY": True, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}
        downloads = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.endpoint)
        settings |= {"HUGGINGFACE_CO_URL_TEMPLATE": downloads}
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        HfFileSystem.clear_instance_cache()
        yield hub


def tree(*seeds):
    return expected_tree({"train": [row for seed in seeds for row in image_rows(seed)]})


def test_the_command_reads_the_hub_that_the_environment_names(hub, data):
    hub.commit({"README.md": b"Pets", FIRST: shard(image_rows(0))})
    env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    env |= {"HF_ENDPOINT": hub.endpoint, "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HOME": data + "-hf"}
    ran = cli_process("publish", URL, data, "--json", env=env)
    assert ran.code == 0, ran.err
    assert data.at(json.loads(ran.out)["path"]).contents(".jpg") == tree(0)


@pytest.mark.parametrize("path", ["", "@main/data", "/data/train-*"])
def test_a_run_keeps_to_one_commit_and_the_next_run_sees_the_new_one(hub, data, steps, path):
    hub.commit({FIRST: shard(image_rows(0))})
    changes = {FIRST: shard(image_rows(1)), SECOND: shard(image_rows(2))}
    steps.before("parts", lambda: hub.commit(changes))
    assert images(data, publish(URL + path, data)) == tree(0)
    assert images(data, publish(URL + path, data)) == tree(1, 2)
    hub.commit({"README.md": b"Pets"})
    assert not publish(URL + path, data).changed


def test_a_url_may_name_a_commit(hub, data):
    commit = hub.commit({FIRST: shard(image_rows(0))})
    hub.commit({FIRST: shard(image_rows(1))})
    assert images(data, publish(f"{URL}@{commit}/{FIRST}", data)) == tree(0)


def test_a_repository_that_was_missing_is_found_once_it_is_there(hub, data):
    with pytest.raises(ShardmillError, match=r"team/pets.* does not exist"):
        publish(URL, data)
    hub.commit({FIRST: shard(image_rows(0))})
    assert images(data, publish(URL, data)) == tree(0)


def test_a_worker_in_another_process_reads_the_same_commit(hub):
    hub.commit({"file": b"first"})
    assert (storage := open_storage(URL)).read("file") == b"first"
    hub.commit({"file": b"second"})
    assert pickle.loads(pickle.dumps(storage)).read("file") == b"first"


def test_a_run_that_waits_for_quiet_notices_a_commit_meanwhile(hub, data, monkeypatch):
    hub.commit({"2026-01-01/train-a.parquet": shard(image_rows(0))})
    more = {"2026-01-01/train-b.parquet": shard(image_rows(1))}
    monkeypatch.setattr("time.sleep", lambda seconds: seconds == 60 and hub.commit(more))
    with pytest.raises(ShardmillError, match="keep changing"):
        shardmill.backfill(URL + "/{date}", data, start="2026-01-01", end="2026-01-01", quiet="1m")


def test_a_single_writer_can_keep_a_dataset_on_the_hub(hub, source):
    hub.commit({"README.md": b"Pets"})
    for version in (1, 2):
        write_criteo(source, version)
        result = publish(source, f"{URL}/clicks")
        assert result.version == version
        assert "Only one run at a time" in str(result.warnings)
    assert cli("verify", f"{URL}/clicks").code == 0
