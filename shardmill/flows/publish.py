"""`publish_flow`: the steps of a publish as Prefect tasks."""

import shardmill.flows._no_telemetry  # noqa: F401, I001

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, TypeVar, cast

from prefect import State, flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext
from prefect.utilities.annotations import quote

from shardmill.flows.server import newest_task_run
from shardmill.store.retries import RETRY_DELAYS, is_worth_retrying
from shardmill.tasks.engine import Pending, run_bounded
from shardmill.tasks.jobs import Job, Outcome, run_job
from shardmill.tasks.options import Options
from shardmill.tasks.progress import current_progress
from shardmill.tasks.publish import publish
from shardmill.tasks.results import PublishResult

T = TypeVar("T")

# Prefect makes a pydantic model of the flow's arguments at each call, and one is named `validate`.
warnings.filterwarnings("ignore", 'Field name "validate" in ', UserWarning)


def _failed_on_storage(_task: Any, _run: Any, state: State[Any]) -> bool:
    return is_worth_retrying(state.data)


@task(
    retries=len(RETRY_DELAYS),
    retry_delay_seconds=list(RETRY_DELAYS),
    retry_condition_fn=_failed_on_storage,
    cache_policy=NO_CACHE,  # The store decides what is reused.
    persist_result=False,
)
def _run(work: Callable[[], Any]) -> Any:
    try:
        return work()
    finally:
        if context := TaskRunContext.get():
            newest_task_run.append(context.task_run.id)


class _PrefectEngine:
    # `quote` keeps Prefect from walking every array in a job.

    def step(self, name: str, work: Callable[[], T]) -> T:
        return cast(T, _run.with_options(name=name, task_run_name=name)(cast(Any, quote(work))))

    def parts(self, jobs: Sequence[Job], workers: int) -> Iterator[tuple[int, Outcome]]:
        def submit(job: Job) -> Pending:
            name = job.name.replace("{", "{{").replace("}", "}}")  # Prefect formats it.
            part = _run.with_options(name="convert", task_run_name=f"convert {name}")
            return part.submit(cast(Any, quote(partial(run_job, job))))

        return run_bounded(submit, jobs, workers)


@flow(name="shardmill-publish", persist_result=False)
def publish_flow(
    source: str,
    dataset: str,
    kind: Literal["images", "criteo"] | None = None,
    partition: str | None = None,
    expect: str | None = None,
    split: dict[str, str] | None = None,
    max_rejected: int | str = 0,
    resize: int | None = None,
    validate: Literal["decode", "header"] = "decode",
    image_column: str | None = None,
    label_column: str | None = None,
    allow_shrink: bool = False,
    fail_on: list[str] | None = None,
    check_with_tensorflow: bool = False,
    rebuild: bool = False,
    workers: int | None = None,
) -> PublishResult:
    """Plan, convert each part in a task of its own, run the quality gate, and commit.

    The arguments are those of `shardmill.publish`.
    """
    options = Options(
        kind=kind,
        partition=partition,
        expect=expect,
        split=split or {},
        max_rejected=max_rejected,
        resize=resize,
        validate=validate,
        image_column=image_column,
        label_column=label_column,
        allow_shrink=allow_shrink,
        fail_on=fail_on or [],
        check_with_tensorflow=check_with_tensorflow,
        rebuild=rebuild,
        workers=workers,
    )
    result = publish(source, dataset, options, _PrefectEngine(), current_progress())
    logger = get_run_logger()
    for warning in result.warnings:
        logger.warning("%s", warning)
    verb = "Published" if result.changed else "Nothing changed since"
    logger.info("%s version %d at %s: %s", verb, result.version, result.path, dict(result.rows))
    return result
