import pytest

from tests.support.ranks import fork_server


@pytest.fixture(scope="session", autouse=True)
def _fork_server(_isolated):
    with fork_server():
        yield
