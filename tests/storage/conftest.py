import os
import shutil
import uuid

import fsspec
import pytest

from tests.support import servers, stores
from tests.support.places import Place
from tests.support.servers import BUCKET


@pytest.fixture(scope="session")
def moto_server(_isolated, tmp_path_factory):
    """A second server. Unlike SeaweedFS, it keeps each object's KMS key, ACL and storage class."""
    with servers.s3(tmp_path_factory.mktemp("moto"), moto=True) as server:
        yield server


@pytest.fixture
def moto(moto_server):
    return Place(f"s3://{BUCKET}/{uuid.uuid4().hex}", moto_server.fs)


@pytest.fixture(scope="session")
def azure_server(tmp_path_factory):
    if not shutil.which("azurite-blob"):
        pytest.skip("needs Azurite")
    with stores.azurite(tmp_path_factory.mktemp("azurite"), os.environ) as connection:
        fs = fsspec.filesystem("az", connection_string=connection, use_listings_cache=False)
        fs.mkdir(BUCKET)
        yield fs


@pytest.fixture
def azure(azure_server, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", azure_server.connection_string)
    return f"az://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def gcs_server(tmp_path_factory):
    with stores.fake_gcs(tmp_path_factory.mktemp("gcs")) as url:
        settings = {"token": "anon", "endpoint_url": url, "project": "tests"}
        fsspec.filesystem("gs", **settings).mkdir(BUCKET)
        yield settings


@pytest.fixture
def gcs(gcs_server, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "gs", gcs_server)
    return f"gs://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def ftp_server(tmp_path_factory):
    with stores.ftp(folder := tmp_path_factory.mktemp("ftp")) as url:
        yield url, folder / "files"


@pytest.fixture
def ftp(ftp_server):
    return f"{ftp_server[0]}/{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def sftp_server(tmp_path_factory):
    with stores.sftp(tmp_path_factory.mktemp("sftp")) as url:
        yield url


@pytest.fixture
def sftp(sftp_server, monkeypatch):
    from paramiko import AutoAddPolicy

    login = {"password": "any", "look_for_keys": False, "allow_agent": False}
    monkeypatch.setitem(fsspec.config.conf, "sftp", login | {"host_key_policy": AutoAddPolicy()})
    return f"{sftp_server}/{uuid.uuid4().hex}"
