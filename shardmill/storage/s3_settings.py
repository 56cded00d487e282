"""The settings that an S3 location may end in, as in s3://bucket/folder?profile=raw."""

import os
import re
from dataclasses import asdict, dataclass, fields
from difflib import get_close_matches
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import unquote, urlencode

from shardmill._errors import UsageError

_S3 = re.compile(r"(?i)s3a?://")
_NAME = re.compile(r"\?([A-Za-z][\w-]*)=")
_SECRET = re.compile(r"(?i)secret|passw|token|credential|signature|access.?key|^key$|customer")
_ENDPOINT = re.compile(r"https?://([\w.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?(/[\w./~-]*)?")
_VERSION = re.compile(r"@[\w.-]*/?$")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_ARCHIVES = ("GLACIER", "DEEP_ARCHIVE")

# What other tools call them, where that is too far off to pass for a slip.
_OTHER_NAMES = {
    "anon": "anonymous",
    "no_sign_request": "anonymous",
    "skip_signature": "anonymous",
    "endpoint_override": "endpoint",
    "sse": "kms_key",
    "ssekmskeyid": "kms_key",
    "sse_kms_key": "kms_key",
    "verify": "ca_bundle",
}


@dataclass(frozen=True)
class S3Settings:
    """How to reach a bucket, and how to write to it. None of it is secret."""

    profile: str = ""
    endpoint: str = ""
    region: str = ""
    anonymous: bool = False
    ca_bundle: str = ""
    kms_key: str = ""
    acl: str = ""
    storage_class: str = ""

    @cached_property
    def query(self) -> str:
        given = {k: "true" if v is True else v for k, v in asdict(self).items() if v}
        return f"?{urlencode(given, safe=':/').replace('+', '%20')}" if given else ""


_NAMES = [field.name for field in fields(S3Settings)]
_NONE = S3Settings()


def split_settings(location: str) -> tuple[str, S3Settings]:
    """Return the location without its settings, and those. Any other `?` is a name or a pattern.

    An `@VERSION` may come before or after the settings, and stays on the location.
    """
    if "?" in location and _S3.match(location):
        for mark in re.finditer(r"\?", location):
            if found := _parse(location[mark.end() :]):
                version, settings = found
                place = location[: mark.start()]
                return (place.rstrip("/") + version if version else place), settings
    return location, _NONE


def no_such_setting(root: str) -> str:
    """Return a sentence to add where nothing is at `root`, if it seems to end in a setting."""
    found = _NAME.search(root) if _S3.match(root) else None
    return f" {found[1]!r} is not a setting; those are {', '.join(_NAMES)}." if found else ""


@lru_cache(256)  # Each path of an image folder has the same ones.
def _parse(query: str) -> tuple[str, S3Settings] | None:
    version = found[0].rstrip("/") if (found := _VERSION.search(query)) else ""
    pairs = [pair.partition("=") for pair in _VERSION.sub("", query).split("&") if pair]
    names = [name for name, equals, _ in pairs if equals and re.fullmatch(r"[A-Za-z][\w-]*", name)]
    if any(map(_SECRET.search, names)):
        raise UsageError(
            "The s3:// URL may hold a secret, and locations are stored and logged. "
            "Put credentials in an AWS profile, and name that: s3://bucket/folder?profile=NAME."
        )
    if not any(map(_meant, names)) and ("anonymous", "", "") not in pairs:
        return None
    values: dict[str, Any] = {}
    for name, _, value in pairs:
        if name not in _NAMES:
            # Not a stray piece, which may be a part of a password.
            shown = repr(name) if name in names else "What follows an &"
            hint = f"Did you mean {meant!r}?" if (meant := _meant(name)) else ""
            raise UsageError(
                f"{shown} is not a setting of an s3:// URL. "
                + (hint or f"Use: {', '.join(_NAMES)}.")
            )
        if name in values or not value:
            raise UsageError(f"Give {name} once in an s3:// URL, as {name}=VALUE.")
        values[name] = _checked(name, value, is_before_version=bool(version) and name == names[-1])
    if values.get("anonymous") and "profile" in values:
        raise UsageError("An s3:// URL has both profile and anonymous. Give only one of them.")
    return version, S3Settings(**values)


def _meant(name: str) -> str | None:
    name = re.sub("^(aws|s3)_|_(name|url|id)$", "", name.lower().replace("-", "_"))
    close = get_close_matches(name, _NAMES, n=1, cutoff=0.75)
    return _OTHER_NAMES.get(name) or next(iter(close), None)


def _checked(name: str, text: str, *, is_before_version: bool) -> str | bool:
    """No message repeats a value, which may be a secret in the wrong place."""
    value = unquote(text)
    if "?" in text:
        raise UsageError(f"An s3:// URL has a ? after {name}. Join its settings with &.")
    if name == "endpoint":
        found = _ENDPOINT.fullmatch(value)
        # In https://word@other, the word is more likely a token than a host.
        if not found or (is_before_version and not found[2] and "." not in found[1]):
            raise UsageError(
                "The endpoint of an s3:// URL must be like https://host:9000, with no user or "
                "password. Put an @VERSION before the ?."
            )
        return value.rstrip("/")
    if name == "anonymous":
        if value.lower() not in _BOOLEANS:
            raise UsageError("Give anonymous=true or anonymous=false in an s3:// URL.")
        return _BOOLEANS[value.lower()]
    if name == "ca_bundle":
        return os.path.abspath(os.path.expanduser(value))
    if "/" in value and name != "kms_key":
        raise UsageError(f"An s3:// URL has a / in its {name}. Put the whole path before the ?.")
    if name == "storage_class" and (value := value.upper()) in _ARCHIVES:
        raise UsageError(
            f"Files in the storage class {value} cannot be read back at once. "
            "Give another, such as STANDARD_IA or GLACIER_IR."
        )
    return value
