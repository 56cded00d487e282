"""Signed links, which open one stored HTML page in a browser that has no credentials."""

from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from aiobotocore.config import AioConfig
from fsspec.asyn import sync

from shardmill.storage.base import Storage
from shardmill.storage.remote import FsspecStorage
from shardmill.storage.s3 import S3Storage

_LIFETIME = timedelta(days=7)  # The longest that S3 and Google Cloud Storage allow.
_SECONDS = int(_LIFETIME.total_seconds())
# Files are stored without a type, so a browser would download them.
_HTML = "text/html"
_AS_PAGE = {
    "gs": {"version": "v4", "response_type": _HTML},
    "abfs": {"content_type": _HTML},
}


class SignedLink(NamedTuple):
    url: str  # Whoever has it can read the page, so never log it.
    expires_at: datetime
    may_end_sooner: bool = False  # It ends with the temporary credentials that signed it.


def signed_link(storage: Storage, key: str) -> SignedLink | None:
    """Return a link to the page at `key`, or None if the storage cannot sign links."""
    expires_at = datetime.now(UTC) + _LIFETIME
    if isinstance(storage, S3Storage):
        fs, place = storage._fs, {"Bucket": storage._bucket, "Key": storage._object(key)}
        url = sync(fs.loop, _presign, fs, place, sync(fs.loop, _signing_region, fs, place))
        return SignedLink(url, expires_at, "X-Amz-Security-Token=" in url)
    if not isinstance(storage, FsspecStorage):
        return None
    fs = storage._fs
    as_page = next((_AS_PAGE[name] for name in _AS_PAGE if name in fs.protocol), {})
    try:
        return SignedLink(fs.sign(storage._at(key), expiration=_SECONDS, **as_page), expires_at)
    except NotImplementedError:
        return None


def _client(fs: Any, **changes: str) -> Any:
    """Make a client like that of `fs`, which would presign in a way that newer buckets refuse."""
    config = AioConfig(**fs.config_kwargs | {"signature_version": "s3v4"})
    arguments = {"endpoint_url": fs.endpoint_url, **fs.client_kwargs, **changes}
    return fs.session.create_client("s3", config=config, **arguments)


async def _signing_region(fs: Any, place: dict[str, str]) -> str:
    """Return the region in which a request succeeds. A client follows redirects; a link cannot."""
    regions: list[str] = []
    async with _client(fs) as client:
        client.meta.events.register(
            "after-call.s3", lambda context, **_: regions.append(context["signing"]["region"])
        )
        await client.head_object(**place)
    return regions[-1]


async def _presign(fs: Any, place: dict[str, str], region: str) -> str:
    async with _client(fs, region_name=region) as client:
        # Regions that opened after March 2019 refuse the global endpoint.
        client.meta.events.register(
            "before-parameter-build.s3",
            lambda context, **_: context.update(use_global_endpoint=False),
        )
        request = {**place, "ResponseContentType": _HTML, "ResponseContentDisposition": "inline"}
        return str(await client.generate_presigned_url("get_object", request, _SECONDS))
