"""Giving a function the parameters that an options class declares."""

import textwrap
from collections.abc import Callable, Collection, Iterable
from dataclasses import MISSING
from functools import wraps
from inspect import Parameter, Signature, cleandoc, signature
from typing import Any, ParamSpec, TypeVar, cast

from shardmill.tasks.model.declarations import Declaration, Declared, declarations

P = ParamSpec("P")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])


def parameter(name: str, annotation: Any, default: Any, *, kw_only: bool = True) -> Parameter:
    kind = Parameter.KEYWORD_ONLY if kw_only else Parameter.POSITIONAL_OR_KEYWORD
    default = Parameter.empty if default is MISSING else default
    return Parameter(name, kind, default=default, annotation=annotation)


def with_parameters(
    function: Callable[..., Result], parameters: Iterable[Parameter]
) -> Callable[..., Result]:
    """Wrap `function`, which takes any keyword arguments, in one that takes `parameters`.

    `function` gets every argument by name, with the defaults filled in. Typer, Prefect and `help`
    see the parameters as if they were written out.
    """
    ordered = sorted(parameters, key=lambda item: item.kind)
    shown = Signature(ordered, return_annotation=signature(function).return_annotation)

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Result:
        try:
            bound = shown.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{function.__name__}() {error}") from None
        bound.apply_defaults()
        return function(**bound.arguments)

    del wrapper.__wrapped__  # Prefect would look through it, at the parameters of `function`.
    vars(wrapper)["__signature__"] = shown
    wrapper.__annotations__ = {item.name: item.annotation for item in ordered}
    wrapper.__annotations__["return"] = shown.return_annotation
    return wrapper


def takes(
    cls: Callable[P, Declared], without: Collection[str] = ()
) -> Callable[[Callable[..., Result]], Callable[P, Result]]:
    """Give a function of `*args, **kwargs` the parameters of `cls`, and their help.

    mypy and pyright take the parameters from the constructor of `cls`. Jedi finds them only if the
    function calls `cls(*args, **kwargs)`.
    """
    declaring = cast(type[Declared], cls)
    declared = [item for item in declarations(declaring).values() if item.name not in without]
    parameters = [_python_parameter(item) for item in declared]
    return lambda function: documented(declaring)(with_parameters(function, parameters))


def _python_parameter(declared: Declaration) -> Parameter:
    is_converted = declared.accepted != declared.held  # Then None stands for its empty default.
    default = (declared.default or None) if is_converted else declared.default
    return parameter(declared.name, declared.accepted, default, kw_only=declared.kw_only)


def documented(cls: type[Declared]) -> Callable[[Function], Function]:
    """Add the declared help of a function's parameters to its docstring, ahead of "Returns:"."""

    def decorate(function: Function) -> Function:
        declared = declarations(cls)
        texts = [
            f"{n}: {declared[n].help}" for n in signature(function).parameters if n in declared
        ]
        lines = [
            textwrap.fill(t, 92, initial_indent=" " * 4, subsequent_indent=" " * 8) for t in texts
        ]
        section = "\n".join(["Args:", *lines, "", "Returns:"])
        function.__doc__ = cleandoc(function.__doc__ or "").replace("Returns:", section, 1)
        return function

    return decorate
