"""A location's own profile, endpoint or anonymous access, at every front door."""

import os
import pickle

import pyarrow as pa
import pytest

import shardmill
from shardmill import ShardmillError, SourceError, StorageError, UsageError, loaders, publish
from shardmill.storage.locations import key_inside, open_storage
from shardmill.store.versions import split_ref
from tests.support import servers
from tests.support.commands import cli
from tests.support.logs import write_logs
from tests.support.proxy import by_obstore, proxy_to, signer
from tests.support.sources import picture, train_name, write_criteo, write_images

KEYS = {
    "aws_access_key_id": "id-of-the-profile",
    "aws_secret_access_key": "secret-of-the-profile",
    "aws_session_token": "token-of-the-profile",
}


@pytest.mark.parametrize(
    "location",
    [
        "s3://bucket/data@7?profile=raw&endpoint=http://127.0.0.1:9000",
        "s3://bucket/data/?endpoint=http://127.0.0.1:9000/&profile=raw@7",
        "S3://bucket/data?profile=raw&anonymous=false&endpoint=http%3A%2F%2F127.0.0.1:9000@7",
    ],
)
def test_a_version_comes_before_or_after_the_settings(location):
    dataset, ref = split_ref(location)
    storage = pickle.loads(pickle.dumps(open_storage(dataset)))
    assert (storage.root, storage.url("a"), ref) == ("s3://bucket/data", "s3://bucket/data/a", "7")
    assert storage.location == "s3://bucket/data?profile=raw&endpoint=http://127.0.0.1:9000"


@pytest.mark.parametrize(
    "path",
    ["day_?", "day=0?/hour=1", "da?=2026/*", "my?region", "a.jpg?width=3&file=b.jpg", "a?b@7"],
)
def test_a_question_mark_in_a_name_or_a_pattern_keeps_its_meaning(path):
    for settings in ("", "?profile=me%40work"):
        storage = open_storage(f"s3://bucket/{path}{settings}")
        assert (storage.root, storage.location) == (url := f"s3://bucket/{path}", url + settings)
    assert open_storage(f"/{path}?profile=a").root == f"/{path}?profile=a"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("profle=raw", "'profle' is not a setting .* Did you mean 'profile'"),
        ("endpoint_url=http://127.0.0.1", "Did you mean 'endpoint'"),
        ("anon=true", "Did you mean 'anonymous'"),
        ("region=a&colour=red", "'colour' is not a setting .* Use: profile, endpoint"),
        ("anonymous", "as anonymous=VALUE"),
        ("anonymous=maybe", "anonymous=true or"),
        ("anonymous=true&profile=raw", "only one"),
        ("profile=a&profile=b", "Give profile once"),
        ("profile=a?region=b", "Join its settings with &"),
        ("profile=raw/train", "whole path before"),
        ("storage_class=glacier", "cannot be read back"),
        ("endpoint=127.0.0.1:9000", "must be like https://host:9000"),
        ("endpoint=http://me:hunter2@127.0.0.1:9000", "no user or password"),
        ("endpoint=http://me:hunter2@127.0.0.1", "no user or password"),
        ("endpoint=http://hunter2@127.0.0.1", "no user or password"),
        ("profile=raw&hunter2", "is not a setting"),
        ("aws_secret_access_key=a/hunter2", "may hold a secret"),
        ("profile=raw&X-Amz-Signature=hunter2", "may hold a secret"),
    ],
)
def test_a_wrong_setting_is_refused_and_no_value_is_repeated(settings, message):
    with pytest.raises(UsageError, match=message) as caught:
        open_storage(f"s3://bucket/data?{settings}")
    assert "hunter2" not in str(caught.value)


def test_an_unheard_of_setting_is_named_and_makes_no_folder(s3, disk):
    write_criteo(disk)
    for call in (
        lambda: publish(disk, s3 / "data?colour=red"),
        lambda: publish(s3 / "raw?colour=red", s3 / "data"),
        lambda: loaders.open_dataset(s3 / "data?colour=red"),
    ):
        with pytest.raises(ShardmillError, match="'colour' is not a setting"):
            call()
    assert s3.names() == []


