"""The `shardmill` command. Internal."""

__all__ = ["main"]


def main() -> None:
    from shardmill.cli.app import run
    from shardmill.flows._no_telemetry import no_telemetry

    with no_telemetry():
        run()
