"""Names for flow runs and their artifacts."""

import re

from prefect.runtime import flow_run


def run_name(verb: str, *details: object) -> str:
    """Name the current flow run, such as "publish clicks 2026-01-31"."""
    dataset = re.split("[?#]", flow_run.parameters["dataset"])[0].rstrip("/")
    words = (verb, re.split("[/@]", dataset)[-1], *(str(detail) for detail in details if detail))
    return " ".join(words)


def artifact_key(root: str, name: str) -> str:
    """Return the key under which the UI shows an artifact's history from run to run."""
    return "-".join([*re.findall("[a-z0-9]+", root.rpartition("/")[2].lower()), name])
