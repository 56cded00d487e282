"""How an option is declared.

An option is a field of an options class. The command line, the Python functions, the flows' forms,
the serve config and the reference page are all made from these fields. The command line imports
this module and the options classes at every start, so they must import nothing slow.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cache
from inspect import get_annotations
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    Literal,
    Self,
    TypeVar,
    cast,
    dataclass_transform,
    get_args,
    get_origin,
)

from shardmill._errors import UsageError
from shardmill._spelling import option

Accepted = TypeVar("Accepted")
Held = TypeVar("Held")
Part = TypeVar("Part", bound="Declared")
Class = TypeVar("Class", bound=type)


class Converted(Generic[Accepted, Held]):
    """The type of an option that accepts `Accepted` and holds it as `Held`, after `convert`."""

    if TYPE_CHECKING:  # Type checkers take the constructor's type from __set__.

        def __get__(self, instance: object, owner: object) -> Held: ...
        def __set__(self, instance: object, value: Accepted) -> None: ...


@dataclass(frozen=True)
class Declaration:
    """All that is known of one option. `declare` describes the fields that have no comment."""

    default: Any
    help: str
    metavar: str | None
    choices: tuple[str, ...]
    minimum: int | None
    json_type: Any
    is_one_value: bool
    setting: bool
    convert: Callable[[Any], Any] | None
    check: Callable[[Any], str | None] | None
    kw_only: bool
    name: str = ""  # The field's.
    group: str = ""  # The `title` of the class that declares it.
    accepted: Any = None  # The type that Python callers may give.
    held: Any = None  # The type of the attribute.

    @property
    def json_default(self) -> Any:
        """The default in a form, a config or a flag, where an empty list or mapping is None."""
        return (self.default or None) if self.container else self.default

    @property
    def container(self) -> type | None:
        """`list` or `dict` if the option holds several values."""
        if self.is_one_value:
            return None
        origins: list[Any] = [get_origin(t) for t in (self.json_type, *get_args(self.json_type))]
        return list if list in origins else dict if dict in origins else None


def declare(
    *,
    default: Any = MISSING,
    help: str,
    metavar: str | None = None,
    choices: tuple[str, ...] = (),
    minimum: int | None = None,
    json_type: Any = None,
    is_one_value: bool = False,
    setting: bool = True,
    convert: Callable[[Any], Any] | None = None,
    check: Callable[[Any], str | None] | None = None,
    kw_only: bool = True,
) -> Any:
    """Declare an option, as a field of a class that is decorated with `options_class`.

    Args:
        default: The value when the option is left out, or is given as None.
        help: What the option does, in words that suit every front door.
        metavar: What stands for the value in `--help`. In the serve config, a FILE option of
            `publish` is relative to the config's folder.
        choices: The only values allowed. A `Literal` type gives them too.
        minimum: For a whole number, the least value allowed.
        json_type: The type in a flow's form, if it does not follow from the type that is held.
        is_one_value: Whether a dict of `json_type` is one document, and not several values.
        setting: Whether the option changes the converted files. If so, a shard is converted again
            when the value changes, and the value that is held must be JSON.
        convert: Turns an accepted value into the one that is held. It also gets values that it
            made itself, when options are copied.
        check: Returns the remedy, such as "Give 1 or more.", if the value that is held is wrong.
        kw_only: False for an argument that may be given by position.
    """
    return _as_field(Declaration(**locals()))


def same_as(cls: "type[Declared]", name: str) -> Any:
    """Declare an option as `cls` does, in a class that takes only a few options of `cls`."""
    return _as_field(declarations(cls)[name])


def _as_field(declared: Declaration) -> Any:
    rest: dict[str, Any] = {"kw_only": declared.kw_only, "metadata": {Declaration: declared}}
    if isinstance(declared.default, dict | list):
        return field(default_factory=declared.default.copy, **rest)
    return field(default=declared.default, **rest)


# No frozen_default: with it, mypy gives an inherited `Converted` field its accepted type.
@dataclass_transform(kw_only_default=True, field_specifiers=(declare,))
def options_class(cls: Class) -> Class:
    """Make a frozen, keyword-only dataclass of a subclass of `Declared`."""
    return dataclass(frozen=True, kw_only=True)(cls)  # type: ignore[return-value]


@options_class
class Declared:
    """Options that convert and check their values when they are made.

    A subclass checks how its options go together in `__post_init__`, after calling this one's.
    """

    title: ClassVar[str] = "Options"  # The heading of the class's own options in `--help`.

    def __post_init__(self) -> None:
        for name, declared in declarations(type(self)).items():
            value = getattr(self, name)
            if value is None and declared.default is not MISSING:
                value = copy(declared.default)
            elif value is not declared.default:
                value = declared.convert(value) if declared.convert else value
                if remedy := _remedy(declared, value):
                    raise UsageError(f"{option(name)} is {value!r}. {remedy}")
            object.__setattr__(self, name, value)

    def only(self, cls: type[Part]) -> Part:
        """Return the options that `cls` declares too, as an instance of `cls`."""
        return cls.among(vars(self))

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """Make the options from those of `arguments` that this class declares."""
        return cls(**{name: arguments[name] for name in declarations(cls) if name in arguments})

    def changed(self) -> dict[str, Any]:
        """Return the options whose values are not their defaults."""
        return {
            name: getattr(self, name)
            for name, declared in declarations(type(self)).items()
            if getattr(self, name) != declared.default
        }


def declarations(cls: type[Declared]) -> Mapping[str, Declaration]:
    """Map the name of each option of `cls`, inherited ones first, to its declaration."""
    return _declarations(cast(type, cls))


@cache
def _declarations(cls: type) -> Mapping[str, Declaration]:
    found = {}
    for item in fields(cls):
        declared: Declaration = item.metadata[Declaration]
        is_converted = get_origin(item.type) is Converted
        accepted, held = get_args(item.type) if is_converted else (item.type, item.type)
        literals = [part for part in (held, *get_args(held)) if get_origin(part) is Literal]
        choices = get_args(literals[0]) if literals else declared.choices
        owner = next(c for c in cls.__mro__ if item.name in get_annotations(c))
        found[item.name] = replace(
            declared,
            name=item.name,
            group=owner.title,  # type: ignore[attr-defined]
            accepted=accepted,
            held=held,
            choices=choices,
            json_type=declared.json_type or _json_type(held, choices, declared.default is None),
        )
    return found


def _json_type(held: Any, choices: tuple[str, ...], is_optional: bool) -> Any:
    if choices:
        allowed: Any = Literal[choices]
        return allowed | None if is_optional else allowed
    plain: Any = {Mapping: dict, Sequence: list}.get(get_origin(held))
    return plain[get_args(held)] | None if plain else held


def _remedy(declared: Declaration, value: object) -> str | None:
    if declared.choices and value not in declared.choices:
        return f"Give {' or '.join(declared.choices)}."
    if declared.minimum is not None and not (type(value) is int and value >= declared.minimum):
        return f"Give a whole number of {declared.minimum} or more."
    return declared.check(value) if declared.check else None
