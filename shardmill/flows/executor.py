"""The steps of a run as Prefect tasks, on threads or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

import prefect
from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext
from prefect.states import Failed

from shardmill._errors import ShardmillError
from shardmill.flows.server import newest_task_run
from shardmill.storage.retries import RETRY_DELAYS, is_worth_retrying
from shardmill.tasks.model.parts import Task
from shardmill.tasks.pipeline.executors import Pending, default_workers, run_bounded
from shardmill.tasks.pipeline.groups import Group

T = TypeVar("T")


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
    except ShardmillError as error:
        if is_worth_retrying(error):
            raise
        # The flow reports the error, once. The task's caller still gets it, from this state.
        return Failed(message="The run's log and its summary say why.", data=error)
    finally:
        if context := TaskRunContext.get():
            newest_task_run.append(context.task_run.id)


def part_task(job: Task[Any] | Group) -> prefect.Task[Any, Any]:
    name = job.name.replace("{", "{{").replace("}", "}}")  # Prefect formats it.
    return _run.with_options(name=job.verb, task_run_name=name)


class _StaysHere:
    """A step's work, which is left out when it is pickled.

    Prefect sends a running task's arguments to Dask with every task that the step submits.
    """

    def __init__(self, work: Callable[[], Any]) -> None:
        self._work = work

    def __call__(self) -> Any:
        return self._work()

    def __reduce__(self) -> tuple[Any, ...]:
        return str, ("a step of the run",)


class PrefectExecutor:
    # A task's one argument is a function, so Prefect does not walk every array in a job.

    def step(self, name: str, work: Callable[[], T]) -> T:
        named = _run.with_options(name=name, task_run_name=name)
        return cast(T, named(_StaysHere(work), return_state=True).result())

    def parts(self, jobs: Sequence[Task[Any]], workers: int | None) -> Iterator[tuple[int, Any]]:
        def submit(job: Task[Any]) -> Pending:
            return part_task(job).submit(job.run)

        return run_bounded(submit, jobs, lambda: workers or default_workers())
