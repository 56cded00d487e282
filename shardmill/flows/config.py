"""Reading and checking the file that `shardmill serve` is given."""

import asyncio
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import date, datetime, timedelta
from difflib import get_close_matches
from itertools import combinations
from typing import Any

from prefect.schedules import Cron, Interval, Schedule
from prefect.server.schemas.schedules import CronSchedule
from pydantic import ValidationError

from shardmill._errors import SourceError, UsageError
from shardmill._spelling import as_key, spelled
from shardmill.flows.alert_options import AlertOptions
from shardmill.flows.config_sections import (
    CONFIG_FORMAT_VERSION,
    Alerts,
    Config,
    DatasetConfig,
    Publish,
    Retention,
    Waiting,
)
from shardmill.flows.forms import field_names
from shardmill.formats.config_text import MAX_BYTES, parse_tree
from shardmill.storage.locations import key_inside, open_storage
from shardmill.store.durations import parse_duration
from shardmill.store.versions import open_for_writing
from shardmill.tasks.kinds import KINDS
from shardmill.tasks.model.declarations import declarations
from shardmill.tasks.options import Options
from shardmill.tasks.pipeline import days
from shardmill.tasks.pipeline.snapshot import check_options
from shardmill.tasks.quality import gate
from shardmill.tasks.sources.arrival import Arrival

_NAME = re.compile(r"\w[\w.-]*")
_SHORTEST_INTERVAL = timedelta(seconds=1)


def schedule_of(text: str, timezone: str) -> Schedule:
    """Make a schedule from a cron expression, or from an interval such as 6h."""
    try:
        if re.fullmatch(r"[0-9.]+ ?[a-z].*", text) and len(text.split()) < 5:
            interval = parse_duration(text, "It")
            if interval >= _SHORTEST_INTERVAL:
                # A fixed anchor, so that a restart neither moves the times nor repeats a run.
                anchor = datetime(2024, 1, 1, tzinfo=days.time_zone(timezone))
                return Interval(interval, anchor_date=anchor, timezone=timezone)
        # Prefect reads a sixth field as seconds, where other schedulers have them first.
        elif len(text.split()) <= 5 and _fires(CronSchedule(cron=text, timezone=timezone)):
            return Cron(text, timezone=timezone)
    except ValueError:
        pass
    raise UsageError(
        f'{text!r} is not a schedule that can fire. Give a cron expression such as "0 2 * * *" '
        "(minute, hour, day, month, weekday), or an interval such as 6h."
    )


def _fires(cron: CronSchedule) -> bool:
    return bool(asyncio.run(cron.get_dates(n=1)))  # The 31st of February parses, but never comes.


def load_config(path: str) -> Config:
    """Read a config and make its paths absolute. One error lists every mistake, with its key."""
    tree = _read_tree(path := os.fspath(path))
    found = str(tree.get("format_version", ""))
    if found.isdecimal() and int(found) > CONFIG_FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {found}, but this shardmill reads up to "
            f"{CONFIG_FORMAT_VERSION}. Upgrade shardmill."
        )
    mistakes, folder = _Mistakes(), os.path.dirname(os.path.abspath(path))
    config, sections, datasets = None, tree.get("datasets"), {}
    try:
        config = Config.model_validate(tree)
    except ValidationError as error:
        mistakes += map(_explained, error.errors())
    for name, section in sections.items() if isinstance(sections, dict) else ():
        with suppress(ValidationError):  # Reported above.
            datasets[name] = _checked(name, DatasetConfig.model_validate(section), folder, mistakes)
    mistakes += _collisions(datasets)
    with suppress(ValidationError):  # Reported above.
        for name, value in Alerts.model_validate(tree.get("alerts", {})):
            with mistakes.at(f"alerts.{name}"):
                AlertOptions(**{name: value})
    if config is None or mistakes:
        raise UsageError("\n  ".join([f"{path} cannot be served:", *mistakes]))
    return config.model_copy(update={"datasets": datasets})


def _read_tree(path: str) -> dict[str, Any]:
    if not path.lower().endswith((".yaml", ".yml", ".toml")):
        raise UsageError(f"{path} is not a config. Its name must end in .yaml, .yml or .toml.")
    try:
        with open(path, "rb") as file:
            tree = parse_tree(file.read(MAX_BYTES + 1), path, "a config")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if not isinstance(tree, dict):
        raise UsageError(f"{path} holds no keys. It needs `datasets`, with a section for each.")
    return tree


