"""Counted, frozen and erased vocabularies. In `users_in`, ? is unknown and . is empty."""

import random
from collections import Counter

import pytest

import shardmill
from shardmill import DatasetError, QualityError, UsageError
from shardmill.loaders import open_dataset, open_encoder
from shardmill.tasks.model.parts import PartSizes
from tests.support.commands import cli
from tests.support.logs import keys_of, log_rows, log_text, read_rows, write_logs
from tests.support.own_logs import USERS, arrays, keys_by_id, publish_users, users_in, write_table
from tests.support.reading import gate_failure, warned
from tests.support.sources import write_criteo


def keys(data, ref=""):
    return keys_by_id(data, ref)["user"]


def stored_keys(data):
    """Every key in any vocabulary file that storage holds."""
    names = [name for name in data.names() if name.endswith(("keys.parquet", "ary.parquet"))]
    return {row["key"] for name in names for row in (data / name).rows()} - {None}


def test_counts_add_up_over_days_and_ids_never_change(place):
    source, data = place / "source", place / "data"
    publish_users(source, data, 1, ["a", "a", "b", "c", None], min_count=2)
    assert (users_in(data), keys(data)) == ("aa??.", {2: "a"})
    result = publish_users(source, data, 2, "bda", min_count=2)
    assert (users_in(data), keys(data)) == ("aa??.b?a", {2: "a", 3: "b"})
    assert result.converted == 1
    assert not [name for name in data.names() if name.startswith("_work/parts")]


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ({"min_count": 2}, "user has min_count 1 and had 2"),
        ({"vocabulary_from": "train"}, "they come from every split and came from train"),
    ],
)
def test_a_day_that_forgets_how_to_count_is_warned_of_once(source, data, options, change):
    name = "keys_are_counted_as_before"
    publish_users(source, data, 1, "aabc", **options)
    assert name not in warned(publish_users(source, data, 2, "abca", **options))
    assert change in "".join(publish_users(source, data, 3, "baac").warnings)
    assert name not in warned(publish_users(source, data, 4, "caab"))


def test_a_day_that_is_replaced_or_dropped_no_longer_counts(source, data):
    publish_users(source, data, 1, "aab", min_count=2)
    publish_users(source, data, 1, "abc", min_count=2)
    assert users_in(data) == "a??"
    publish_users(source, data, 2, "xy", min_count=2)
    shardmill.drop(data, "1")
    publish_users(source, data, 3, "cx", min_count=2)
    assert users_in(data) == "???x"


def test_a_shard_that_is_added_is_counted_with_the_others_of_its_partition(source, data):
    write_table(source / "a.parquet", user=list("ab"))
    shardmill.publish(source, data, schema=USERS, min_count=2)
    write_table(source / "b.parquet", user=list("ac"))
    shardmill.publish(source, data, schema=USERS, min_count=2)
    assert users_in(data) == "a?a?"


def test_without_unknown_keys_an_unchanged_shard_is_not_read_again(source, data):
    write_table(source / "a.parquet", user=list("ab"))
    shardmill.publish(source, data, schema=USERS)
    write_table(source / "b.parquet", user=list("ac"))
    assert shardmill.publish(source, data, schema=USERS).converted == 1
    assert users_in(data) == "abac"


def test_a_small_day_leaves_the_files_of_earlier_keys_alone(source, data):
    publish_users(source, data, 1, "abc")
    before = data.contents("keys.parquet")
    publish_users(source, data, 2, "cd")
    [new] = data.contents("keys.parquet").items() - before.items()
    assert (data / new[0]).rows() == [{"vocabulary": "user", "key": "d"}]


def test_ids_do_not_depend_on_how_the_counting_is_divided(source, data, inject):
    chance = random.Random(0)
    days = [[str(int(chance.paretovariate(0.3))) for _ in range(1500)] for _ in range(3)]
    for name, size in (("whole", 2**20), ("divided", 2000)):
        inject(sizes=PartSizes(key_bytes=size, read_bytes=2000, text_bytes=8000))
        for day, users in enumerate(days, 1):
            text = "clicked,user\n" + "".join(f"1,{user}\n" for user in users)
            (source / f"2026-01-0{day}/a.csv").write(text.encode())
        for first, last in (("01", "02"), ("03", "03")):
            dates = f"2026-01-{first}", f"2026-01-{last}"
            shardmill.backfill(source / "{date}", data / name, *dates, schema=USERS, min_count=3)
    counts = Counter(user for users in days for user in users)
    assert {*keys(data / "whole").values()} == {user for user, n in counts.items() if n >= 3}
    assert arrays(data / "whole") == arrays(data / "divided")
    assert len((data / "divided").contents("keys.parquet")) > 4


