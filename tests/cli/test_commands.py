import json
import os
import pty
import subprocess

import pytest

from shardmill import publish
from tests.support.commands import COMMAND, cli, cli_process, python
from tests.support.reading import data_files, manifest
from tests.support.sources import (
    both_kinds,
    expected_tree,
    image_rows,
    shard,
    write_criteo,
    write_images,
)


def test_publish_prints_one_json_object_and_its_progress_apart(place):
    write_images(place / "source", others=["validation"])
    ran = cli("publish", place / "source", place / "data", "--json", "--split", "val=holdout")
    printed = json.loads(ran.out)
    assert printed.pop("report") == f"{printed['path']}/report.html"
    assert printed.pop("path").startswith(place / "data/versions/")
    assert printed.pop("seconds") > 0
    assert printed == {
        "version": 1,
        "changed": True,
        "rows": {"train": 18, "holdout": 3},
        "bytes": sum(map(len, (place / "data").contents(".jpg").values())),
        "split_files": {
            "train": [f"train-0000{number}-of-00003.parquet" for number in range(3)],
            "holdout": ["validation-00000-of-00001.parquet"],
        },
        "new_rows": {"train": 18, "holdout": 3},
        "partitions": [],
        "converted": 4,
        "reused": 0,
        "rejected": 0,
        "warnings": [],
        "held": [],
        "dropped": [],
        "too_old": [],
        "estimate": None,
    }
    assert "Converting: 21 of 21 rows\n" in ran.err
    assert "\x1b" not in ran.err


def test_the_summary_has_version_rows_bytes_time_and_warnings(disk):
    (disk / "source/train.parquet").write(shard(image_rows(0, 2)))
    ran = cli("publish", disk / "source", disk / "data")
    title, *lines = ran.out.splitlines()
    fields = dict(line.split(maxsplit=1) for line in lines)
    assert (title, fields["rows"], fields["warnings"]) == ("Published version 1", "train 2", "1")
    assert (fields["bytes"][-3:], fields["time"][-2:]) == (" kB", " s")
    assert "Warning: no_empty_class" in ran.err
    assert cli("publish", disk / "source", disk / "data").out.startswith("Nothing changed")


@pytest.mark.slow
def test_a_terminal_gets_progress_bars(disk):
    write_images(disk / "source")
    screen, terminal = pty.openpty()
    command = [*COMMAND, "publish", disk / "source", disk / "data", "--json"]
    environment = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as run:
        os.close(terminal)
        shown = b""
        try:
            while piece := os.read(screen, 4096):
                shown += piece
        except OSError:  # How Linux reports the end.
            pass
        os.close(screen)
        assert json.load(run.stdout)["version"] == 1
    assert "━" in shown.decode()
    assert "21 of 21 rows" in shown.decode()


def test_versions_show_path_and_files_describe_each_version(place):
    results = []
    for day in (1, 2):
        rows = write_images(place / "source", day)
        results.append(publish(place / "source", place / "data", partition=f"day_{day}"))

    listed = json.loads(cli("versions", place / "data", "--json").out)
    assert [(v["version"], v["partition"], v["rows"]["train"], v["path"]) for v in listed] == [
        (1, "day_1", 18, results[0].path),
        (2, "day_2", 36, results[1].path),
    ]
    assert "train 36, test 6" in cli("versions", place / "data").out.splitlines()[2]
    for ref, result in (("@1", results[0]), ("@latest", results[1]), ("/", results[1])):
        assert cli("path", place / f"data{ref}").out == result.path + "\n"
    shown = cli("show", place / "data@1").out
    assert all(text in shown for text in ("Version 1", "train 18", "cat, dog, fox", "day_1"))
    assert json.loads(cli("show", place / "data", "--json").out)["metadata"]["num_classes"] == 3

    assert len(cli("files", place / "data").out.splitlines()) == 42
    test_files = cli("files", place / "data", "--split", "test").out.splitlines()
    assert [place.at(url).read() for url in test_files[3:]] == [data for data, _ in rows["test"]]


def test_an_at_sign_in_an_earlier_segment_is_not_a_ref(disk):
    write_criteo(disk / "source")
    result = publish(disk / "source", disk / "me@lab/data")
    assert cli("path", disk / "me@lab/data").out == result.path + "\n"


@both_kinds
def test_verify_names_each_missing_altered_and_extra_file(place, write, small_parts):
    write(place / "source", **({"train": 4000} if write is write_criteo else {}))
    data = place / "data"
    result = publish(place / "source", data)
    assert cli("verify", data).code == 0

    gone, flipped, cut = (data / row["path"] for row in manifest(data, result)[:3])
    gone.remove()
    flipped.write(flipped.read()[:-1] + bytes([flipped.read()[-1] ^ 1]))
    cut.write(cut.read()[:-1])
    extra = data.at(f"{cut}.bak").write(b"stray")
    document = (data.at(result.path) / "metadata.json").write(b"{}")
    ran = cli("verify", data)
    assert ran.code == 1
    assert sorted(ran.out.splitlines()) == sorted(
        [
            f"missing: {gone}",
            f"extra: {extra}",
            *(f"altered: {f}" for f in (flipped, cut, document)),
        ]
    )


