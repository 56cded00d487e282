import uuid

import pytest

from tests.support import servers
from tests.support.places import Place


@pytest.fixture(scope="session")
def moto_server(_isolated, tmp_path_factory):
    """A second server. Unlike SeaweedFS, it keeps each object's KMS key, ACL and storage class."""
    with servers.s3(tmp_path_factory.mktemp("moto"), moto=True) as server:
        yield server


@pytest.fixture
def moto(moto_server):
    return Place(f"s3://{servers.BUCKET}/{uuid.uuid4().hex}", moto_server.fs)
