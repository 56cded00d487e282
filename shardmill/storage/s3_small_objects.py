"""Reading and writing many small S3 objects through obstore.

s3fs spends over a millisecond of Python on each request, and obstore far less. obstore is given the
URL, region, credentials, certificates and encryption that s3fs used. After any failure but
throttling the caller asks s3fs, which has the redirects and the error messages.
"""

import os
import re
import sys
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from botocore.utils import get_environ_proxies
from fsspec.asyn import sync

from shardmill.storage.s3_errors import ThrottledError

# A process's first requests go through s3fs, and so do this many after each failure. A trainer
# that only opens a dataset therefore leaves obstore to the workers that it forks.
REQUESTS_LEFT_TO_S3FS = 32

# obstore asks for credentials again five minutes before they expire, so this is once a minute.
# botocore renews them ten minutes or more ahead.
_CREDENTIALS_LAST = timedelta(minutes=6)
_ENCRYPTION = {
    "ServerSideEncryption": "server_side_encryption",
    "SSEKMSKeyId": "sse_kms_key_id",
    "BucketKeyEnabled": "sse_bucket_key_enabled",
}
_ONLY_FOR_WRITES = ("ACL", "StorageClass")  # obstore cannot send these.

_importing_process: int | None = None


class Route(NamedTuple):
    """Where a bucket's requests go, and the region that they are signed for."""

    url: str
    region: str


def _is_safe_in_this_process() -> bool:
    """obstore hangs in the forked child of a process that used it, as its threads are gone.

    Nothing tells whether it was used, so only the process in which we first import it uses it.
    """
    global _importing_process  # noqa: PLW0603
    if "obstore" not in sys.modules:
        _importing_process = os.getpid()
    return _importing_process == os.getpid()


class SmallObjectClient:
    """A faster way to one bucket, for the process that `fs` belongs to."""

    def __init__(self, fs: Any, bucket: str, routes: Mapping[str, Route]) -> None:
        self._fs, self._bucket, self._routes = fs, bucket, routes
        self._can_write = fs.s3_additional_kwargs.keys().isdisjoint(_ONLY_FOR_WRITES)
        self._left_to_s3fs = REQUESTS_LEFT_TO_S3FS

    def get(self, key: str, span: tuple[int, int] | None, etag: str | None) -> bytes | None:
        """Return the object or a span of it, or None if s3fs must be asked."""
        options = {name: value for name, value in (("range", span), ("if_match", etag)) if value}
        try:
            if key and self._is_ready():
                return bytes(self._store.get(key, options=options).bytes())
        except FileNotFoundError:
            pass
        except Exception as error:
            self._step_back(error)
        return None

    def put(self, key: str, data: bytes) -> bool:
        """Write the object, or return False if s3fs must."""
        try:
            if key and self._can_write and self._is_ready():
                self._store.put(key, data, use_multipart=False)
                return True
        except Exception as error:
            self._step_back(error)
        return False

    def _step_back(self, error: Exception) -> None:
        self._left_to_s3fs = REQUESTS_LEFT_TO_S3FS
        if found := re.search(r"status code: (429|503)", str(error)):
            raise ThrottledError(f"the server answered {found[1]}")

    def _is_ready(self) -> bool:
        if self._left_to_s3fs > 0:
            self._left_to_s3fs -= 1
            return False
        return self._bucket in self._routes and self._store is not None

    @cached_property
    def _store(self) -> Any:
        """None if obstore could not send the very requests that s3fs would."""
        fs, client = self._fs, self._fs.s3
        url, region = self._routes[self._bucket]
        credentials, extras = client._get_credentials(), fs.s3_additional_kwargs
        if extras.keys() - {*_ENCRYPTION, *_ONLY_FOR_WRITES} or get_environ_proxies(url):
            return None
        if not _is_safe_in_this_process():
            return None
        from obstore.store import S3Store

        def current_credentials() -> Any:
            frozen = sync(fs.loop, credentials.get_frozen_credentials)
            return {
                "access_key_id": frozen.access_key,
                "secret_access_key": frozen.secret_key,
                "token": frozen.token,
                "expires_at": datetime.now(UTC) + _CREDENTIALS_LAST,
            }

        config: Any = {
            "endpoint": url,
            "aws_endpoint_url_s3": url,  # Or the variable of that name would win.
            "virtual_hosted_style_request": True,  # This means that the URL names the bucket.
            "region": region,
            "skip_signature": bool(fs.anon),
            **{ours: extras[name] for name, ours in _ENCRYPTION.items() if name in extras},
        }
        http: Any = {
            "allow_http": True,
            "connect_timeout": timedelta(seconds=client.meta.config.connect_timeout),
            "read_timeout": timedelta(seconds=client.meta.config.read_timeout),
            "timeout": timedelta(hours=1),  # For a whole request. The default is 30 seconds.
        }
        if isinstance(bundle := client._endpoint.http_session._verify, str):
            http["root_certificate"] = Path(bundle).read_bytes()
        return S3Store(
            self._bucket,
            config=config,
            client_options=http,
            retry_config={"max_retries": 0},
            credential_provider=current_credentials,
        )
