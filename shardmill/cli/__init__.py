"""The `shardmill` command. Internal."""

import atexit
import gc

__all__ = ["main"]


def main() -> None:
    # Searching the imported libraries for garbage, as they load and at the exit, would take a
    # quarter of a small publish.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)

    from shardmill._threads import limit_library_threads
    from shardmill.cli.app import run
    from shardmill.flows._no_telemetry import no_telemetry

    limit_library_threads()
    with no_telemetry():
        run()
