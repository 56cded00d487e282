"""The declared options: their values, their checks, and which of them reach a digest."""

import pickle
from dataclasses import FrozenInstanceError, replace
from datetime import date, datetime
from pathlib import Path

import pytest

from shardmill import UsageError
from shardmill.tasks.clicks.options import ClickOptions
from shardmill.tasks.images.options import ImageOptions
from shardmill.tasks.kinds import KINDS
from shardmill.tasks.model.declarations import declarations, declare, options_class
from shardmill.tasks.options import Options

# What version 0.1.0 put into the digests that it stored.
IMAGE_SETTINGS = {
    "resize": None,
    "validate": "decode",
    "drop_leaked": False,
    "image_column": None,
    "label_column": None,
    "text_column": None,
    "unlabelled": False,
}
CLICK_SETTINGS = {
    "ids": "vocabulary",
    "modulo": 40_000_000,
    "dense_missing": 0,
    "dense_add": 1,
    "clip_dense": False,
}


@options_class
class LaterImageOptions(ImageOptions):
    border: str = declare(default="white", help="The colour around each picture.")


@options_class
class LaterOptions(Options, LaterImageOptions):
    pass


def test_the_settings_are_those_of_stored_digests():
    assert Options().settings(ImageOptions) == IMAGE_SETTINGS
    assert Options().settings(ClickOptions) == CLICK_SETTINGS
    options = Options(resize=8, modulo=9, test=3, workers=2, partition="a", max_rejected=1)
    assert options.settings(ImageOptions) == IMAGE_SETTINGS | {"resize": 8}
    assert options.settings(ClickOptions) == CLICK_SETTINGS | {"modulo": 9}


def test_a_new_option_is_a_setting_only_when_it_is_set():
    for unset in ({}, {"border": None}, {"border": "white"}):
        assert LaterOptions(**unset).settings(LaterImageOptions) == IMAGE_SETTINGS
    black = LaterOptions(border="black")
    assert black.settings(LaterImageOptions) == IMAGE_SETTINGS | {"border": "black"}
    assert black.settings(ClickOptions) == CLICK_SETTINGS


def test_an_option_of_another_kind_is_refused():
    options = LaterOptions(kind="images", border="black", workers=2)
    options.refuse_others(LaterImageOptions, "images")
    with pytest.raises(UsageError, match="`border` does not apply to clicks"):
        options.refuse_others(ClickOptions, "clicks")


def test_every_kind_can_be_asked_for():
    assert declarations(Options)["kind"].choices == tuple(KINDS)


def test_options_are_frozen_and_survive_a_copy():
    options = Options(expect=Path("/a.json"), fail_on="x", train=range(3), split={"a": "b"})
    assert options.changed() == {
        "expect": "/a.json",
        "fail_on": ("x",),
        "train": "0,1,2",
        "split": {"a": "b"},
    }
    assert replace(options) == pickle.loads(pickle.dumps(options)) == options
    with pytest.raises(FrozenInstanceError):
        options.resize = 3


@pytest.mark.parametrize(
    ("given", "days"),
    [
        (0, {0}),
        ("0-2, 7", {0, 1, 2, 7}),
        (range(2), {0, 1}),
        ("2015-03-10", {date(2015, 3, 10)}),
        ("2016-02-28..2016-03-01", {date(2016, 2, 28), date(2016, 2, 29), date(2016, 3, 1)}),
        ("2015-03-10,2015-03-12..2015-03-12", {date(2015, 3, 10), date(2015, 3, 12)}),
        (date(2015, 3, 10), {date(2015, 3, 10)}),
        ([datetime(2015, 3, 10, 9), date(2015, 3, 11)], {date(2015, 3, 10), date(2015, 3, 11)}),
    ],
)
def test_days_are_numbers_or_dates(given, days):
    assert (Options(train=given).train_days, Options(train=given).days_in_test) == (days, None)
    assert Options(test=given).days_in_test == days


@pytest.mark.parametrize(
    "given", ["", [], "3-1", "2015-02-30", "2015-03-10..2015-03-09", "2015-03-10..", "x", 1.5]
)
def test_days_that_are_not_days_are_refused(given):
    with pytest.raises(UsageError, match=r"`test` is .* Give days such as"):
        Options(test=given)


def test_a_date_cannot_be_in_both_splits():
    with pytest.raises(UsageError, match="Day 2015-03-09 is in `train` and in `test`"):
        Options(train="2015-02-15..2015-03-09", test=date(2015, 3, 9))
