"""The keys of the file that `shardmill serve` reads. docs/reference/config.md describes them."""

from collections.abc import Collection
from dataclasses import MISSING
from datetime import date
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model

import shardmill.flows.parameters  # noqa: F401  It silences pydantic's warning about `validate`.
from shardmill._arguments import (
    NOT_IN_BACKFILL,
    NOT_IN_CONFIG,
    ScheduleOptions,
    VacuumArguments,
    WaitingOptions,
)
from shardmill.flows.alert_options import AlertOptions
from shardmill.tasks.model.declarations import Declaration, Declared, declarations
from shardmill.tasks.options import Options

CONFIG_FORMAT_VERSION = 1


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, frozen=True)


def _section_of(cls: type[Declared], without: Collection[str] = (), **defaults: Any) -> Any:
    """Make a section with a key for each option of `cls`. `defaults` replace the declared ones."""
    keys: dict[str, Any] = {
        name: _key(declared, defaults.get(name, declared.json_default))
        for name, declared in declarations(cls).items()
        if name not in without
    }
    return create_model(cls.__name__, __base__=_Section, **keys)


def _key(declared: Declaration, default: Any) -> tuple[Any, Any]:
    typed = declared.json_type
    if declared.container is list:
        typed = Annotated[list[str] | None, BeforeValidator(_as_list)]
    elif typed == int | str:
        typed, default = str, str(default)
    elif typed == str | None:
        typed = Annotated[str | None, BeforeValidator(_date_as_text)]
    return typed, Field(... if default is MISSING else default, ge=declared.minimum)


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


def _date_as_text(value: object) -> object:
    return str(value) if isinstance(value, date) else value  # TOML reads 2015-03-10 as a date.


class Publish(_section_of(Options, without=NOT_IN_CONFIG)):  # type: ignore[misc]
    def arguments(self) -> dict[str, Any]:
        """Return the options that are set, in the order in which they are declared."""
        return dict(self.model_dump(exclude_defaults=True))


# Nobody watches a scheduled run, so by default it waits for its source.
class Waiting(_section_of(WaitingOptions, quiet="1m", retries=12)):  # type: ignore[misc]
    pass


class Retention(_section_of(VacuumArguments, without=("dataset", "dry_run"))):  # type: ignore[misc]
    keep: Annotated[int | None, Field(ge=1)] = None  # Without it, no vacuum is scheduled.
    schedule: str = "30 12 * * *"
    partitions: Annotated[int | None, Field(ge=1)] = None


class DatasetConfig(_section_of(ScheduleOptions)):  # type: ignore[misc]
    source: str
    destination: str
    schedule: str | None = None
    lag_days: Annotated[int, Field(ge=0, le=3650)] = ScheduleOptions.lag_days
    arrival: Waiting = Waiting()
    publish: Publish = Publish()
    retention: Retention | None = None
    form_fields: Annotated[list[str], BeforeValidator(_as_list)] = Field(default_factory=list)

    @property
    def vacuum(self) -> Retention | None:
        """The retention, if it asks for a vacuum."""
        return self.retention if self.retention and self.retention.keep else None

    @property
    def not_for_backfill(self) -> list[str]:
        """The options that pick the splits, without which a backfill would publish other data."""
        given = self.publish.arguments()
        return [name for name in NOT_IN_BACKFILL if name in given and name != "partition"]

    def publish_arguments(self) -> dict[str, Any]:
        """Return the options for each publish and backfill, with the retention's window."""
        size = self.retention and self.retention.partitions
        return self.publish.arguments() | ({"keep_partitions": size} if size else {})


class Alerts(_section_of(AlertOptions)):  # type: ignore[misc]
    def options(self) -> AlertOptions:
        return AlertOptions(**self.model_dump())


class Config(_Section):
    format_version: Annotated[int, Field(ge=1)] = CONFIG_FORMAT_VERSION
    concurrent_runs: Annotated[int, Field(ge=1)] = 4
    alerts: Alerts = Alerts()
    datasets: Annotated[dict[str, DatasetConfig], Field(min_length=1)]
