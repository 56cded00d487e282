"""A commented schema, as `shardmill schema` prints it."""

import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from shardmill._words import count, plain
from shardmill.features.schema import FORMAT_VERSION
from shardmill.storage.locations import Location, open_storage
from shardmill.tasks.sources.listing import list_source

if TYPE_CHECKING:
    from shardmill.tasks.clicks.drafting.roles import Role

_SECTIONS = {
    "dense": "Numbers. Each may have transform: log1p, and missing: its value when empty.",
    "categorical": "Keys. Each may have min_count: N, or hash: N ids in place of a vocabulary.",
    "columns": "Carried as they are, for open_dataset(columns=...).",
    "ignore": "Left out.",
}
_PLAIN = re.compile(r"(?!(null|true|false|yes|no|on|off|y|n)$)[a-z_][a-z0-9_]*", re.IGNORECASE)
_MOST_INDENT = 56


def draft_schema(
    source: Location, label: str, *, header: Sequence[str] = (), exclude: Sequence[str] = ()
) -> str:
    """Draft a schema for a click log from a sample of its rows.

    Args:
        source: Parquet or delimited text: a folder, a file or a pattern, on disk or at a URL.
        label: The column that a model should predict.
        header: The columns' names, for text files that have no header.
        exclude: Files or folders of the source to leave out, as patterns.

    Returns:
        YAML text that `publish` takes as `schema`, once it is saved. Its comments give each
        column's type and distinct values, and why any column is left out.

    Raises:
        SourceError: The source cannot be read, or has no such label.

    Example:
        Path("schema.yaml").write_text(shardmill.draft_schema("raw/clicks", "clicked"))
    """
    from shardmill.tasks.clicks.drafting.roles import label_comment, role_of
    from shardmill.tasks.clicks.drafting.sample import take_sample

    listing = list_source(open_storage(source), None, exclude)
    sample = take_sample(listing, label, header)
    lines = [(f"format_version: {FORMAT_VERSION}", "")]
    lines.append((f"label: {_yaml(sample.label.name)}", label_comment(sample)))
    lines += [(f"header: [{', '.join(map(_yaml, header))}]", "")] if header else []
    roles = {column.name: role_of(column, sample) for column in sample.others}
    for section, about in _SECTIONS.items():
        if own := {name: role for name, role in roles.items() if role.section == section}:
            lines += [("", ""), (f"# {about}", ""), (f"{section}:", "")]
            lines += [(_entry(name, role, roles), role.comment) for name, role in own.items()]
    width = min(max(len(text) for text, comment in lines if comment), _MOST_INDENT)
    of_all = f"{sample.files_read:,} of " if sample.files_read < sample.files else ""
    title = f"# A draft, from {count(sample.rows, 'row')} of {of_all}{count(sample.files, 'file')}."
    commented = (f"{text:{width}}  # {_one_line(note)}" if note else text for text, note in lines)
    return "\n".join([f"{title} Check each column's place.", *commented, ""])


def _entry(name: str, role: "Role", roles: dict[str, "Role"]) -> str:
    if role.section == "ignore":
        return f"  - {_yaml(name)}"
    settings = dict(role.settings)
    owner = roles.get(settings.get("vocabulary_of", ""))
    if owner and (owner.section != "categorical" or "vocabulary_of" in owner.settings):
        del settings["vocabulary_of"]
    return f"  {_yaml(name)}: {{{', '.join(f'{key}: {_yaml(v)}' for key, v in settings.items())}}}"


def _yaml(value: Any) -> str:
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=not str(value).isprintable())


def _one_line(text: str) -> str:
    return plain(text).replace("\n", " ")
