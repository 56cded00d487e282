"""The layout of a command's `--help`."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand


class GroupedCommand(TyperCommand):
    """Lists options under their groups. Typer does so only with Rich, which is slow to import."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = defaultdict(list, Arguments=[], Options=[])
        for item in self.get_params(ctx):
            plain = "Arguments" if item.param_type_name == "argument" else "Options"
            if record := item.get_help_record(ctx):
                groups[getattr(item, "rich_help_panel", None) or plain].append(record)
        for title, records in groups.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)
