"""What make_format_2.py stored opens whole, and can be added to."""

from pathlib import Path

import numpy as np
import pytest

import shardmill
from shardmill.loaders import Loader, open_dataset, open_encoder
from tests.stored.make_format_2 import write_day
from tests.support import logs, sources
from tests.support.commands import cli, cli_process
from tests.support.own_logs import keys_by_id, users_in


@pytest.fixture
def stored(disk):
    return (disk / "stored").copy_from(Path(__file__).with_name("format-2"))


def column(dataset, name):
    return [sample[name] for sample in open_dataset(dataset, columns=[name])]


@pytest.mark.parametrize("name", ["clicks", "erased", "packed", "tagged"])
def test_every_command_that_reads_works(stored, name):
    newest = stored / name / "_log" / (stored / name / "_log").names()[-1]
    assert newest.json()["format_version"] == 2
    for command in ("verify", "show", "versions", "files", "report"):
        assert cli(command, stored / name).code == 0, command


def test_clicks_keep_their_keys_and_their_counts(stored, source):
    data = stored / "clicks"
    assert users_in(data) == "aa??bdda"
    assert column(data, "request") == ["r0", "r1", "r2", "r3"] * 2
    np.testing.assert_allclose(np.ravel(column(data, "dense")), np.log([1, 2, 3, 4] * 2), 1e-6)
    write_day(source, "ce")
    shardmill.publish(source, data, partition="3", schema=stored / "schema.yaml", min_count=2)
    assert users_in(data) == "aa??bddac?"


def test_the_encoder_gives_the_datasets_ids(stored):
    ids = {key: number for number, key in keys_by_id(stored / "clicks")["user"].items()}
    row = {"price": 3, "user": "d", "friends": ["c", "b"]}
    dense, category = open_encoder(stored / "encoder").encode([row])
    assert (dense.tolist(), category.tolist()) == (
        [[pytest.approx(np.log(4))]],
        [[ids["d"], 1, ids["b"]]],
    )


def test_erased_keys_leave_the_other_days_ids(stored):
    days = [logs.log_rows(day, 8) for day in range(2)]
    expected = logs.expected_rows(days[1], logs.numbering(*days))
    logs.assert_rows(logs.read_rows(stored / "erased"), expected)


def test_packs_keep_their_columns_and_corrections(stored, source):
    data = stored / "packed"
    (source / "train.parquet").write(sources.table(0, 9, score=[*range(10, 19)]))
    assert column(data, "id") == [sources.id_of(sources.picture(row)) for row in range(7)]
    shardmill.publish(source, data, partition="a", layout="packed", columns=["score"])
    assert column(data, "score") == [10, 11, 12, 13, 14, 15, 16, 18]
    assert column(data, "label") == [1, 1, 0, 1, 0, 1, 0, 0]


def test_lists_of_labels_own_ids_and_webp_stay(stored):
    data = open_dataset(stored / "tagged")
    assert [labels.tolist() for _, labels in data] == [[1, 0, 1], [0, 1, 0]]
    assert column(stored / "tagged", "id") == ["x-1", "x-2"]
    assert Path(data.origin(0).path).read_bytes()[8:12] == b"WEBP"


def test_a_loader_resumes_on_a_view(stored):
    saved = (stored / "loader.json").json()
    rest, _ = open_dataset(stored / "packed", columns=["score"]).holdout(0.3, seed=1)
    loader = Loader(rest, 1, shuffle=True, seed=3)
    loader.load_state_dict(saved["state"])
    assert [batch["score"][0] for batch in loader] == saved["scores_still_to_come"]


@pytest.mark.slow
def test_a_config_is_served(stored):
    assert cli_process("serve", stored / "serve.yaml", "--check").code == 0
