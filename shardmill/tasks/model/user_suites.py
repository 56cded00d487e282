"""The user's own suites, as plain data. Reading them does not wait for Great Expectations."""

import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from shardmill._errors import UsageError
from shardmill.storage.locations import open_file
from shardmill.tasks.sources.documents import read_json_object

_ORIGIN = "shardmill_origin"
_SEVERITIES = ("critical", "warning", "info")
_KEYS = ("type", "kwargs", "meta", "description", "severity", "notes", "id", "rendered_content")
_SUITE_KEYS = ("name", "expectations", "meta", "notes", "id", "suite_parameters", _ORIGIN)
_EXAMPLE = '{"name": "mine", "expectations": [{"type": "expect_...", "kwargs": {...}}]}'


@dataclass(frozen=True)
class UserExpectation:
    where: str  # For messages.
    name: str
    table: str
    type: str
    arguments: dict[str, Any]
    warning: bool
    description: str
    parameters: dict[str, Any]

    @property
    def content(self) -> list[Any]:
        return [self.name, self.table, self.type, self.arguments, self.warning, self.parameters]


def read_suites(given: Any) -> list[dict[str, Any]]:
    """Return each suite as JSON, which a flow run can carry."""
    suites = []
    for item in given if isinstance(given, list | tuple) else [given]:
        if isinstance(item, str | os.PathLike):
            storage, file = open_file(item)
            suites.append(read_json_object(storage, file) | {_ORIGIN: storage.url(file.key)})
            continue
        fields = item.to_json_dict() if hasattr(item, "to_json_dict") else item
        try:
            suites.append(json.loads(json.dumps({**fields})))
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"{type(item).__name__} is not a suite that JSON can hold. "
                "Give an ExpectationSuite, its JSON as a dict, or the path of a JSON file."
            ) from error
    return suites


def user_expectations(suites: Sequence[Mapping[str, Any]]) -> list[UserExpectation]:
    return [expectation for suite in suites for expectation in _of_suite(suite)]


def _of_suite(suite: Mapping[str, Any]) -> Iterator[UserExpectation]:
    name, items = suite.get("name"), suite.get("expectations")
    origin = suite.get(_ORIGIN) or f"The suite {name!r}"
    if "expectation_suite_name" in suite:
        raise UsageError(f"{origin} is from Great Expectations 0.x. Save it again with 1.x.")
    if not (name and isinstance(name, str) and items and isinstance(items, list)):
        raise UsageError(f"{origin} needs a name and an expectation or more, like {_EXAMPLE}.")
    for key in sorted(suite.keys() - {*_SUITE_KEYS}):
        raise UsageError(f"{origin} has the unknown key {key!r}. A table belongs in meta.")
    for number, item in enumerate(items, 1):
        where = f"{origin}, expectation {number},"
        if not (isinstance(item, dict) and isinstance(item.get("type"), str)):
            raise UsageError(f"{where} has no type. A suite is like {_EXAMPLE}.")
        for key in sorted(item.keys() - {*_KEYS}):
            raise UsageError(
                f"{where} has the unknown key {key!r}. Arguments belong in kwargs, "
                "and a table or a name in meta."
            )
        arguments = dict(_object(item, "kwargs", where))
        try:
            json.dumps(arguments, allow_nan=False)
        except ValueError as error:
            raise UsageError(f"{where} has NaN or infinity. For no bound, leave it out.") from error
        meta = _object(suite, "meta", origin) | _object(item, "meta", where)
        for key in sorted(meta.keys() - {"table", "name"}):  # Other keys are the user's own.
            for meant in get_close_matches(key.lower(), ["table", "name"], cutoff=0.75):
                raise UsageError(f"{where} has {key!r} in meta. Did you mean {meant!r}?")
        severity = str(
            arguments.pop("severity", None) or item.get("severity") or "critical"
        ).lower()
        if severity not in _SEVERITIES:
            raise UsageError(f"{where} has severity {severity!r}. Give critical, warning or info.")
        yield UserExpectation(
            where=where,
            name=str(meta.get("name", name)),
            table=str(meta.get("table", "manifest")),
            type=item["type"],
            arguments=arguments,
            warning=severity != "critical",
            description=str(item.get("description") or ""),
            parameters=_object(suite, "suite_parameters", origin),
        )


def _object(fields: Mapping[str, Any], key: str, where: str) -> dict[str, Any]:
    if not isinstance(found := fields.get(key) or {}, dict):
        raise UsageError(f'{where} has {key} that is not an object. Write it like {{"key": 1}}.')
    return found


def check_user_expectations(
    own: Sequence[UserExpectation], tables: Sequence[str], taken: Collection[str]
) -> None:
    """Each must be on one of `tables`, and may not have a name that is `taken`."""
    for item in own:
        if item.table not in tables:
            raise UsageError(
                f"{item.where} is on the table {item.table!r}. Give one of: {', '.join(tables)}."
            )
        if item.name in taken:
            raise UsageError(f"{item.where} has the name of a built-in check. Give another.")
