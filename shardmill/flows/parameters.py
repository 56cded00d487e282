"""A flow's parameters, and so its form in Prefect's UI, from the declared options."""

import warnings
from collections.abc import Callable, Collection, Sequence
from inspect import Parameter
from typing import Annotated, Any, ParamSpec, TypeVar, cast

from pydantic import Field

from shardmill._signatures import parameter, with_parameters
from shardmill.tasks.model.declarations import Declaration, Declared, declarations

P = ParamSpec("P")
Result = TypeVar("Result")

# Prefect makes a pydantic model of a flow's arguments at each call, and two have the names of its
# methods.
warnings.filterwarnings("ignore", 'Field name "(validate|schema)" in ', UserWarning)


def takes_parameters(
    cls: Callable[P, Declared], by_position: Sequence[str], without: Collection[str] = ()
) -> Callable[[Callable[..., Result]], Callable[P, Result]]:
    """Give a function of `**given` a parameter for each option of `cls`.

    The function makes the `cls` itself, so that it can report a wrong value in Prefect's UI.

    Args:
        by_position: The parameters that callers may give by position, in that order. The others
            follow them, as keyword-only parameters.
        without: The options of `cls` that the flow does not take.
    """
    declared = declarations(cast(type[Declared], cls))
    names = [*by_position, *(name for name in declared if name not in (*by_position, *without))]
    parameters = [_described(declared[name], kw_only=name not in by_position) for name in names]
    return lambda function: with_parameters(function, parameters)


def _described(declared: Declaration, *, kw_only: bool) -> Parameter:
    # Only the form has the minimum, so that a direct call gets the options class's own error.
    extra: Any = {} if declared.minimum is None else {"minimum": declared.minimum}
    if declared.json_type == int | str:
        # The form opens the tab of the default's type, and a number's box turns 1% into 1.
        tabs = [{"type": "string", "title": "Rows or %"}, {"type": "integer", "title": "Rows only"}]
        extra |= {"anyOf": tabs, "default": str(declared.default)}
    field = Field(description=declared.help, json_schema_extra=extra)
    annotation = Annotated[declared.json_type, field]  # type: ignore[name-defined]
    return parameter(declared.name, annotation, declared.json_default, kw_only=kw_only)
