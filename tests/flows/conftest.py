import os

import pytest

from tests.support import servers
from tests.support.prefect_api import Api


@pytest.fixture(scope="session")
def server(_isolated, tmp_path_factory):
    with servers.prefect(tmp_path_factory.mktemp("prefect"), os.environ) as url:
        yield Api(url)


@pytest.fixture
def flows(server):
    """`shardmill.flows`, talking to that server."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    from shardmill import flows

    with temporary_settings({PREFECT_API_URL: str(server)}):
        yield flows
