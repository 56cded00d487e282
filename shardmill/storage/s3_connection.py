"""A process's S3 clients, made from a location's settings and then the user's AWS settings."""

import os
import threading
from typing import Any

import fsspec
import s3fs
from aiobotocore.session import AioSession

from shardmill.storage.s3_retries import MOST_IN_FLIGHT, Sender
from shardmill.storage.s3_settings import S3Settings
from shardmill.storage.s3_small_objects import Route, SmallObjectClient

_READ_TIMEOUT = 60


class Connection:
    def __init__(self, settings: S3Settings) -> None:
        options = _options(settings)
        self.routes: dict[str, Route] = {}  # By bucket, once a request for an object has worked.
        options["session"].register("needs-retry.s3", self._note_route)
        self.fs = s3fs.S3FileSystem(use_listings_cache=False, skip_instance_cache=True, **options)
        self.fs.retries = 1
        self.fs.connect()
        self.sender = Sender(self.fs.session.get_config_variable("max_attempts"))
        self._small_objects: dict[str, SmallObjectClient] = {}

    def small_objects(self, bucket: str) -> SmallObjectClient:
        return self._small_objects.get(bucket) or self._small_objects.setdefault(
            bucket, SmallObjectClient(self.fs, bucket, self.routes)
        )

    @property
    def server(self) -> str:
        """What a bucket's name is unique within."""
        endpoint: str = self.fs.s3.meta.endpoint_url.rstrip("/")
        return "aws" if endpoint.endswith(".amazonaws.com") else endpoint

    @property
    def secrets(self) -> list[str]:
        held = getattr(self.fs.s3._get_credentials(), "__dict__", {})
        names = ("access_key", "secret_key", "token")  # Those that get renewed start with _.
        return [value for name, value in held.items() if name.lstrip("_") in names and value]

    def _note_route(self, request_dict: dict[str, Any], response: Any, **_: Any) -> None:
        """Only a reply tells where a bucket is, since botocore follows redirects to its region."""
        context = request_dict["context"]
        asked = context.get("s3_redirect", {}).get("params", {})
        if response and response[0].status_code < 300 and "Key" in asked:
            url = request_dict["url"].partition("?")[0].rsplit("/", asked["Key"].count("/") + 1)[0]
            region = context.get("signing", {}).get("region") or context["client_region"]
            self.routes[asked["Bucket"]] = Route(url, region)


def _options(settings: S3Settings) -> dict[str, Any]:
    """Return s3fs's arguments. Each replaces fsspec's configured one, so those are merged in."""
    configured = fsspec.config.apply_config(s3fs.S3FileSystem, {})
    client = dict(configured.get("client_kwargs") or {})
    client.setdefault("endpoint_url", configured.get("endpoint_url"))
    options: dict[str, Any] = {"endpoint_url": None}
    if settings.profile:
        session = AioSession(profile=settings.profile)
        client = {name: value for name, value in client.items() if not name.startswith("aws_")}
        client |= _of_profile(session)
        options |= dict.fromkeys(("key", "secret", "token", "username", "password", "anon"))
    else:
        session = configured.get("session") or AioSession(profile=configured.get("profile"))
    client |= _given(
        endpoint_url=settings.endpoint, region_name=settings.region, verify=settings.ca_bundle
    )
    if isinstance(bundle := client.get("verify"), str) and not os.path.isfile(bundle):
        raise ValueError(f"the CA bundle {bundle} does not exist")
    config = {"max_pool_connections": MOST_IN_FLIGHT, "read_timeout": _READ_TIMEOUT}
    retries = {"retries": {"total_max_attempts": 1}}  # `Sender` repeats them.
    return options | {
        **_given(anon=settings.anonymous),
        "session": session,
        "client_kwargs": client,
        "config_kwargs": config | (configured.get("config_kwargs") or {}) | retries,
        "s3_additional_kwargs": _for_writes(settings, configured.get("s3_additional_kwargs") or {}),
    }


def _of_profile(session: Any) -> dict[str, Any]:
    """botocore prefers the AWS variables, but those are for the locations that name no profile."""
    profile = session.get_scoped_config()
    service = session.full_config.get("services", {}).get(profile.get("services"), {}).get("s3", {})
    return _given(
        endpoint_url=service.get("endpoint_url") or profile.get("endpoint_url"),
        region_name=profile.get("region"),
        verify=os.path.expanduser(profile.get("ca_bundle", "")),
    )


def _for_writes(settings: S3Settings, configured: dict[str, Any]) -> dict[str, Any]:
    """s3fs adds each of these to every request that takes it."""
    # obstore reads these variables by itself, so s3fs's writes must follow them too.
    key = os.environ.get("AWS_SSE_KMS_KEY_ID")
    variables = _given(
        ServerSideEncryption=os.environ.get("AWS_SERVER_SIDE_ENCRYPTION") or (key and "aws:kms"),
        SSEKMSKeyId=key,
        BucketKeyEnabled=os.environ.get("AWS_SSE_BUCKET_KEY_ENABLED", "").lower() in ("true", "1"),
    )
    own = _given(
        SSEKMSKeyId=settings.kms_key, ACL=settings.acl, StorageClass=settings.storage_class
    )
    merged = variables | configured | own
    if settings.kms_key and merged.get("ServerSideEncryption") != "aws:kms:dsse":
        merged["ServerSideEncryption"] = "aws:kms"
    return merged


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}


_connecting: dict[int, threading.Lock] = {}  # By process, since a fork may copy a held lock.
_connections: dict[object, Connection] = {}


def connect(settings: S3Settings) -> Connection:
    """Keep one for each process, settings and set of AWS variables, which s3fs's cache ignores."""
    variables = tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_")))
    identity = (os.getpid(), settings, variables)
    # Or each of a new worker's fetching threads would spend 0.3 s on a client of its own.
    with _connecting.setdefault(os.getpid(), threading.Lock()):
        if identity not in _connections:
            _connections[identity] = Connection(settings)
    return _connections[identity]
