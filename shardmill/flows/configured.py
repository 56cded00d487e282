"""Whether a Prefect server is configured. Prefect is slow to import, so that is avoided."""

import os
import re
import sys
from pathlib import Path

from shardmill.flows._no_telemetry import no_telemetry


def server_is_configured() -> bool:
    if "prefect" not in sys.modules and not _may_be_configured():
        return False
    with no_telemetry():
        from prefect.settings import get_current_settings

    return bool(get_current_settings().api.url)


def _may_be_configured() -> bool:
    if os.environ.get("PREFECT_API_URL"):
        return True
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
    profiles = os.environ.get("PREFECT_PROFILES_PATH") or home / "profiles.toml"
    signs = {
        profiles: b"PREFECT_API_URL",
        ".env": b"PREFECT_",
        "prefect.toml": b"url",
        "pyproject.toml": rb"tool\.prefect",
    }
    return bool(os.environ.get("PREFECT_PROFILE")) or any(
        os.path.isfile(path)
        and os.access(path, os.R_OK)
        and re.search(sign, Path(path).read_bytes(), re.IGNORECASE)
        for path, sign in signs.items()
    )
