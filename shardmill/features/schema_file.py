"""Reading and checking a declared schema, from a file or from a dict."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from shardmill._errors import UsageError
from shardmill.features.schema import FORMAT_VERSION, Carried, Categorical, ClickSchema, Dense
from shardmill.formats.config_text import MAX_BYTES, parse_tree
from shardmill.storage.locations import open_file

TAKEN_NAMES = ("den_fea", "spa_fea", "label", "dense", "category")  # In records and in batches.

_SECTIONS: dict[str, Any] = {"dense": Dense, "categorical": Categorical, "columns": Carried}
_OTHER_WORDS = {
    **dict.fromkeys(("sparse", "categories", "ids"), "categorical"),
    **dict.fromkeys(("numeric", "numerical", "continuous"), "dense"),
    **dict.fromkeys(("carried", "carry", "keep"), "columns"),
    **{"target": "label", "buckets": "hash", "default": "missing", "delimiter": "separator"},
}
_MOST_LISTED = 20


def read_schema(given: str | os.PathLike[str] | Mapping[str, Any]) -> ClickSchema:
    """One error lists every mistake, each with its key."""
    where, tree = "The schema", given
    if isinstance(given, str | os.PathLike):
        storage, file = open_file(given)
        where, data = storage.root, storage.read_range(file.key, 0, min(file.size, MAX_BYTES + 1))
        tree = parse_tree(data, where, "a schema", keeps_empty_keys=True)
    if not isinstance(tree, Mapping):
        raise UsageError(
            f"{where} holds no keys. It needs `label`, and `dense` or `categorical`. "
            "Get a draft with: shardmill schema SOURCE --label COLUMN"
        )
    found = str(tree.get("format_version", ""))
    if found.isdecimal() and int(found) > FORMAT_VERSION:
        raise UsageError(
            f"{where} has format version {found}, but this shardmill reads up to "
            f"{FORMAT_VERSION}. Upgrade shardmill."
        )
    fields = {
        key: _entries(value) if key in _SECTIONS else value
        for key, value in tree.items()
        if value is not None
    }
    fields |= {"ignore": [fields["ignore"]]} if isinstance(fields.get("ignore"), str) else {}
    try:
        schema = ClickSchema.model_validate(fields)
        mistakes = [*_contradictions(schema)]
    except ValidationError as error:
        mistakes = [_explained(problem, fields) for problem in error.errors()]
    if mistakes:
        raise UsageError("\n  ".join([f"{where} cannot be used:", *mistakes[:_MOST_LISTED]]))
    return schema


def _entries(section: Any) -> Any:
    """A section is a mapping from names to settings, or a list of names or of such mappings."""
    if isinstance(section, Mapping):
        return [_entry(*item) for item in section.items()]
    if isinstance(section, str):
        return [{"name": section}]
    if not isinstance(section, list | tuple):
        return section
    entries: list[Any] = []
    for item in section:
        is_whole = isinstance(item, Mapping) and isinstance(item.get("name"), str)
        is_nested = isinstance(item, Mapping) and not is_whole
        entries += _entries(item) if is_nested else [item if is_whole else {"name": item}]
    return entries


def _entry(name: Any, settings: Any) -> dict[str, Any]:
    if settings is not None and not isinstance(settings, Mapping):
        return {"name": name, "": settings}  # `_explained` knows this key.
    return {**{k: v for k, v in (settings or {}).items() if v is not None}, "name": name}


def _explained(problem: Any, fields: Mapping[str, Any]) -> str:
    steps, kind = [*problem["loc"]], problem["type"]
    if len(steps) > 1 and steps[0] in _SECTIONS:
        steps[1] = fields[steps[0]][steps[1]].get("name")
    key = ".".join(str(step) for step in steps if step != "")
    if kind == "missing":
        return f"{key}: It is missing. Add it."
    if kind in ("extra_forbidden", "invalid_key"):
        model = _SECTIONS[steps[0]] if len(steps) > 1 else ClickSchema
        known = [name for name in model.model_fields if name != "name"]
        if steps[-1] == "":
            return f"{key}: It must be {{}}, or hold some of these keys: {', '.join(known)}."
        unknown = str(steps[-1]).lower()
        close = get_close_matches(_OTHER_WORDS.get(unknown, unknown), known, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"The keys are: {', '.join(known)}."
        return f"{key}: There is no such key. {hint}"
    if kind == "tuple_type":
        return f"{key}: It must list the columns' names."
    return f"{key}: {problem['msg'].replace('Input', 'It').replace('String', 'It')}."


def _contradictions(schema: ClickSchema) -> Iterator[str]:
    if not (schema.dense or schema.categorical):
        yield "dense, categorical: Both are empty. Name a column in one of them."
    for section in _SECTIONS:
        for name, times in Counter(entry.name for entry in getattr(schema, section)).items():
            if times > 1:
                yield f"{section}.{name}: It is there twice. Remove one."
            if name == schema.label and section != "columns":
                yield f"{section}.{name}: It is the label, so a model must not see it. Remove it."
            if name in TAKEN_NAMES and section == "columns":
                yield f"columns.{name}: Records or batches use that name. Rename the column."
    by_name = {entry.name: entry for entry in schema.categorical}
    for entry in schema.categorical:
        yield from (f"categorical.{entry.name}.{text}" for text in _of_column(entry, by_name))
    for name, times in Counter(schema.header).items():
        if times > 1 and name in schema.names:
            yield f"header: It has {name} twice. Rename one."


def _of_column(entry: Categorical, by_name: Mapping[str, Categorical]) -> Iterator[str]:
    if entry.hash and entry.min_count:
        yield "min_count: A hashed column is not counted. Remove hash or min_count."
    if entry.separator and not entry.length:
        yield "length: It is missing. With a separator, say how many keys a row keeps."
    if (owner := entry.vocabulary_of) is None:
        return
    if owner not in by_name or owner == entry.name:
        close = get_close_matches(owner, by_name.keys() - {entry.name}, n=1)
        hint = f"Did you mean {close[0]}?" if close else "Name one that is."
        yield f"vocabulary_of: {owner} is not another categorical column. {hint}"
    elif further := by_name[owner].vocabulary_of:
        yield f"vocabulary_of: {owner} has none of its own. Name {further}."
    for key in ("hash", "min_count"):
        if getattr(entry, key):
            yield f"{key}: It follows from vocabulary_of. Set it on {owner}."
