"""The `shardmill` command. Internal."""

__all__ = ["main"]


def main() -> None:
    from shardmill.cli.app import run

    run()
