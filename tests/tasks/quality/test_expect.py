"""The user's own figures."""

import pytest

from shardmill import SourceError, publish
from tests.support.reading import gate_failure
from tests.support.sources import (
    with_bad_images,
    write_criteo,
    write_images,
)


@pytest.mark.parametrize(
    ("expected", "cause"),
    [
        ({"total_train_samples": 19}, "total_train_samples should be 19, but is 18"),
        ({"total_test_samples": 2}, "total_test_samples should be 2, but is 3"),
        ({"total_holdout_samples": 2}, "should be 2, but is 0"),
        ({"num_classes": 100}, "num_classes should be 100, but is 3"),
        ({"class_counts": {"train": {"1": 5}}}, "class_counts.train.1 should be 5, but is 6"),
        ({"class_counts": {"train": {"7": 5}}}, "class_counts.train.7 should be 5, but is 0"),
        ({"class_names": ["cat", "elk", "fox"]}, 'class_names[1] should be "elk"'),
        ({"class_names": ["cat", "dog"]}, "length of class_names should be 2, but is 3"),
    ],
)
def test_a_figure_that_differs(disk, source, data, expected, cause):
    write_images(source)
    file = (disk / "expect.json").write_json(expected)
    assert cause in gate_failure(source, data, "matches_expected", expect=file)


@pytest.mark.parametrize("write", [write_images, write_criteo])
def test_a_published_metadata_file_is_a_valid_expectation(place, write):
    write(place / "source")
    file = f"{publish(place / 'source', place / 'first').path}/metadata.json"
    assert publish(place / "source", place / "second", expect=file).changed
    write(place / "less", **({"shards": 2} if write is write_images else {"train": 199}))
    gate_failure(place / "less", place / "third", "matches_expected", expect=file)


def test_unchanged_data_must_still_meet_a_new_expectation(disk, source, data):
    write_criteo(source)
    publish(source, data)
    right = (disk / "right.json").write_json({"total_train_samples": 200})
    assert not publish(source, data, expect=right).changed
    wrong = (disk / "wrong.json").write_json({"total_train_samples": 201})
    gate_failure(source, data, "matches_expected", expect=wrong)


def test_an_image_sources_own_metadata_is_the_default(source, data):
    write_images(source, others=["validation"])
    (source / "metadata.json").write_json({"total_validation_samples": 4, "licence": "x"})
    gate_failure(source, data, "matches_expected")
    (source / "metadata.json").write_json({"total_validation_samples": 3, "licence": "x"})
    assert publish(source, data).changed


def test_it_describes_the_partition_and_may_count_rejected_rows_or_not(disk, data):
    write_images(disk / "other", seed=4)
    publish(disk / "other", data, partition="a")
    with_bad_images(disk / "source")
    options = {"partition": "b", "max_rejected": 2, "expect": disk / "expect.json"}
    for rows in (15, 19, 16, 18):
        options["expect"].write_json({"total_train_samples": rows})
        if 16 <= rows <= 18:
            assert publish(disk / "source", data, **options).version == 2
        else:
            gate_failure(disk / "source", data, "matches_expected", **options)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b'{"num_class": 3}', "Did you mean 'num_classes'"),
        (b'{"class_counts": {}}', "expects nothing"),
        (b'{"num_classes": 3,}', "not valid JSON.*line 1"),
        (b'{"num_classes": 4, "num_classes": 3}', "twice"),
        (b"[3]", "one JSON object"),
    ],
)
def test_a_file_that_could_not_fail_is_refused(disk, source, data, text, cause):
    write_images(source)
    with pytest.raises(SourceError, match=cause):
        publish(source, data, expect=(disk / "expect.json").write(text))
