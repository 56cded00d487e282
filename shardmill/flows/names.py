"""Names for flow runs, their artifacts and their datasets.

Each starts with the dataset's folder, and ends with what tells two folders of one name apart.
"""

import hashlib
import re

from prefect.runtime import flow_run

from shardmill._errors import ShardmillError
from shardmill.storage.locations import open_storage


def dataset_name(root: str, *details: object) -> str:
    """Name a dataset, such as "clicks in s3://team-a". `details` follow the folder."""
    parent, _, folder = root.rpartition("/")
    words = [str(detail) for detail in details if detail]
    if parent.endswith(":/"):  # The dataset is a whole bucket.
        return " ".join([root, *words])
    return " ".join([folder, *words, "in", parent or "/"])


def run_name(verb: str, *details: object) -> str:
    """Name the current flow run, such as "publish clicks 2026-01-31 in s3://team-a"."""
    try:
        root = open_storage(flow_run.parameters["dataset"]).root
    except ShardmillError:  # The flow itself reports it, and the location may hold a secret.
        return verb
    return f"{verb} {dataset_name(root, *details)}"


def artifact_key(root: str, name: str) -> str:
    """Return the key of an artifact's history in the UI, such as "clicks-gate--team-a-3f9a0c17"."""
    *parents, folder = root.rpartition("://")[2].split("/")
    place = parents[:1] if "://" in root else parents[-1:]  # The bucket, or the folder above.
    # A key has only letters, digits and dashes, so words alone would not tell a_b from a/b.
    digest = hashlib.sha256(root.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{_dashed(folder, name)}--{_dashed(*place, digest)}"


def _dashed(*texts: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", " ".join(texts).lower()))
