"""Published datasets that the loader tests share, since a publish costs far more than a read."""

import uuid
from typing import NamedTuple

import pytest

from shardmill import publish
from tests.support import servers
from tests.support.places import Place
from tests.support.sources import WRITERS


class Published(NamedTuple):
    location: Place
    rows: dict  # The newest version's source rows, by split.
    path: str  # The newest version's folder.


@pytest.fixture(scope="session")
def published(_isolated, tmp_path_factory):
    """`published(kind, place, seeds)` is a dataset with a version for each seed. Never change it.

    It is on S3 if `place` is. Each is published once in a session.
    """
    made = {}

    def get(kind, place=None, seeds=(0,)):
        on_s3 = place is not None and not place.is_local
        if (key := (kind, on_s3, seeds)) not in made:
            folder = Place(str(tmp_path_factory.mktemp("published")))
            root = place.at(f"s3://{servers.BUCKET}/{uuid.uuid4().hex}") if on_s3 else folder
            for seed in seeds:
                rows = WRITERS[kind](folder / "source", seed)
                result = publish(folder / "source", root / "data")
            made[key] = Published(root / "data", rows, result.path)
        return made[key]

    return get