@pytest.fixture
def other(moto_server, moto, proxy, tmp_path, monkeypatch):
    """A second server, which takes only the profile's key. The AWS variables lead to `proxy`."""
    with proxy_to(moto_server.endpoint) as server:
        server.rule = lambda _, headers: (
            None if signer(headers) == (KEYS["aws_access_key_id"], "eu-west-3") else (403, "Denied")
        )
        settings = KEYS | {"endpoint_url": server.endpoint, "region": "eu-west-3"}
        lines = ["[profile theirs]", *(f"{name} = {value}" for name, value in settings.items())]
        (tmp_path / "aws").write_text("\n".join(lines))
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws"))
        server.at = lambda path: f"{moto}/{path}?profile=theirs"
        yield server


def test_one_name_on_two_servers_is_two_places(s3, moto, other):
    write_criteo(moto / "data")
    result = publish(other.at("data"), moto / "data")
    assert (result.version, (s3.at(moto) / "data/_log").names()) == (1, ["00000001.json"])
    assert (moto / "data/_log").names() == []


def test_two_ways_to_one_server_are_one_place(s3, s3_server):
    spelled_out = open_storage(f"{s3}/a/b?endpoint={s3_server.endpoint}/")
    assert key_inside(open_storage(s3), spelled_out) == "a/b"


def test_the_way_to_a_place_makes_no_new_version_and_is_not_stored(s3, s3_server):
    write_criteo(s3 / "raw")
    way = f"?endpoint={s3_server.endpoint}&region=eu-west-3"
    first = publish(s3 / "raw" + way, s3 / "data" + way)
    again = publish(s3 / "raw", s3 / "data")
    assert (again.changed, again.path, again.report) == (False, first.path, first.report)
    assert "eu-west-3" not in str((first, (s3 / "data").contents()))


def test_every_command_reaches_images_through_the_locations_profile(moto, other, proxy, disk):
    write_images(moto / "raw/day=1")
    (moto / "raw/_SUCCESS").write(b"")
    data = other.at("data")
    for command in (
        ("publish", other.at("raw/day=1"), data),
        ("publish", other.at(f"raw/day=1/{train_name(0)}"), other.at("one")),
        ("publish", other.at("raw/day=?/*.parquet"), other.at("pattern"), "--dry-run"),
        ("convert", "--parquet_dir", other.at("raw/day=1"), "--output_dir", other.at("tree")),
        ("report", other.at("tree"), "--save", other.at("reports/")),
        *((name, data) for name in ("versions", "show", "path", "files", "verify", "report")),
        ("tag", f"{data}@1", "good"),
        ("rollback", other.at("data@good")),
        ("diff", other.at("data@1"), data),
        ("export", data, other.at("export")),
        ("vacuum", data, "--keep", 1),
    ):
        ran = cli(*command)
        assert ran.code == 0, (command, ran.err)
    assert (moto / "reports").names() == ["report.html"]
    assert (proxy.requests, other.refused) == ([], [])


def test_a_delta_tables_log_is_read_through_the_profile(moto, other, proxy, disk):
    from deltalake import write_deltalake

    for seeds in ([0, 1, 2], [3, 4]):
        rows = pa.table({"image": [*map(picture, seeds)], "label": [n % 2 for n in seeds]})
        write_deltalake(str(disk / "table"), rows, mode="overwrite")
    moto.copy_from(disk / "table")
    result = publish(f"{moto}?profile=theirs", disk / "data", dry_run=True)
    assert (result.rows, proxy.requests) == ({"train": 2}, [])