def test_a_count_for_one_column_comes_before_the_schemas_and_that_before_the_general(source, data):
    write_table(source / "a.parquet", **{name: list("abbccc") for name in "xyz"})
    schema = {
        "label": "clicked",
        "categorical": {"x": {"min_count": 3}, "y": {"min_count": 3}, "z": {}},
    }
    path = (source / "schema.yaml").write_json(schema)
    flags = "--schema", path, "--min-count", 2, "--min-count", "x=1"
    assert cli("publish", source, data, *flags).code == 0
    assert open_dataset(data).metadata["vocab_sizes"] == [2 + 3, 2 + 1, 2 + 2]
    with pytest.raises(UsageError, match=r"names 'w', which has no vocabulary .* x, y, z"):
        shardmill.publish(source, data, schema=schema, min_count={"w": 2})


def test_only_the_chosen_split_is_counted_and_the_report_shows_the_unknown_share(source, data):
    write_table(source / "train.parquet", user=list("ab"))
    write_table(source / "test.parquet", user=list("accc"))
    result = shardmill.publish(source, data, schema=USERS, vocabulary_from="train")
    assert (users_in(data), users_in(data, "test")) == ("ab", "a???")
    assert "75%" in data.at(result.report).read().decode().split("Unknown keys")[-1]
    failure = gate_failure(
        source, data, "counted_split_is_there", schema=USERS, vocabulary_from="trian"
    )
    assert "no trian split to count keys in, only train, test" in failure


def test_criteo_with_a_count_reserves_two_ids_and_keeps_its_hashes_whole(source, data):
    rows = log_rows(0, 100)
    rows[0][14], rows[1][14] = f"{5:08x}", f"{5 + 40_000_000:08x}"
    (source / "train.txt").write(log_text(rows))
    shardmill.publish(source, data, min_count=2)
    vocabularies, columns = keys_by_id(data), zip(*keys_of(rows, 2**63), strict=True)
    for name, ids, column in zip(vocabularies, read_rows(data)["ids"].T, columns, strict=True):
        found = [({0: -1, 1: "rare"} | vocabularies[name])[id] for id in ids]
        assert found == [k if k == -1 or column.count(k) > 1 else "rare" for k in column]


def test_real_rows_have_the_rare_keys_that_python_counts(samples, data):
    file = samples / "criteo-text/train.tiny.csv"
    rows = [line.split(",")[-26:] for line in file.read_text().splitlines()[1:]]
    shardmill.publish(file, data, min_count=2)
    counts = [Counter(filter(None, column)) for column in zip(*rows, strict=True)]
    expected = [2 + sum(n > 1 for n in column.values()) for column in counts]
    assert open_dataset(data).metadata["vocab_sizes"] == expected


def test_the_ids_of_a_rolled_back_day_go_to_no_other_key_even_after_a_vacuum(source, data):
    publish_users(source, data, 1, "aa")
    publish_users(source, data, 2, "bb")
    shardmill.rollback(f"{data}@1")
    shardmill.vacuum(data, keep=1, grace="0")
    publish_users(source, data, 3, "cb")
    assert (users_in(data), keys(data)) == ("aacb", {2: "a", 3: "b", 4: "c"})


def test_a_damaged_file_of_keys_is_found_and_a_rollback_mends_it(source, data):
    publish_users(source, data, 1, "aa")
    first = data.contents("keys.parquet")
    publish_users(source, data, 2, "bb")
    [name] = data.contents("keys.parquet").keys() - first.keys()
    (data / name).write(b"x")
    assert name in "".join(cli("verify", data)[1:])
    with pytest.raises(DatasetError, match=f"{name} was altered, so ids cannot be given"):
        publish_users(source, data, 3, "cc")
    shardmill.rollback(f"{data}@1")
    publish_users(source, data, 3, "cc")
    assert keys(data) == {2: "a", 4: "c"}


@pytest.mark.parametrize("damage", [False, True])
def test_a_killed_run_goes_on_from_its_counts_unless_they_are_damaged(source, data, steps, damage):
    steps.abandon(lambda: publish_users(source, data, 1, "aab", min_count=2))
    [(name, counts)] = data.contents("-counts").items()
    (data / name).write(counts.replace(b"a\0\0\0", b"z\0\0\0") if damage else counts)
    assert publish_users(source, data, 1, "aab", min_count=2).converted == 0
    assert users_in(data) == "aa?"


def test_a_count_that_misses_keys_fails_the_gate(source, data, monkeypatch):
    monkeypatch.setattr("shardmill.tasks.clicks.counted.extend.extend", lambda known, *_: known)
    write_table(source / "a.parquet", user=list("ab"))
    assert "the count missed" in gate_failure(source, data, "every_key_has_an_id", schema=USERS)


def test_a_run_that_loses_the_race_counts_again_on_the_winners_keys(source, data, steps):
    steps.before("commit", lambda: publish_users(source, data, 1, "bbc", min_count=2))
    publish_users(source, data, 2, "aac", min_count=2)
    assert users_in(data) == "bb?aac"


