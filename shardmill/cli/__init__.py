"""The `shardmill` command. Internal."""

__all__ = ["main"]


def main() -> None:
    from shardmill._threads import limit_library_threads
    from shardmill.cli.app import run
    from shardmill.flows._no_telemetry import no_telemetry

    limit_library_threads()
    with no_telemetry():
        run()
