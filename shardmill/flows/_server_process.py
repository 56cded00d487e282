"""A Prefect server with its UI on loopback, which ends when its standard input is closed.

The input closes when the parent ends, even by SIGKILL. The server ignores SIGTERM, which a
supervisor sends to every process at once: the runs must still be able to report their end.
"""

import select
import signal
import sys
import threading

import uvicorn
from prefect.server.api.server import create_app

from shardmill.flows.server_retries import retrying

_STOP_SECONDS = 15


def main(port: int) -> None:
    config = uvicorn.Config(
        retrying(create_app(final=True)),
        host="127.0.0.1",
        port=port,
        log_level="warning",
        timeout_graceful_shutdown=3,
    )
    server = uvicorn.Server(config)

    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # Off the main thread, uvicorn sets no signal handlers.
    serving = threading.Thread(target=server.run, daemon=True)
    serving.start()
    while serving.is_alive() and not select.select([sys.stdin], [], [], 0.5)[0]:
        pass
    server.should_exit = True
    serving.join(_STOP_SECONDS)


if __name__ == "__main__":
    main(int(sys.argv[1]))