@pytest.mark.parametrize("name", ["build.json", "manifest.parquet"])
def test_verify_names_a_damaged_record_of_the_version(disk, name):
    write_criteo(disk / "source")
    file = disk.at(publish(disk / "source", disk / "data").path) / name
    file.write(b"junk")
    assert cli("verify", disk / "data")[:2] == (1, f"altered: {file}\n")
    file.remove()
    assert cli("verify", disk / "data")[:2] == (1, f"missing: {file}\n")


def test_verify_names_a_missing_or_extra_empty_folder(disk):
    (disk / "source/train.parquet").write(shard(image_rows(0, 2)))
    folder = f"{publish(disk / 'source', disk / 'data').path}/train/class_002"
    os.rmdir(folder)
    assert cli("verify", disk / "data")[:2] == (1, f"missing: {folder}\n")
    os.mkdir(f"{folder}b")
    assert cli("verify", disk / "data").out == f"missing: {folder}\nextra: {folder}b\n"


def test_the_plan_says_what_a_new_version_on_s3_will_copy(s3):
    for day in (1, 2):
        write_images(s3 / "source", day)
        ran = cli("publish", s3 / "source", s3 / "data", "--partition", day)
        assert ("21 files will be copied" in ran.err) == (day == 2)


def test_export_makes_a_plain_tree_with_its_empty_classes(place, disk):
    (place / "source/train.parquet").write(shard(rows := image_rows(0, 2)))
    result = publish(place / "source", place / "data")
    assert cli("export", place / "data", disk / "out").code == 0
    described = {"metadata.json": (place.at(result.path) / "metadata.json").read()}
    assert (disk / "out").contents() == expected_tree({"train": rows}) | described
    assert sorted(os.listdir(disk / "out")) == ["metadata.json", "train"]
    assert sorted(os.listdir(disk / "out/train")) == ["class_000", "class_001", "class_002"]


def test_export_continues_but_never_mixes_or_copies_damage(disk, place, small_parts):
    data, out = disk / "data", place / "out"
    for seed in (1, 2):
        write_criteo(disk / "source", seed, train=3000)
        result = publish(disk / "source", data)
    assert cli("export", data, out).code == 0
    (out / "train/part-00001.tfrecord").remove()
    assert cli("export", data, out).code == 0
    assert out.contents(".tfrecord") == data_files(data, result)

    before = out.contents()
    assert "never overwrites" in cli("export", f"{data}@1", out).err
    assert out.contents() == before

    part = manifest(data, result)[0]
    (data / part["path"]).write(bytes(part["size"]))
    ran = cli("export", data, place / "second")
    assert (ran.code, "was altered" in ran.err) == (1, True)
    assert not {part["name"], "metadata.json"} & set((place / "second").names())


def test_text_from_the_data_cannot_steer_the_terminal(disk):
    (disk / "source/train.parquet").write(shard(image_rows(0), ["\x1b[2J", "[bold]", "猫"]))
    publish(disk / "source", disk / "data")
    assert r"\x1b[2J, [bold], 猫" in cli("show", disk / "data").out


@pytest.mark.slow
def test_the_demo_publishes_both_kinds_through_prefect_and_its_suggestions_work(tmp_path):
    ran = cli_process(
        "demo", cwd=tmp_path, env=os.environ | {"PREFECT_API_URL": "http://127.0.0.1:1"}
    )
    assert ran.code == 0, ran.err
    assert ran.out.count("Published version 1") == 2
    assert "images (32, 64, 64, 3)" in ran.out
    assert (tmp_path / "shardmill-demo/prefect/prefect.db").exists()
    suggestions = ran.out.split("Try next:\n")[1].split("See the runs")[0].splitlines()
    assert len(suggestions) == 5
    assert "test has 3 images also found in train" in ran.err
    for line in suggestions:
        subprocess.run(
            line, shell=True, cwd=tmp_path, check=True, env=os.environ | {"BROWSER": "true"}
        )


def test_the_demo_does_not_write_among_other_files(tmp_path):
    (tmp_path / "notes.txt").touch()
    assert cli("demo", tmp_path).code == 2


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        (
            "import shardmill.loaders",
            "prefect great_expectations pandas tensorflow torch paddle numba",
        ),
        ("import shardmill.loaders.grain", "grain jax"),
        (
            "from shardmill.cli.app import make_app; make_app()",
            "prefect numpy pyarrow pydantic fsspec",
        ),
        ("from shardmill import publish", "prefect great_expectations numba tensorflow"),
    ],
)
def test_imports_stay_light(code, unwanted):
    ran = python(f"{code}; import sys; print(*sys.modules)")
    assert "shardmill" in ran.out.split()
    assert not set(unwanted.split()) & set(ran.out.split())


def test_a_publish_with_nothing_to_do_imports_nothing_heavy(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/train.parquet").write_bytes(shard(image_rows(0)))
    assert cli("publish", tmp_path / "source", tmp_path / "data", "--no-prefect").code == 0
    again = "assert not shardmill.publish('source', 'data', prefect=False).changed"
    ran = python(f"import shardmill, sys; {again}; print(*sys.modules)", cwd=tmp_path)
    assert "shardmill" in ran.out.split(), ran.err
    assert not {"prefect", "great_expectations", "pandas", "numba"} & set(ran.out.split())
