"""Write options.md from the declared options: python docs/reference/make_options.py."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import MISSING
from pathlib import Path

from shardmill import _arguments as arguments
from shardmill._spelling import as_flag
from shardmill.flows.config_sections import Waiting
from shardmill.tasks.model.declarations import Declaration, Declared, declarations
from shardmill.tasks.options import Options

PAGE = Path(__file__).with_name("options.md")


def _listed(names: Iterable[str]) -> str:
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} and {last}" if others else last


def _row(item: Declaration, *, flags: bool, settings: bool) -> Iterator[str]:
    yield f"`{item.name}`"
    if flags:
        value = item.metavar or "|".join(item.choices)
        by_position = item.name in declarations(arguments.Locations)
        yield item.name.upper() if by_position else f"`{f'{as_flag(item.name)} {value}'.strip()}`"
    default = item.json_default
    yield "required" if default is MISSING else "" if default is None else f"`{default!r}`"
    if settings:
        yield "yes" if item.setting else ""
    yield item.help + (" The flag may be repeated." if flags and item.container else "")


def _table(items: Iterable[Declaration], *, flags: bool = True, settings: bool = False) -> str:
    head = ["Name", *["Flag"] * flags, "Default", *["Setting"] * settings, "Meaning"]
    rows = [head, ["---"] * len(head), *(_row(i, flags=flags, settings=settings) for i in items)]
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in rows)
    return "\n".join(f"| {line} |" for line in lines)


def _own(cls: type[Declared], without: Collection[str]) -> list[Declaration]:
    return [item for item in declarations(cls).values() if item.name not in without]


def page() -> str:
    options = declarations(Options)
    groups = defaultdict(list)
    for item in options.values():
        groups[item.group].append(item)
    kinds = "\n\n".join(f"### {t}\n\n{_table(items, settings=True)}" for t, items in groups.items())
    waiting = _listed(
        f"{name}: {key.default}"
        for name, key in Waiting.model_fields.items()
        if key.default != declarations(arguments.WaitingOptions)[name].default
    )
    publish = declarations(arguments.PublishArguments)
    return f"""\
<!-- Made by `python docs/reference/make_options.py`. To change a row, edit its declaration. -->

# Options

An option has the same name as a keyword argument in Python, as a parameter of a flow, and as a key
in the config of `shardmill serve`. On the command line it is a flag.

## publish

{_table(_own(arguments.PublishArguments, options))}

The options below are also the keys under `publish` in the config, except for \
{_listed(arguments.NOT_IN_CONFIG)}.
A setting is an option that changes the converted files: when its value changes, the source is
converted again. An option of another kind than the dataset's is refused.

{kinds}

## backfill

`backfill` takes the options of `publish`, except for {_listed(arguments.NOT_IN_BACKFILL)}.
Its own are:

{_table(_own(arguments.BackfillArguments, options))}

## publish_flow

The flow takes the options of `publish`, and these:

{_table(_own(arguments.PublishFlowArguments, publish), flags=False)}

In the config, {_listed(declarations(arguments.ScheduleOptions))} go directly under the dataset.
{_listed(declarations(arguments.WaitingOptions))} go under `arrival`, where the defaults differ:
{waiting}.

## convert

In Python this is `shardmill.convert_parquet_to_imagenet_folder`.

{_table(_own(arguments.ConvertArguments, ()))}

## drop

The names of the partitions follow the dataset.

{_table(_own(arguments.DropArguments, ()))}

## vacuum

{_table(_own(arguments.VacuumArguments, ()))}
"""


if __name__ == "__main__":
    PAGE.write_text(page())
