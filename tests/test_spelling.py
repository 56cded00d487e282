"""A message names an option as its reader would type it."""

import pickle
from functools import partial

import pytest

from shardmill._spelling import as_flag, as_key, keeping_spelling, option, spelled
from shardmill._threads import ordered_map


@pytest.mark.parametrize(
    ("name", "value", "keyword", "flag", "key"),
    [
        ("max_rejected", None, "`max_rejected`", "--max-rejected", "max_rejected"),
        ("dense_add", 0, "`dense_add=0`", "--dense-add 0", "dense_add: 0"),
        ("rebuild", True, "`rebuild=True`", "--rebuild", "rebuild: true"),
        ("prefect", False, "`prefect=False`", "--no-prefect", "prefect: false"),
        ("val_file", "a", "`val_file='a'`", "--val_file a", 'val_file: "a"'),
        ("split", {"a": "b"}, "`split={'a': 'b'}`", "--split a=b", 'split: {"a": "b"}'),
        ("x", ["a", "b"], "`x=['a', 'b']`", "--x a --x b", 'x: ["a", "b"]'),
    ],
)
def test_each_front_door_has_its_spelling(name, value, keyword, flag, key):
    with spelled(as_flag):
        assert option(name, value) == flag
    with spelled(as_key):
        assert option(name, value) == key
    assert option(name, value) == keyword


def test_the_spelling_reaches_threads_and_pickled_work():
    with spelled(as_flag):
        assert list(ordered_map(option, ["a_b", "c"], threads=2)) == ["--a-b", "--c"]
        sent = pickle.dumps(keeping_spelling(partial(option, "a_b")))
    assert pickle.loads(sent)() == "--a-b"