def test_a_frozen_vocabulary_gives_the_same_ids_and_outlives_its_dataset(source, place):
    train, test = place / "train", place / "test"
    publish_users(source, train, 1, "ab")
    publish_users(source, train, 2, "cc")
    publish_users(source, test, 3, "bca", vocabulary=f"{train}@1")
    assert not publish_users(source, test, 3, "bca", vocabulary=f"{train}@1").changed
    assert (users_in(test), keys(test)) == ("b?a", keys(train, "@1"))
    publish_users(source, test, 4, "cd", vocabulary=train)  # It only adds ids.
    for name in train.names():
        (train / name).remove()
    shardmill.vacuum(test, keep=1, grace="0")
    assert (users_in(test), cli("verify", test).code) == ("b?ac?", 0)


def test_a_frozen_vocabulary_that_does_not_fit_is_refused(source, data):
    publish_users(source, data / "a", 1, "ab")
    publish_users(source, data / "b", 1, "xy")
    with pytest.raises(QualityError, match="lacks or changes ids that version 1 has"):
        publish_users(source, data / "b", 2, "xy", vocabulary=data / "a")
    hashed = {"label": "clicked", "categorical": {"user": {"hash": 9}}}
    with pytest.raises(UsageError, match="a@1 gives other ids to user"):
        shardmill.publish(source / "1", data / "c", schema=hashed, vocabulary=data / "a")
    write_logs(source / "logs")
    with pytest.raises(UsageError, match=r"makes its keys in another way. Give the `schema`"):
        shardmill.publish(source / "logs", data / "c", vocabulary=data / "a")
    shardmill.publish(source / "logs", data / "c")
    with pytest.raises(UsageError, match="c@1 has no id for unknown keys"):
        shardmill.publish(source / "logs", data / "d", vocabulary=data / "c")


def test_erased_keys_leave_storage_and_the_others_keep_their_ids(place):
    source, data = place / "source", place / "data"
    publish_users(source, data, 1, "abc")
    publish_users(source, data, 2, "bd")
    before = keys(data)
    assert "Erased 2 keys" in cli("drop", data, "1", "--erase-keys").err
    shardmill.vacuum(data, keep=1, grace="0")
    assert (users_in(data), stored_keys(data)) == ("bd", {"b", "d"})
    assert keys(data) == {id: key if key in "bd" else None for id, key in before.items()}
    assert open_encoder(data).encode({"user": ["a", "d"]})[1].tolist() == [[1], [5]]
    publish_users(source, data, 3, "aa")
    assert keys(data)[6] == "a"


def test_criteos_plain_vocabulary_can_be_erased_after_the_drop(source, data):
    days = {day: log_rows(day, 10) for day in (1, 2, 3)}
    for day in (1, 2):
        shardmill.publish(
            (source / f"day_{day}").write(log_text(days[day])), data, partition=f"{day}"
        )
    before = read_rows(data)["ids"][10:]
    shardmill.drop(data, "1")
    shardmill.drop(data, erase_keys=True)
    shardmill.vacuum(data, keep=1, grace="0")
    assert stored_keys(data) == {key for row in keys_of(days[2]) for key in row}
    result = shardmill.publish((source / "day_3").write(log_text(days[3])), data, partition="3")
    stored = {
        (r["column"], r["id"]): r["key"]
        for r in (data.at(result.path) / "vocabulary.parquet").rows()
    }
    ids = read_rows(data)["ids"].tolist()
    assert ids[:10] == before.tolist()
    assert [[stored[pair] for pair in enumerate(row)] for row in ids] == keys_of(days[2] + days[3])
    assert (data.at(result.path) / "build.json").json()["format_version"] == 2


def test_there_is_nothing_to_erase_without_a_vocabulary(source, data):
    write_criteo(source)
    shardmill.publish(source, data)
    with pytest.raises(UsageError, match="has no vocabulary"):
        shardmill.drop(data, erase_keys=True)


def test_only_a_dataset_that_needs_format_2_is_stamped_with_it(source, data):
    write_logs(source)
    shardmill.publish(source, data)
    [warning] = [w for w in shardmill.publish(source, data, min_count=1).warnings if "anew" in w]
    assert "ids vocabulary" in warning
    assert [(data / f"_log/0000000{n}.json").json()["format_version"] for n in (1, 2)] == [1, 2]


def test_an_export_has_the_vocabulary_as_one_table(source, data, disk):
    publish_users(source, data, 1, "aa")
    publish_users(source, data, 2, "bb")
    for _ in range(2):  # The second goes on from the first.
        assert cli("export", data, disk / "out").code == 0
    assert (disk / "out/vocabulary.parquet").rows() == [
        {"vocabulary": "user", "id": 2, "key": "a"},
        {"vocabulary": "user", "id": 3, "key": "b"},
    ]