def _collisions(datasets: Mapping[str, DatasetConfig]) -> Iterator[str]:
    """Two datasets may share a destination only if they publish different partitions."""

    def partition(dataset: DatasetConfig) -> str | None:
        is_dated = days.is_dated(dataset.source)
        return "{date}" if is_dated else dataset.publish.arguments().get("partition")

    for (first, a), (second, b) in combinations(datasets.items(), 2):
        if a.destination == b.destination and len({partition(a), partition(b)} - {None}) < 2:
            yield (
                f"datasets.{second}.destination: {first} publishes there too, and each would "
                "replace the other's data. Give it another destination."
            )


class _Mistakes(list[str]):
    @contextmanager
    def at(self, key: str) -> Iterator[None]:
        try:
            with spelled(as_key):
                yield
        except (UsageError, SourceError) as error:
            self.append(f"{key}: {error}")


def _checked(name: str, dataset: DatasetConfig, folder: str, mistakes: _Mistakes) -> DatasetConfig:
    key, before = f"datasets.{name}", len(mistakes)
    if not _NAME.fullmatch(name):
        mistakes.append(f"{key}: Name a dataset in letters, digits, . _ and -.")
    source, destination = dataset.source, dataset.destination
    with mistakes.at(f"{key}.source"):
        source = _located(source, folder)
        if days.is_dated(source):
            days.check_dated(source, Options())
        elif dataset.lag_days:
            raise UsageError("lag_days is set, so it must hold {date}.")
    with mistakes.at(f"{key}.destination"):
        destination = open_for_writing(_located(destination, folder)).location
        if days.is_dated(destination):
            raise UsageError("It holds {date}, but every day goes to one dataset. Take that out.")
        if (
            len(mistakes) == before
            and key_inside(*map(open_storage, (destination, source))) is not None
        ):
            raise UsageError("It holds the source. Give two places.")

    zone = "UTC"
    with mistakes.at(f"{key}.timezone"):
        zone = days.time_zone(dataset.timezone).key
    if dataset.schedule is not None:
        with mistakes.at(f"{key}.schedule"):
            schedule_of(dataset.schedule, zone)
    if retention := dataset.retention:
        with mistakes.at(f"{key}.retention.schedule"):
            schedule_of(retention.schedule, zone)
        with mistakes.at(f"{key}.retention.grace"):
            parse_duration(retention.grace, "It")
    mistakes += (f"{key}.{mistake}" for mistake in _retention_mistakes(dataset))
    mistakes += (f"{key}.form_fields: {mistake}" for mistake in _form_mistakes(dataset))
    with mistakes.at(f"{key}.arrival.marker"):
        Arrival.of(dataset.arrival.marker, "0")
    for field in ("quiet", "retry_delay"):
        with mistakes.at(f"{key}.arrival.{field}"):
            parse_duration(getattr(dataset.arrival, field), "It")

    publish = _checked_options(f"{key}.publish", dataset.publish, source, folder, mistakes)
    update = {"source": source, "destination": destination, "publish": publish}
    checked: DatasetConfig = dataset.model_copy(update=update)
    return checked


def _retention_mistakes(dataset: DatasetConfig) -> Iterator[str]:
    """Each mistake starts with its key inside the dataset."""
    retention = dataset.retention
    if retention and not (retention.keep or retention.partitions):
        yield "retention.keep: It is missing. Add it, or retention.partitions, or both."
    elif retention and not retention.keep:
        for name in sorted(retention.model_fields_set & {"grace", "schedule"}):
            yield f"retention.{name}: It is for the vacuum. Add retention.keep, or take it out."
    sizes = {
        "retention.partitions": retention and retention.partitions,
        "publish.keep_partitions": dataset.publish.keep_partitions,
    }
    given = [key for key, size in sizes.items() if size]
    if len(given) > 1:
        yield f"{given[1]}: {given[0]} sets the same window. Give only one."
    elif given and not days.is_dated(dataset.source):
        yield (
            f"{given[0]}: The source has no {{date}}, so its runs add no partitions. "
            "Put {date} in the source, or take this out."
        )


