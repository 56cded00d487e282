"""Turning an S3 client's errors into `StorageError`s that say what to do."""

import os
import re
from typing import Any, NoReturn

from botocore import exceptions as boto

from shardmill._errors import StorageError
from shardmill.storage.base import MissingFileError

_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_SHORTEST_SECRET = 8  # Hiding a key such as "test" would garble every path that holds the word.
_SECRET_PLACES = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=Credential=)[^/]+|(?<=Signature=)\w+")
_CHECK_KEYS = (
    "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (or AWS_PROFILE), "
    "and their permissions on the bucket."
)


class PreconditionError(StorageError):
    """The condition on a request did not hold."""


class ConflictError(StorageError):
    """Another conditional write to the key is in flight."""


class UploadGoneError(StorageError):
    """The multipart upload was completed or aborted."""


def raise_explained(error: Exception, problem: str, bucket: str) -> NoReturn:
    cause = error.__cause__ if isinstance(error.__cause__, boto.ClientError) else error
    ours = _translate(cause, problem, bucket)
    ours.args = (f"{problem}{_without_secrets(str(ours).removeprefix(problem))}",)
    # Prefect logs a failure's whole chain, and servers and clients echo keys in their messages.
    raise ours from None


def _without_secrets(text: str) -> str:
    for name in _SECRET_VARIABLES:
        if len(secret := os.environ.get(name, "").strip()) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return _SECRET_PLACES.sub("***", text)


def _translate(error: BaseException, problem: str, bucket: str) -> StorageError:
    if isinstance(error, boto.ClientError):
        return _translate_reply(error.response, problem, bucket)
    reason = (str(error) or type(error).__name__).rstrip(".")
    if isinstance(error, boto.NoCredentialsError | boto.PartialCredentialsError):
        return StorageError(f"{problem}: {reason}. {_CHECK_KEYS}")
    if isinstance(error, boto.ProfileNotFound | boto.ParamValidationError | ValueError):
        reason = reason.split(": Bucket name must")[0].replace("\n", " ")
        return StorageError(f"{problem}: {reason}. Check the URL and the AWS settings.")
    return StorageError(
        f"{problem}: {reason}. Check the network and AWS_ENDPOINT_URL, then run again.",
        transient=True,
    )


def _translate_reply(reply: dict[str, Any], problem: str, bucket: str) -> StorageError:
    code = str(reply.get("Error", {}).get("Code", ""))
    status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    if code == "NoSuchBucket":
        return StorageError(
            f"{problem}: the bucket {bucket!r} does not exist. "
            "Create it, or check its name and AWS_ENDPOINT_URL."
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
        return StorageError(f"{problem}: access denied ({code}). {_CHECK_KEYS}")
    message = reply.get("Error", {}).get("Message", "")
    transient = status >= 500 or status in (200, 408, 429) or code == "RequestTimeout"
    return StorageError(
        f"{problem}: the server answered {code} ({message}). Check the server, then run again.",
        transient=transient and status != 501,
    )
