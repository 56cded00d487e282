"""A Prefect server with its UI on loopback, which ends when its standard input does.

That happens when the parent ends, even by SIGKILL.
"""

import shardmill.flows._no_telemetry  # noqa: F401, I001

import os
import sys
import threading
import time

import uvicorn
from prefect.server.api.server import create_app

_STOP_SECONDS = 15


def main(port: int) -> None:
    config = uvicorn.Config(
        create_app(final=True),
        host="127.0.0.1",
        port=port,
        log_level="warning",
        timeout_graceful_shutdown=3,
    )
    server = uvicorn.Server(config)

    def stop_with_parent() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        server.should_exit = True
        time.sleep(_STOP_SECONDS)
        os._exit(1)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    server.run()


if __name__ == "__main__":
    main(int(sys.argv[1]))
