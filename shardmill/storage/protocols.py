"""Which storage class serves which of fsspec's protocols."""

from shardmill.storage.blobs import BlobStorage
from shardmill.storage.file_servers import FileServerStorage
from shardmill.storage.hub import HubStorage
from shardmill.storage.remote import FsspecStorage

_FILE_SERVERS = ("ftp", "sftp", "ssh", "smb", "hdfs", "arrow_hdfs", "webhdfs")
_CLASSES: dict[str, type[FsspecStorage]] = {
    **dict.fromkeys(("gs", "gcs", "az", "abfs", "abfss"), BlobStorage),
    **dict.fromkeys(_FILE_SERVERS, FileServerStorage),
    "hf": HubStorage,
}


def open_remote(url: str) -> FsspecStorage:
    return _CLASSES.get(url.partition("://")[0], FsspecStorage)(url)
