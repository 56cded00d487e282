import pytest


@pytest.fixture
def source(disk):
    return disk / "source"


@pytest.fixture
def data(disk):
    return disk / "data"