def _form_mistakes(dataset: DatasetConfig) -> Iterator[str]:
    known = field_names()
    for name in dataset.form_fields:
        if name not in known:
            yield f"No flow has the parameter {name!r}. {_closest(name.replace('-', '_'), known)}"


def _checked_options(
    key: str, publish: Publish, source: str, folder: str, mistakes: _Mistakes
) -> Publish:
    """Add the options one at a time, so that each mistake is reported at the key that makes it."""
    kinds = [KINDS[publish.kind]] if publish.kind else list(KINDS.values())
    accepted: dict[str, Any] = {}
    options = Options()
    for name, given in publish.arguments().items():
        with mistakes.at(f"{key}.{name}"):
            value = _with_absolute_paths(name, given, folder)
            if name == "vocabulary":
                value = _located(value, folder)
            extended = replace(options, **{name: value})
            check_options(extended, kinds)
            if name == "suite":
                gate.check_suites(extended)
            if name == "partition" and days.is_dated(source):
                days.check_dated("{date}", extended)
            options, accepted[name] = extended, value
    checked: Publish = publish.model_copy(update=accepted)
    return checked


def _with_absolute_paths(name: str, value: Any, folder: str) -> Any:
    """Resolve an option whose metavar is FILE against the config's folder."""
    if declarations(Options)[name].metavar != "FILE" or isinstance(value, dict):
        return value
    if isinstance(value, list):
        return [_with_absolute_paths(name, item, folder) for item in value]
    file = open_storage(_located(value, folder))
    if file.is_local and not (days.is_dated(value) or file.stat("")):
        raise UsageError(f"{file.root} does not exist. Check the path.")
    return file.location


def _located(location: str, folder: str) -> str:
    if re.search(r"\$[{A-Za-z_]", location):
        raise UsageError("It holds a $, and variables are not filled in. Write it out.")
    if re.search(r"[{}]", days.on_day(location, date.today())):
        open_storage(location)
        raise UsageError(
            "Its braces are not {date}, or {date:FORMAT}, which are all that is filled in."
        )
    if open_storage(location).is_local and "://" not in location:
        location = os.path.join(folder, os.path.expanduser(location))
    return open_storage(location).location


def _explained(problem: Any) -> str:
    """Word one of pydantic's errors. The value is left out, since it may be a misplaced secret."""
    *parents, last = (str(step) for step in problem["loc"])
    key, kind = ".".join([*parents, last]), problem["type"]
    if kind == "missing":
        return f"{key}: It is missing. Add it."
    if kind == "extra_forbidden":
        return f"{key}: There is no such key. {_suggestion(parents, last)}"
    if kind in ("dict_type", "model_type"):
        what = (
            "each dataset's name, with its keys below it"
            if key == "datasets"
            else "keys and values"
        )
        return f"{key}: It must hold {what}."
    if kind == "list_type":
        return f"{key}: It must be a {'path' if last == 'suite' else 'name'}, or a list of them."
    return f"{key}: {problem['msg'].replace('Input', 'It')}."


def _suggestion(parents: list[str], unknown: str) -> str:
    sections: dict[str, Any] = {"arrival": Waiting, "publish": Publish, "retention": Retention}
    section = sections[parents[2]] if parents[2:] else DatasetConfig if parents else Config
    section = Alerts if parents == ["alerts"] else section
    if re.search("(?i)secret|password|token|access.?key|credential", unknown):
        return "Credentials come from the environment, never from this file."
    if unknown == "alerts" or unknown in Alerts.model_fields:
        return "Alerts are set for all datasets, under alerts at the top of the file."
    for name, inner in {"": DatasetConfig, **sections}.items():
        if section not in (Config, Alerts) and unknown in inner.model_fields:
            return f"It belongs {f'under {name}' if name else 'directly under the dataset'}."
    return _closest(_OTHER_WORDS.get(unknown, unknown), list(section.model_fields))


def _closest(unknown: str, known: list[str]) -> str:
    close = get_close_matches(unknown.lower(), known, n=1)
    return f"Did you mean {close[0]}?" if close else f"The keys are: {', '.join(known)}."


_OTHER_WORDS = {"dataset": "destination", "cron": "schedule", "options": "publish"}
