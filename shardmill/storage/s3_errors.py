"""Turning an S3 client's errors into `StorageError`s that say what to do."""

import os
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from botocore import exceptions as boto

from shardmill._errors import StorageError
from shardmill.storage.base import MissingFileError
from shardmill.storage.s3_settings import S3Settings

_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_SHORTEST_SECRET = 8  # Hiding a key such as "test" would garble every path that holds the word.
_SECRET_PLACES = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=Credential=)[^/]+|(?<=Signature=)\w+")
_FEWER = "Check the server, or raise AWS_MAX_ATTEMPTS, then run again."
_BAD_CREDENTIALS = (
    boto.NoCredentialsError,
    boto.PartialCredentialsError,
    boto.SSOError,
    boto.TokenRetrievalError,
)
_BAD_SETTINGS = (
    boto.ProfileNotFound,
    boto.ConfigParseError,
    boto.InvalidConfigError,
    boto.ParamValidationError,
    ValueError,
)
# Each says that the request was damaged or slow on its way.
_PASSING = ("RequestTimeout", "BadDigest", "IncompleteBody", "XAmzContentSHA256Mismatch")


class PreconditionError(StorageError):
    """The condition on a request did not hold."""


class ConflictError(StorageError):
    """Another conditional write to the key is in flight."""


class ThrottledError(StorageError):
    """The server asks for fewer requests."""


class UploadGoneError(StorageError):
    """The multipart upload was completed or aborted."""


def raise_explained(
    error: Exception, problem: str, bucket: str, settings: S3Settings, secrets: Sequence[str]
) -> NoReturn:
    cause = error.__cause__ if isinstance(error.__cause__, boto.ClientError) else error
    ours = _translate(cause, problem, bucket, settings)
    ours.args = (f"{problem}{_without_secrets(str(ours).removeprefix(problem), secrets)}",)
    # Prefect logs a failure's whole chain, and servers and clients echo keys in their messages.
    raise ours from None


def _without_secrets(text: str, secrets: Sequence[str]) -> str:
    for secret in (*secrets, *(os.environ.get(name, "") for name in _SECRET_VARIABLES)):
        if len(secret.strip()) >= _SHORTEST_SECRET:
            text = text.replace(secret.strip(), "***")
    return _SECRET_PLACES.sub("***", text)


def _check_keys(settings: S3Settings) -> str:
    if settings.anonymous:
        return "Check that the bucket is public, or leave out anonymous=true."
    keys = (
        f"the keys of the profile {settings.profile!r}"
        if settings.profile
        else "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (or AWS_PROFILE)"
    )
    return f"Check {keys}, and their permissions on the bucket and on any KMS key."


def _endpoint(settings: S3Settings) -> str:
    return "the endpoint" if settings.endpoint or settings.profile else "AWS_ENDPOINT_URL"


def _translate(
    error: BaseException, problem: str, bucket: str, settings: S3Settings
) -> StorageError:
    if isinstance(error, boto.ClientError):
        return _translate_reply(error.response, problem, bucket, settings)
    reason = (str(error) or type(error).__name__).rstrip(".")
    if isinstance(error, ThrottledError):
        return ThrottledError(f"{problem}: {reason}. {_FEWER}", transient=True)
    if isinstance(error, _BAD_CREDENTIALS):
        return StorageError(f"{problem}: {reason}. {_check_keys(settings)}")
    if "CERTIFICATE_VERIFY_FAILED" in reason:
        return StorageError(
            f"{problem}: {reason}. Name the server's certificate authority in AWS_CA_BUNDLE, "
            "or end the URL with ?ca_bundle=FILE."
        )
    if isinstance(error, _BAD_SETTINGS):
        reason = reason.split(": Bucket name must")[0].replace("\n", " ")
        return StorageError(f"{problem}: {reason}. Check the URL and the AWS settings.")
    return StorageError(
        f"{problem}: {reason}. Check the network and {_endpoint(settings)}, then run again.",
        transient=True,
    )


def _translate_reply(
    reply: dict[str, Any], problem: str, bucket: str, settings: S3Settings
) -> StorageError:
    code = str(reply.get("Error", {}).get("Code", ""))
    status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    if code == "NoSuchBucket":
        return StorageError(
            f"{problem}: the bucket {bucket!r} does not exist. "
            f"Create it, or check its name and {_endpoint(settings)}."
        )
    if code == "NoSuchUpload":
        return UploadGoneError(f"{problem}: its upload was ended. Run again.", transient=True)
    if status == 404:
        return MissingFileError(f"{problem}: no such key. Check the URL, or restore the file.")
    if status == 412:
        return PreconditionError(f"{problem}: {code}.")
    if status == 409:
        return ConflictError(f"{problem}: {code}. Run again.", transient=True)
    if status == 416:
        return StorageError(f"{problem}: the file is probably cut short. Copy it again.")
    if status in (401, 403) or code in ("ExpiredToken", "InvalidToken"):
        return StorageError(f"{problem}: access denied ({code}). {_check_keys(settings)}")
    if status in (429, 503) or "Throttl" in code:
        return ThrottledError(f"{problem}: the server answered {code}. {_FEWER}", transient=True)
    message = reply.get("Error", {}).get("Message", "")
    transient = status >= 500 or status in (200, 408, 429) or code in _PASSING
    return StorageError(
        f"{problem}: the server answered {code} ({message}). Check the server, then run again.",
        transient=transient and status != 501,
    )
