"""The example reader on the page for developers, and the paths that the page names."""

import json
import re

import pytest

from shardmill import SourceError, publish
from shardmill.loaders import open_dataset
from shardmill.tasks.images.kind import Images
from tests.support.manual import ROOT, example
from tests.support.sources import picture

PAGE = "docs/development.md"


@pytest.fixture
def json_lines(inject):
    """Register the page's reader, as the page says to."""
    kind = Images()
    kind.readers = (*kind.readers, example(PAGE, "class JsonLines")["JsonLines"]())
    inject(kinds=[kind])


def test_the_example_reader_publishes_its_format(source, data, json_lines):
    for split, labels in {"train": ["dog", "cat", "dog"], "test": ["cat", "dog"]}.items():
        lines = [{"path": f"files/{split}-{n}.jpg", "label": x} for n, x in enumerate(labels)]
        for number, line in enumerate(lines, 10 * len(labels)):
            (source / line["path"]).write(picture(number))
        (source / f"{split}.jsonl").write("\n".join(map(json.dumps, lines)).encode())
    assert publish(source, data).rows == {"train": 3, "test": 2}
    train = open_dataset(data)
    assert [train[index][1] for index in range(3)] == [1, 0, 1]
    assert train.metadata["class_names"] == ["cat", "dog"]
    assert not publish(source, data).changed


@pytest.mark.parametrize("content", [b'{"path": "a.jpg"}', b'{"path": '])
def test_the_example_reader_names_a_file_that_it_cannot_read(source, data, json_lines, content):
    (source / "train.jsonl").write(content)
    with pytest.raises(SourceError, match=r"train\.jsonl cannot be read"):
        publish(source, data)


def test_every_path_that_the_page_names_exists():
    paths = re.findall(r"`(\w[\w./-]*(?:/|\.py))`", (ROOT / PAGE).read_text())
    assert len(paths) > 40
    folders = ["", "shardmill", "shardmill/loaders", "shardmill/tasks/images"]
    assert [p for p in paths if not any((ROOT / folder / p).exists() for folder in folders)] == []