def test_every_reader_reaches_its_files_through_the_locations_profile(moto, other, proxy):
    write_logs(moto / "raw/2026-01-01")
    days = ("2026-01-01", "2026-01-01")
    result = shardmill.backfill(other.at("raw/{date}"), other.at("data"), *days, min_count=1)
    frozen = {"vocabulary": other.at("data@1"), "partition": "a"}
    assert publish(other.at("raw/2026-01-01"), other.at("frozen"), **frozen).rows == result.rows
    for data, rows in (
        (loaders.open_dataset(other.at("data@1")), 40),
        (loaders.open_tfrecords(other.at("data/shards/*/*.tfrecord")), 40 + 20),  # Both splits.
    ):
        batches = loaders.Loader(pickle.loads(pickle.dumps(data)), 1, processes=1, collate_fn=len)
        assert sum(batches) == rows
    loaders.open_encoder(other.at("data")).save(other.at("encoder"))
    loaders.open_encoder(other.at("encoder"))

    (moto / "photos/class_000/1.jpg").write(picture(1))
    (moto / "photos/pairs.csv").write(b"image_path,txt\nclass_000/1.jpg,a cat\n")
    for paths in (
        loaders.ImageFolderDataSource(other.at("photos")),
        loaders.CLIPDataSource(other.at("photos/pairs.csv")),
    ):
        assert loaders.OpenCVLoadImageMap().map(paths[0])[0].shape == (16, 24, 3)
    assert (proxy.requests, other.refused) == ([], [])
    assert "theirs" not in str(moto.contents())


def test_anonymous_requests_of_both_clients_are_unsigned(moto, moto_server, proxy):
    for name, acl in (("open", "public-read"), ("closed", "private")):
        moto.fs.pipe_file(str(moto / name), b"data", ACL=acl)
    with proxy_to(moto_server.endpoint) as public:
        seen = set()
        public.rule = lambda _, headers: seen.add((by_obstore(headers), signer(headers)))
        storage = open_storage(f"{moto}?anonymous=true&endpoint={public.endpoint}")
        assert {storage.read("open") for _ in range(40)} == {b"data"}
        with pytest.raises(StorageError, match=r"access denied .* leave out anonymous=true"):
            storage.read("closed")
    assert (seen, proxy.requests) == ({(False, None), (True, None)}, [])


def test_errors_name_the_profile_and_none_of_its_keys(other):
    with pytest.raises(StorageError, match=r"profile \(absent\) could not be found"):
        open_storage("s3://bucket?profile=absent").read("file")
    storage = open_storage(other.at("data"))
    other.rule = lambda *_: (403, "AccessDenied")
    with pytest.raises(StorageError, match="the keys of the profile 'theirs'"):
        storage.read("file")
    other.rule = lambda *_: (400, " ".join(KEYS.values()))
    with pytest.raises(StorageError, match=r"answered \*\*\* \*\*\* \*\*\* "):
        storage.read("file")


def test_a_source_that_is_absent_is_named_without_its_settings(other, moto, disk):
    with pytest.raises(SourceError, match=f"{moto}/absent does not exist"):
        publish(other.at("absent"), disk)


@pytest.mark.slow
def test_a_configs_settings_reach_a_flow_and_its_dask_worker_and_its_keys_do_not(
    server, flows, moto, other, proxy, disk, tmp_path_factory
):
    from shardmill.flows.config import load_config

    write_criteo(moto / "raw/2026-01-01")
    text = f"datasets:\n  a:\n    source: {other.at('raw/{date}')}\n"
    text += f"    destination: {other.at('data')}\n"
    config = load_config((disk / "serve.yaml").write(text.encode())).datasets["a"]
    with servers.dask_cluster(tmp_path_factory.mktemp("dask"), [dict(os.environ)]) as (dask, _):
        days = ("2026-01-01", "2026-01-01")
        result = shardmill.backfill(config.source, config.destination, *days, dask=dask)
    assert (result.version, proxy.requests, other.refused) == (1, [], [])
    run = server.newest_run()
    assert run["parameters"]["dataset"] == other.at("data")
    [report] = server.reports(run)
    # A signed link names the key's id and its token, which are of no use without its secret.
    assert KEYS["aws_secret_access_key"] not in report["data"]
    assert "report.html?profile=theirs" in report["description"]
    shown = server.logs(run), server.artifacts(run), server.events_since(run)
    seen = str((run, shown, moto.contents()))
    assert [key for key in KEYS.values() if key in seen] == []
