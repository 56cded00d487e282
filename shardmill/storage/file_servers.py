"""Storage on FTP, SFTP, SMB and HDFS, which have real folders, and show a file as it is written."""

import posixpath
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from shardmill._errors import StorageError
from shardmill.storage.base import BLOCK_BYTES, TEMPORARY, Append, Data, MissingFileError
from shardmill.storage.remote import FsspecStorage


class FileServerStorage(FsspecStorage):
    concurrency = 4  # Each request in flight takes a connection, and servers allow only a few.

    def write(self, key: str, data: Data) -> None:
        with self.writer(key) as append:
            append(data)

    @contextmanager
    def writer(self, key: str, size: int | None = None) -> Iterator[Append]:
        # The root is itself the file when the key is empty.
        folder = self._at("") if key else posixpath.dirname(self._at(""))
        temporary = f"{folder}/{TEMPORARY}/{secrets.token_hex(12)}"
        with self._explained("write", key):
            fs, target = self._fs, self._at(key)
            self._make_folder_for(temporary)
            file = fs.open(temporary, "wb", block_size=BLOCK_BYTES)

        def append(data: Data) -> None:
            with self._explained("write", key):
                file.write(bytes(data))

        try:
            yield append
            with self._explained("write", key):
                file.close()
                self._make_folder_for(target)
                if fs.isfile(target):  # SMB and HDFS do not rename over a file.
                    fs.rm_file(target)
                fs.mv(temporary, target)
        except BaseException:
            with suppress(Exception):
                file.close()
                fs.rm_file(temporary)
            raise

    def create(self, key: str, data: bytes) -> bool:
        if is_absent := self.stat(key) is None:
            self.write(key, data)
        return is_absent

    def copy(self, source_key: str, key: str) -> None:
        self.write(key, self.read(source_key))

    def delete(self, key: str) -> None:
        try:
            super().delete(key)
        except StorageError:
            if self.stat(key) is not None:  # FTP gives one error for missing and for forbidden.
                raise

    def delete_folder(self, folder: str) -> None:
        super().delete_folder(folder)
        with suppress(MissingFileError), self._explained("delete", folder):
            fs = self._fs
            for path in sorted(fs.find(self._at(folder), withdirs=True), reverse=True):
                fs.rmdir(path)

    def _make_folder_for(self, path: str) -> None:
        fs, folder = self._fs, posixpath.dirname(path)
        if folder.strip("/") and not fs.isdir(folder):
            self._make_folder_for(folder)
            try:
                fs.mkdir(folder)
            except Exception:
                if not fs.isdir(folder):  # Another thread may have just made it.
                    raise
