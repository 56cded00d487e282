"""The commands that correct images by their ids."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

import shardmill
from shardmill._arguments import CorrectionArguments
from shardmill.cli.options import AsJson, takes_flags
from shardmill.cli.text import print_result

if TYPE_CHECKING:
    from shardmill import CorrectionResult


@takes_flags(CorrectionArguments)
def relabel(
    file: Annotated[str, Argument(help="A CSV with the columns id and label.")],
    as_json: AsJson = False,
    **arguments: Any,
) -> None:
    """Make a new version in which some images have other labels. Later publishes keep them."""
    _correct(shardmill.relabel, file, arguments, "relabelled", as_json)


@takes_flags(CorrectionArguments)
def remove(
    file: Annotated[str, Argument(help="A CSV with the column id.")],
    as_json: AsJson = False,
    **arguments: Any,
) -> None:
    """Make a new version without some images. Later publishes leave them out too."""
    _correct(
        shardmill.remove,
        file,
        arguments,
        "no longer removed" if arguments["undo"] else "removed",
        as_json,
    )


def _correct(
    function: Callable[..., "CorrectionResult"],
    file: str,
    arguments: dict[str, Any],
    done: str,
    as_json: bool,
) -> None:
    from shardmill.cli.progress import shown_progress
    from shardmill.tasks.pipeline.summaries import of_correction

    dataset = arguments.pop("dataset")
    with shown_progress():
        result = function(dataset, file, **arguments)
    print_result(result, of_correction(result, dataset, done), as_json)
