"""The examples in the guide to views."""

import numpy as np
import pytest

from shardmill import publish
from tests.support.manual import example
from tests.support.sources import picture, shard, write_criteo

PAGE = "docs/guides/views.md"


def test_images_are_held_out_and_balanced(source, data):
    rows = [(picture(n, (24 + n, 16)), int(n % 8 == 0)) for n in range(48)]
    (source / "train.parquet").write(shard(rows))
    publish(source, data)
    names = example(PAGE, "holdout", photos=str(data))
    [(images, labels)] = names["loader"]
    assert len(images) + len(names["validation"]) == 40
    assert labels.mean() == pytest.approx(0.5, abs=0.15)


def test_a_downsampled_rate_of_clicks_is_calibrated(source, data):
    rows = write_criteo(source, train=2000, test=0)["train"]
    publish(source, data, partition="monday")
    names = example(PAGE, "downsample", clicks=str(data))
    labels = np.concatenate([labels for _, labels in names["loader"]])
    assert names["calibrated"](labels.mean()) == pytest.approx(rows["label"].mean(), abs=0.005)
