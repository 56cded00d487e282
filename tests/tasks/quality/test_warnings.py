"""Oddities that may be meant."""

import cv2
import numpy as np
import pytest

from shardmill import UsageError, publish
from tests.support.reading import beside, gate_failure, warned
from tests.support.sources import (
    VOCAB_SIZES,
    criteo_rows,
    image_rows,
    picture,
    shard,
    write_criteo,
    write_images,
    write_split,
)


def _oddities(source, data, warning):
    """Prepare a source that raises `warning`, and return the options to publish it with."""
    rows = image_rows(0)
    flat = cv2.imencode(".png", np.arange(64, dtype=np.uint16).reshape(8, 8))[1].tobytes()
    extra = {
        "splits_are_labelled_or_not": [(picture(9), -1)],
        "depth_survives": [(flat, 0)],
        "no_rejected_rows": [(b"junk", 0)],
    }
    if warning in ("splits_have_clicks", "one_vocabulary", "partition_keeps_its_rows"):
        for seed, name in enumerate("ab"):
            write_criteo(source, seed, train=1000 if name == "a" else 100, test=0)
            publish(source, data, partition=name)
        clicks = criteo_rows(7, 10 if warning == "partition_keeps_its_rows" else 100)
        larger = [size + 1 for size in VOCAB_SIZES] if warning == "one_vocabulary" else VOCAB_SIZES
        write_split(source / "train", clicks, vocab_sizes=larger)
        if warning == "splits_have_clicks":
            write_split(source / "test", clicks | {"label": clicks["label"] * 0})
        return {"partition": "b"}
    if warning == "one_resize":
        (source / "train.parquet").write(shard(image_rows(1)))
        publish(source, data, partition="a", resize=8)
    if warning == "no_repeated_shards":
        (source / "test.parquet").write(shard(rows))
        (source / "train.parquet").write(shard(rows))
        return {"silence": ["no_leaked_images"]}
    rows = rows[:2] if warning == "no_empty_class" else rows + extra.get(warning, [])
    (source / "train.parquet").write(shard(rows))
    return {"partition": "b", "max_rejected": 1}


WARNINGS = [
    "depth_survives",
    "no_empty_class",
    "no_rejected_rows",
    "no_repeated_shards",
    "one_resize",
    "one_vocabulary",
    "partition_keeps_its_rows",
    "splits_are_labelled_or_not",
    "splits_have_clicks",
]


@pytest.mark.parametrize("warning", WARNINGS)
def test_an_oddity_warns_and_can_be_promoted_to_a_failure(source, data, warning):
    options = _oddities(source, data, warning)
    gate_failure(source, data, warning, fail_on=[warning], **options)
    assert warned(publish(source, data, **options)) == [warning]


@pytest.mark.parametrize("warning", WARNINGS)
def test_a_silenced_warning_stays_in_the_results_and_comes_back_when_asked(source, data, warning):
    options = _oddities(source, data, warning)
    silenced = options | {"silence": [warning, *options.get("silence", ())]}
    result = publish(source, data, **silenced)
    assert result.warnings == ()
    results = beside(data, result.report, "quality.json").json()["results"]
    assert [r["name"] for r in results if not r["success"]] == silenced["silence"]
    assert warned(publish(source, data, **options)) == [warning]
    assert warned(publish(source, data, **silenced)) == []


def test_a_remark_on_the_source_can_be_promoted_or_silenced_too(source, data):
    write_images(source, others=["validation"])
    assert "published as test" in gate_failure(source, data, "notes", fail_on="notes")
    assert publish(source, data, silence="notes").warnings == ()
    assert "published as test" in publish(source, data).warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fail_on": ["no_empty_clas"]}, "`fail_on` names 'no_empty_clas'.*no_empty_class"),
        ({"silence": ["rows_accounted_for"]}, "`silence` names 'rows_accounted_for'"),
        ({"silence": "one_resize", "fail_on": "one_resize"}, "in only one"),
    ],
)
def test_only_a_warning_can_be_promoted_or_silenced(source, data, options, message):
    write_images(source)
    with pytest.raises(UsageError, match=message):
        publish(source, data, **options)
