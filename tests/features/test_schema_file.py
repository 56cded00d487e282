import json

import pytest

from shardmill import UsageError
from shardmill.features.schema_file import read_schema

FULL = {
    "format_version": 1,
    "label": "y",
    "dense": [{"name": "z", "transform": "log1p"}, {"name": "a", "missing": 0.5}],
    "categorical": [{"name": "no"}, {"name": "010", "hash": 9}, {"name": "name"}],
    "columns": [{"name": "t"}],
}


@pytest.mark.parametrize(
    "text",
    [
        "label: y\ndense:\n  z: {transform: log1p}\n  a: {missing: .5}\n"
        "categorical:\n  no:\n  010: {hash: 9}\n  name: {}\ncolumns: t\nignore:\n",
        "label: y\ndense: [z: {transform: log1p}, {a: {missing: 0.5}}]\n"
        "categorical: [no, {010: {hash: 9}}, {name: }]\ncolumns: [t]",
        json.dumps(FULL, sort_keys=True),
    ],
)
def test_every_spelling_gives_the_same_columns_in_the_same_order(disk, text):
    assert read_schema((disk / "schema.yaml").write(text.encode("utf-16"))).as_json() == FULL


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("dense: [a]", "label: It is missing"),
        ("label: y", "dense, categorical: Both are empty"),
        ("label: y\nsparse: [a]", "sparse: There is no such key. Did you mean categorical?"),
        ("label: y\ndense: {a: {transfrom: log1p}}", "dense.a.transfrom: .* mean transform?"),
        ("label: y\ndense: {a: {transform: log}}", "dense.a.transform: .*'none' or 'log1p'"),
        ("label: y\ndense: {a: log1p}", "dense.a: It must be {}, or hold"),
        ("label: y\ndense: {a: {missing: nan}}", "dense.a.missing: "),
        ("label: y\ndense: [a, a]", "dense.a: It is there twice"),
        ("label: y\ndense: [[a]]", "dense.*name: It should be a valid string"),
        ("label: y\ndense: [y]", "dense.y: It is the label"),
        ("label: y\ndense: [a]\ncolumns: [spa_fea]", "columns.spa_fea: Records or batches use"),
        ("label: y\ncategorical: {a: {hash: 0}}", "categorical.a.hash: .* equal to 1"),
        ("label: y\ncategorical: {a: {length: 10001}}", "categorical.a.length: .* 10000"),
        (
            "label: y\ncategorical: {a: {hash: 5, min_count: 2}}",
            "categorical.a.min_count: A hashed",
        ),
        ("label: y\ncategorical: {a: {separator: ' '}}", "categorical.a.length: It is missing"),
        ("label: y\ncategorical: {item: , a: {vocabulary_of: iten}}", "_of: .* Did you mean item?"),
        (
            "label: y\ncategorical: {a: , b: {vocabulary_of: a}, c: {vocabulary_of: b}}",
            "categorical.c.vocabulary_of: b has none of its own. Name a.",
        ),
        ("label: y\ncategorical: {a: , b: {vocabulary_of: a, hash: 3}}", "b.hash: It follows from"),
        ("label: y\ndense:\n  a:\n  a:", "line 4, is not valid YAML: a is there twice"),
        ("format_version: 2\nlabel: y\nfuture: 1", "format version 2, .* Upgrade"),
        ("", "holds no keys.* shardmill schema SOURCE"),
    ],
)
def test_a_mistake_names_its_key(disk, text, problem):
    with pytest.raises(UsageError, match=problem) as error:
        read_schema((disk / "schema.yaml").write(text.encode()))
    assert disk / "schema.yaml" in str(error.value)
