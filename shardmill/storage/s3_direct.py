"""Plain GETs and PUTs, signed by botocore and sent from the calling thread.

s3fs spends over a millisecond of one event loop on each request, which is the limit for small
objects. This path only ever succeeds: on anything else the caller asks again through s3fs, which
has the retries, the redirects and the errors. Endpoint and credentials are those that s3fs found.
"""

import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import urllib3
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.httpsession import get_cert_path
from botocore.utils import get_environ_proxies
from fsspec.asyn import sync

_RENEWED_AFTER_SECONDS = 60  # botocore renews credentials ten minutes or more before they expire.
_MOST_FAILURES_IN_A_ROW = 8  # Then, as for a bucket in another region, wait for the renewal.
_PROBE_KEY = "key"


class DirectClient:
    """For one bucket, in one process."""

    def __init__(self, fs: Any, bucket: str, connections: int, read_timeout: float) -> None:
        self._fs, self._bucket = fs, bucket
        self._pools = urllib3.PoolManager(
            maxsize=connections,
            retries=False,
            timeout=urllib3.Timeout(connect=fs.connect_timeout, read=read_timeout),
            ca_certs=get_cert_path(fs.session.get_config_variable("ca_bundle") or True),
        )
        self._route: tuple[str, Any] | None = None
        self._renew_at, self._failures = 0.0, 0

    def get(self, key: str, headers: Mapping[str, str]) -> bytes | None:
        return self._send("GET", key, headers, b"", 206 if "Range" in headers else 200)

    def put(self, key: str, data: bytes) -> bool:
        return self._send("PUT", key, {}, data, 200) is not None

    def _send(
        self, method: str, key: str, headers: Mapping[str, str], body: bytes, success: int
    ) -> bytes | None:
        try:
            if time.monotonic() > self._renew_at:
                self._renew_at, self._failures = time.monotonic() + _RENEWED_AFTER_SECONDS, 0
                self._route = None
                self._route = sync(self._fs.loop, self._find_route)
            route = self._route
            # With no key it would name the bucket, and an HTTP client would resolve dots.
            is_plain = key and "/." not in f"/{key}"
            if not (route and is_plain) or self._failures >= _MOST_FAILURES_IN_A_ROW:
                return None
            request = AWSRequest(method, route[0] + quote(key, safe="/~"), headers, body)
            route[1].add_auth(request)
            reply = self._pools.urlopen(
                method,
                request.url,
                body=body if method == "PUT" else None,
                headers=dict(request.headers.items()),
                redirect=False,
                decode_content=False,
            )
            if reply.status == success and "Content-Length" in reply.headers:
                self._failures = 0
                return reply.data
            self._failures += reply.status not in (404, 412)
        except Exception:
            self._failures += 1
        return None

    async def _find_route(self) -> tuple[str, Any] | None:
        """What precedes a key in its URL, and the signer."""
        client, credentials = await self._fs.get_s3(), await self._fs.session.get_credentials()
        where = {"Bucket": self._bucket, "Key": _PROBE_KEY}
        url = (await client.generate_presigned_url("get_object", where)).partition("?")[0]
        if credentials is None or get_environ_proxies(url):
            return None
        frozen = await credentials.get_frozen_credentials()
        return url.removesuffix(_PROBE_KEY), S3SigV4Auth(frozen, "s3", client.meta.region_name)
