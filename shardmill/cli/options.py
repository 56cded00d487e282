"""The commands' parameters: those made from declared options, and a few shared ones."""

from collections.abc import Callable, Collection
from dataclasses import MISSING
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any

from typer import Argument, Option

from shardmill._arguments import Locations
from shardmill._errors import UsageError
from shardmill._signatures import parameter, with_parameters
from shardmill._spelling import as_flag
from shardmill.tasks.model.declarations import Declaration, Declared, declarations

Command = Callable[..., None]

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Dataset = Annotated[str, Argument(help=declarations(Locations)["dataset"].help)]
Ref = Annotated[
    str,
    Argument(
        metavar="DATASET[@REF]", help="REF is a version number, a tag or latest (the default)."
    ),
]


def takes_flags(cls: type[Declared], without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Replace a command's `**arguments` with a flag for each option of `cls`.

    The source and the dataset are given by position, ahead of the command's own arguments.
    """
    declared = [item for item in declarations(cls).values() if item.name not in without]
    mappings = [item.name for item in declared if item.container is dict]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def call(**given: Any) -> None:
            command(**given | {name: _pairs(name, given[name] or []) for name in mappings})

        own = [p for p in signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        by_name = [item.replace(kind=item.KEYWORD_ONLY) for item in own]
        return with_parameters(call, [*map(_flag, declared), *by_name])

    return decorate


def _flag(declared: Declaration) -> Parameter:
    name, default, text = declared.name, declared.json_default, declared.help
    if name in declarations(Locations):
        return parameter(name, Annotated[str, Argument(help=text)], MISSING)
    flags = list(dict.fromkeys([as_flag(name), f"--{name.replace('_', '-')}"]))
    typed: Any = declared.held
    if declared.container:
        typed, text = list[str] | None, f"{text} May be repeated."
    elif typed == bool | None or default is True:
        flags = [f"{as_flag(name)}/{as_flag(name, False)}"]
    elif typed not in (bool, int, int | None, float, float | None):
        typed = str | None  # The options class checks and converts the text.
    metavar = declared.metavar or "|".join(declared.choices) or None
    flag = Option(*flags, metavar=metavar, help=text, rich_help_panel=declared.group)
    return parameter(name, Annotated[typed, flag], default)


def _pairs(name: str, texts: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals or pairs.setdefault(key, value) != value:
            raise UsageError(
                f"{as_flag(name)} is {text!r}. Give OLD=NEW once for each name, "
                "such as validation=test."
            )
    return pairs
