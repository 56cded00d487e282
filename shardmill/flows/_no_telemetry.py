"""Keeping Prefect's telemetry off in what shardmill starts, and only there."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# The environment of a Prefect server that sends nothing.
SERVER_ENVIRONMENT = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}

_lock = threading.Lock()
_earlier_values: list[str | None] = []  # One for each open block. The first is the user's own.


@contextmanager
def no_telemetry() -> Iterator[None]:
    """Keep Prefect's client from reporting on its own import, on new flows and on their runs.

    The client's only switch is the variable DO_NOT_TRACK, which it reads at each event. The
    variable is set until the last such block ends, in whichever thread.
    """
    with _lock:
        _earlier_values.append(os.environ.get("DO_NOT_TRACK"))
        os.environ["DO_NOT_TRACK"] = "1"
    try:
        yield
    finally:
        with _lock:
            if (earlier := _earlier_values.pop()) is None:
                os.environ.pop("DO_NOT_TRACK", None)
            else:
                os.environ["DO_NOT_TRACK"] = earlier
